"""An agent draws the same random numbers in a replay, and its generated ids are logged."""

import json
import sys

import pytest

from retape.proxy.agent import randomness
from retape.proxy.agent.environment import _shim_loaders
from retape.replayer.shim_log import ShimLog
from tests.support.programs import needs_node


def run(project, *command, seed="ab12", **env):
    """The lines that a command prints under the shims, and the generated values that they log."""
    with ShimLog() as log:
        env |= _shim_loaders({}) | {"RETAPE_SHIM_SEED": seed, "RETAPE_SHIM_LOG": log.path}
        result = project.run(*command, env=env)
    assert result.stderr == ""
    return result.stdout.splitlines(), [value for [value] in log.events("generated")]


PYTHON_FAMILY = """
    import multiprocessing, os, random, subprocess, sys

    def draw(name):
        os.write(1, f"{name} {random.random()}\\n{name}-own {random.Random().random()}\\n".encode())

    if __name__ == "__main__" and "NAME" in os.environ:
        draw(os.environ["NAME"])
    elif __name__ == "__main__":
        draw("main")
        for method in ("fork", "spawn"):
            start = multiprocessing.get_context(method).Process
            children = [start(target=draw, args=[f"{method}{n}"]) for n in range(2)]
            [child.start() for child in children]
            [child.join() for child in children]
        command = [sys.executable, __file__]
        children = []
        for os.environ["NAME"] in "abc":
            children.append(subprocess.Popen(command))
        [child.wait() for child in children]
        os.system("NAME=d {0} {1}; NAME=e {0} {1}".format(*command))
"""
NODE_FAMILY = """
    const { fork, execSync } = require("node:child_process");
    const { Worker, workerData } = require("node:worker_threads");
    const name = workerData ?? process.env.NAME;
    require("node:fs").writeSync(1, `${name ?? "main"} ${Math.random()}\\n`);
    if (!name) {
      execSync("NAME=d node agent.cjs; NAME=e node agent.cjs", { stdio: "inherit" });
      for (const NAME of "abc") fork(__filename, { env: { ...process.env, NAME } });
      for (const workerData of "vw") new Worker(__filename, { workerData });
    }
"""


@pytest.mark.parametrize(
    ("program", "file", "source", "count"),
    [
        pytest.param(sys.executable, "agent.py", PYTHON_FAMILY, 20, id="python"),
        pytest.param("node", "agent.cjs", NODE_FAMILY, 8, id="node", marks=needs_node),
    ],
)
def test_each_process_has_its_own_sequence_in_every_run(project, program, file, source, count):
    def draws(folder, seed):
        project.write(file, source)
        lines, _ = run(project, program, project.write(f"{folder}/{file}", source), seed=seed)
        return dict(line.split() for line in lines)

    first = draws("dev", "01")
    assert len(set(first.values())) == count
    assert draws("ci", "01") == first
    assert not set(draws("dev", "02").values()) & set(first.values())


def test_the_numbers_of_a_thread_or_task_do_not_depend_on_which_draws_first(project):
    agent = project.agent("""
        import asyncio, os, random, time
        from concurrent.futures import ThreadPoolExecutor
        pauses = [0.05 * int(digit) for digit in os.environ["ORDER"]]

        async def task(pause):
            await asyncio.sleep(pause)
            return random.random()

        async def main():
            print(*await asyncio.gather(*map(task, pauses)), sep="\\n")

        asyncio.run(main())
        drawn = ThreadPoolExecutor().map(lambda p: time.sleep(p) or random.random(), pauses)
        print(*drawn, sep="\\n")
    """)
    lines, _ = run(project, *agent, ORDER="012")
    assert len(set(lines)) == 6
    assert run(project, *agent, ORDER="210")[0] == lines


def test_a_python_library_that_draws_more_does_not_shift_the_agents_numbers(project):
    project.write("sdk.py", "import random\ndef retry(): random.uniform(0, 1), random.Random()")
    agent = project.agent("""
        import os, random, sdk
        os.environ["RETRY"] and sdk.retry()
        print(random.random(), random.choice(range(10**9)), random.Random().random())
    """)
    assert run(project, *agent, RETRY="1") == run(project, *agent, RETRY="")


@needs_node
def test_a_node_library_that_draws_more_does_not_shift_the_agents_numbers(project):
    project.write("node_modules/sdk/index.js", "exports.retry = () => Math.random();")
    project.write(
        "a.cjs", "process.env.RETRY && require('sdk').retry(); console.log(Math.random())"
    )
    assert run(project, "node", "a.cjs", RETRY="1") == run(project, "node", "a.cjs", RETRY="")


def test_numbers_stay_seeded_however_many_are_drawn(project):
    agent = project.agent("import random; print([random.random() for _ in range(21_000)][-1])")
    assert run(project, *agent) == run(project, *agent) != run(project, *agent, seed="02")


def test_the_agents_own_seed_gives_the_numbers_that_it_gives_without_retape(project):
    project.write("sdk.py", "from random import random\ndef draw(): return random()")
    agent = project.agent("""
        import pickle, random, sdk
        state, first = random.getstate(), random.random()
        random.setstate(state)
        assert random.random() == first
        random.seed(7)
        print(random.random(), sdk.draw(), random.gauss(0, 1), random.Random("x").random())
        print(pickle.loads(pickle.dumps(random.randint))(0, 10**9))
    """)
    assert run(project, *agent)[0] == project.run(*agent).stdout.splitlines()


