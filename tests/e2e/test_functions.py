"""Functions that the settings list are recorded, and replayed without running."""

import sys

import pytest

from tests.support import models

STORE = """
    import dataclasses, functools, os, sqlite3, urllib.request

    def ran(name):
        with open("ran.txt", "a") as file:
            print(name, file=file)

    @dataclasses.dataclass
    class Hit:
        text: str
        score: float

    class Gone(KeyError):
        pass

    def logged(function):
        @functools.wraps(function)
        def wrapper(*args, **options):
            ran("wrapper")
            return function(*args, **options)
        return wrapper

    @logged
    def search(query, k=2, *, password=None) -> list[Hit]:
        ran("search")
        if query == "gone":
            raise Gone(query)
        urllib.request.urlopen(os.environ["URL"]).read()
        return [Hit(query + os.environ.get("SUFFIX", ""), 1.0)] * Db.count(k)

    class Db:
        @staticmethod
        def count(k):
            ran("count")
            return k

        @classmethod
        def version(cls):
            ran("version")
            return {"b": (1, 2), "a": b"\\xff"}

        async def row(self, number):
            ran("row")
            database = sqlite3.connect(":memory:")
            database.row_factory = sqlite3.Row
            return database.execute("select ? as id", [number]).fetchone()

    VERSION = Db.version()
"""
AGENT = """
    import asyncio, dataclasses, os, sys
    from concurrent.futures import ThreadPoolExecutor
    from store import VERSION, Db, Gone, ran, search

    @dataclasses.dataclass
    class Receipt:
        to: str

    def mail(to) -> Receipt:
        ran("mail")
        return Receipt(to)

    if __name__ == "__main__":
        print(VERSION, search(os.environ.get("QUERY", "tea"), password="correct-horse-battery"))
        print(dict(asyncio.run(Db().row(7))), list(ThreadPoolExecutor().map(Db.count, [5, 6])))
        try:
            search("gone")
        except Gone as error:
            print(repr(error), mail("a"))
        if "SPAWN" in os.environ:
            import multiprocessing

            child = multiprocessing.get_context("spawn").Process(target=mail, args=["b"])
            child.start()
            child.join()
"""
SETTINGS = """
    [tools]
    count.function = "store:Db.count"
    version.function = "store:Db.version"
    row.function = "store:Db.row"
    mail = { function = "agent:mail", effect = "write" }
    search.function = "store:search"
"""


def take_runs(project):
    file = project.path / "ran.txt"
    names = set(file.read_text().split()) if file.exists() else set()
    file.unlink(missing_ok=True)
    return names


def new_findings(replay):
    """Less a change of order, since the agent's threads race."""
    found = [f for f in replay.report["findings"] if f["pattern"] != "reordered"]
    return [(f["pattern"], f["severity"]) for f in found if f["state"] != "known"]


def recorded(project, origin):
    project.write("store.py", STORE)
    project.write("retape.toml", SETTINGS)
    project.env["URL"] = f"{origin.url}/index"
    origin.routes["/index"] = lambda call: call.reply({})
    agent = project.agent(AGENT)
    result = project.preloaded.record(agent)
    assert take_runs(project) == {"wrapper", "search", "count", "version", "row", "mail"}
    return agent, result


@pytest.mark.installed
def test_listed_functions_replay_without_running_and_a_miss_raises(project, origin):
    project.env["SPAWN"] = "1"
    agent, recording = recorded(project, origin)
    steps = project.steps()
    assert [step["tool"] for step in steps[:2]] == ["version", "search"]
    assert (steps[1]["args"]["k"], steps[2]["within"], steps[3]["within"]) == (2, 2, 2)
    assert [step["args"]["to"] for step in steps if step["tool"] == "mail"] == ["a", "b"]
    assert not project.files_holding("correct-horse-battery")

    replay = project.replay(agent)
    assert recording.stdout == replay.stdout
    assert "[Hit(text='tea', score=1.0)," in replay.stdout
    assert new_findings(replay) == []

    missed = project.preloaded.replay(agent, env={"QUERY": "coffee"}, status=1)
    assert "NotReplayed" in missed.stderr
    assert take_runs(project) == set()

    refreshed = project.preloaded.retape("refresh", "run", "--only", "search", status=None)
    assert "a call of a Python function" in " ".join((refreshed.stdout + refreshed.stderr).split())
    exported = project.preloaded.retape("export", "run", "--format", "har", "-o", "run.har")
    assert "a call of a Python function" in exported.stderr