def test_python_secrets_and_ids_stay_unpredictable_and_only_the_ids_are_logged(project):
    agent = project.agent("""
        import os, random, secrets, tempfile, uuid, uuid_utils, uuid_utils.compat
        print(uuid.uuid4(), uuid_utils.uuid7(), uuid_utils.compat.uuid4(), sep="\\n")
        print(tempfile.mkdtemp(dir=".")[-8:])
        print(secrets.token_hex(), os.urandom(8).hex(), random.SystemRandom().random(), sep="\\n")
    """)
    (first, logged), (second, _) = run(project, *agent), run(project, *agent)
    assert not set(first) & set(second)
    assert logged == first[:4]
    assert run(project, *agent, seed="")[1] == []


def test_id_generators_keep_their_signatures(project):
    agent = project.agent("""
        import inspect, uuid, uuid_utils, uuid_utils.compat
        print(*map(inspect.signature, [uuid.uuid4, uuid_utils.uuid7, uuid_utils.compat.uuid7]))
    """)
    assert run(project, *agent)[0] == project.run(*agent).stdout.splitlines()


@needs_node
def test_node_ids_stay_unpredictable_and_are_logged(project):
    source = """
        import { randomUUID } from "node:crypto";
        import fs, { mkdtempSync } from "node:fs";
        import { mkdtemp } from "node:fs/promises";
        import { promisify } from "node:util";
        const ids = [randomUUID(), crypto.randomUUID(), mkdtempSync("./"), await mkdtemp("./")];
        ids.push(await promisify(fs.mkdtemp)("./"));
        console.log(ids.join("\\n").replaceAll("./", ""));
    """
    command = "node", project.write("agent.mjs", source)
    (first, logged), (second, _) = run(project, *command), run(project, *command)
    assert not set(first) & set(second)
    assert logged == first


def test_a_run_in_process_covers_earlier_imports_and_restores_the_state(project):
    agent = project.agent("""
        import json, random
        from random import choice, random as draw, seed
        from uuid import uuid4
        from retape.proxy.shims.python._retape_shim import randomness
        from retape.proxy.shims.python._retape_shim.settings import pinned
        from retape.replayer.shim_log import ShimLog

        before, runs = random.getstate(), []
        for _ in range(2):
            with ShimLog() as log:
                pinned.update(RETAPE_SHIM_SEED="01", RETAPE_SHIM_LOG=log.path)
                randomness.activate()
                runs.append([draw(), choice(range(10**9)), random.random()])
                made = str(uuid4())
                seed(7)
                assert random.random() == random.Random(7).random()
                randomness.deactivate()
            assert log.events("generated") == [[made]]
            assert random.getstate() == before
            before = (random.random(), random.getstate())[1]
        print(json.dumps(runs))
    """)
    first, second = json.loads(project.run(*agent).stdout)
    assert first == second


@pytest.mark.parametrize("seed", [None, 7, "", "a\0b", "ab\n", "f" * 65, ["ab"]])
def test_a_malformed_seed_in_a_cassette_seeds_nothing(seed):
    assert set(randomness.variables(False, seed).values()) == {None}


@pytest.mark.installed
def test_a_replay_reuses_the_seed_unless_it_is_asked_for_fresh_numbers(project, origin):
    origin.routes["*"] = lambda call: {}
    agent = project.agent(f"""
        import random, urllib.request
        urllib.request.urlopen("{origin.url}/" + "".join(random.choices("ghijklmnop", k=20)))
    """)
    project.preloaded.record(agent)
    project.replay(agent)
    project.preloaded.replay(agent, "--isolate")
    project.preloaded.replay(agent, "--random", "fresh", status=1)


PYTHON_TICKETS = """
    import json, os, random, tempfile, urllib.request, uuid
    greeting = random.choice([f"Hello {n}" for n in range(10**5)])
    text = f"{greeting}, ticket {uuid.uuid4().hex[:8]} in {tempfile.mkdtemp(dir='.')} is "
    body = json.dumps({"text": text + os.environ["STATE"]}).encode()
    assert json.load(urllib.request.urlopen(os.environ["URL"], body))["text"].startswith(text)
"""
NODE_TICKETS = """
    import assert from "node:assert";
    import { mkdtempSync } from "node:fs";
    const ticket = crypto.randomUUID().slice(0, 8);
    const text = `Hello ${Math.random()}, ticket ${ticket} in ${mkdtempSync("work-")} is `;
    const body = JSON.stringify({ text: text + process.env.STATE });
    const answer = await fetch(process.env.URL, { method: "POST", body });
    assert((await answer.json()).text.startsWith(text));
"""


@pytest.mark.parametrize(
    ("program", "file", "source"),
    [
        pytest.param(sys.executable, "agent.py", PYTHON_TICKETS, id="python"),
        pytest.param("node", "agent.mjs", NODE_TICKETS, id="node", marks=needs_node),
    ],
)
def test_random_values_need_no_rule_and_a_change_beside_them_fails(
    project, origin, program, file, source
):
    origin.routes["*"] = lambda call: call.json
    agent = [program, project.write(file, source)]
    project.env |= {"URL": origin.url, "STATE": "open"}
    project.record(agent)
    project.replay(agent)
    assert "closed" in str(project.replay(agent, env={"STATE": "closed"}, status=1).report)