def test_a_function_that_runs_is_checked_and_refresh_renews_all_but_writes(project, origin):
    agent, _ = recorded(project, origin)
    changed = {"SUFFIX": "pot"}
    for mode, status, severity in (("run", 1, "fatal"), ("unchecked", 0, "expected")):
        project.write("retape.toml", SETTINGS + f'    search.replay = "{mode}"')
        replay = project.replay(agent, env=changed, status=status)
        assert new_findings(replay) == [("drift", severity)]
        assert take_runs(project) == {"wrapper", "search"}

    project.write("retape.toml", SETTINGS)
    project.retape("refresh", "run", "--", *agent, env=changed)
    assert take_runs(project) == {"wrapper", "search", "count", "version", "row"}
    assert "teapot" in project.replay(agent).stdout
    assert take_runs(project) == set()


def test_what_cannot_be_stored_or_hooked_fails_the_run_and_the_agent_goes_on(project):
    project.write("store.py", "def rows():\n    yield 1")
    agent = project.agent("import store; print(list(store.rows()))")
    project.write(
        "retape.toml",
        """
        [tools]
        rows.function = "store:rows"
        renamed.function = "store:old"
        misspelt.function = "stoer:rows"
        """,
    )
    result = project.record(agent, status=2)
    assert result.stdout == "[1]\n"
    said = " ".join(result.stderr.split())
    assert "rows (store:rows) was not recorded: its result is of type generator" in said
    assert "its module has no old" in said
    assert "[tools.misspelt] is neither recorded nor replayed" in said


def test_in_process_hooks_reach_earlier_imports_and_go_with_the_block(project):
    project.write("store.py", "calls = []\ndef find(n):\n    calls.append(n)\n    return {n}")
    project.write("retape.toml", '[tools]\nfind.function = "store:find"')
    project.write(
        "test_it.py",
        """
        import pytest, retape
        from store import calls, find

        def test_api():
            code = find.__code__
            with pytest.raises(Exception, match="before `function` was set.*record again"):
                with retape.replay("old"):
                    find(1)
            with retape.record("api"):
                find(1)
            with retape.replay("api"):
                assert find(1) == {1}
            assert (find.__code__, find(2), calls) == (code, {2}, [1, 2])

        @pytest.mark.retape
        def test_marker():
            assert find(3) == {3}
            print("ran:", 3 in calls)
        """,
    )
    project.record([sys.executable, "-c", "pass"], name="old", status=None)
    assert "ran: True" in project.pytest("-qs", "--retape=record").stdout
    assert "ran: False" in project.pytest("-qs", "-k", "marker").stdout


def test_a_function_that_a_model_asked_for_is_one_step_and_is_served(project, origin):
    origin.routes |= models.routes(models.turns([("count", {"k": 9})], "Nine."))
    project.write("store.py", STORE)
    project.write("retape.toml", '[tools]\ncount.function = "store:Db.count"')
    agent = project.agent(
        f"""
        import json, urllib.request, store

        def ask():
            body = json.dumps(dict(model="m", messages=messages)).encode()
            url = "{origin.url}/v1/chat/completions"
            headers = {{"Content-Type": "application/json"}}
            answer = urllib.request.urlopen(urllib.request.Request(url, body, headers))
            messages.append(json.load(answer)["choices"][0]["message"])

        messages = [dict(role="user", content="Count.")]
        ask()
        call = messages[-1]["tool_calls"][0]
        result = store.Db.count(**json.loads(call["function"]["arguments"]))
        messages.append(dict(role="tool", tool_call_id=call["id"], content=str(result)))
        ask()
        """
    )
    project.record(agent)
    assert [step["kind"] for step in project.steps()] == ["model", "tool", "model"]
    assert take_runs(project) == {"version", "count"}
    served = project.replay(agent)
    assert not served.report["findings"]
    assert take_runs(project) == {"version"}
    assert "1 local tool served" in served.stderr and "ran for real" not in served.stderr

    project.write("retape.toml", '[tools.count]\nfunction = "store:Db.count"\nreplay = "run"')
    assert "1 local tool ran for real" in project.replay(agent).stderr
    assert take_runs(project) == {"version", "count"}
