"""`retape serve` holds many runs with few descriptors, and says what it cannot store."""

import http.client
import re
import resource
import shutil
import signal
import socket
from contextlib import ExitStack, closing, contextmanager

import pytest

from retape.cassettes.files import reader, unfinished

DESCRIPTORS = 64


class Served:
    def __init__(self, process):
        self.process = process
        self.said = ""
        self.port = int(re.search(r":(\d+)/", self.wait_for("Ctrl-C"))[1])

    def wait_for(self, text):
        while text not in (line := self.process.stderr.readline()):
            assert line, self.said
            self.said += line
        return line

    def connect(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.connect()
        return closing(connection)

    def get(self, url, label=""):
        with self.connect() as connection:
            connection.request("GET", f"/{url}", headers={"X-Retape-Run": label})
            response = connection.getresponse()
            return response.status, response.read()

    def use_every_descriptor(self, stack):
        for _ in range(DESCRIPTORS):
            stack.enter_context(socket.create_connection(("127.0.0.1", self.port)))
        self.wait_for("Too many open files")

    def stop(self, status):
        self.process.send_signal(signal.SIGTERM)
        self.said += self.process.stderr.read()
        assert (self.process.wait(), "Traceback" in self.said) == (status, False), self.said
        return self.said


@contextmanager
def serving(project, *flags, limit=(resource.RLIMIT_NOFILE, DESCRIPTORS)):
    set_limit = f"import resource; resource.setrlimit({limit[0]}, [{limit[1]}] * 2)"
    with project.fork("serve", "run", *flags, setup=set_limit) as process:
        try:
            yield Served(process)
        finally:
            process.kill()


def calls(path):
    return [exchange.request.url.rpartition("/")[2] for exchange in reader.read(path).exchanges]


def test_more_runs_than_descriptors_are_all_saved(project, plain_origin):
    plain_origin.routes["*"] = lambda _: {}
    labels = [f"job{n}" for n in range(DESCRIPTORS + 10)]
    with serving(project, "--record", "--idle", "600") as served:
        for label in labels:
            served.get(f"{plain_origin.url}/{label}", label)
        assert not list(unfinished.recover(project.path / "cassettes/run"))
        served.get(f"{plain_origin.url}/again", "job0")
        served.stop(0)
    saved = {path.stem: calls(path) for path in (project.path / "cassettes/run").iterdir()}
    assert saved == {label: [label] for label in labels} | {"job0": ["job0", "again"]}
    assert len(list(project.path.glob(".retape/runs/*.json"))) == len(labels)


def test_open_runs_are_recovered_after_a_crash(project, plain_origin):
    plain_origin.routes["*"] = lambda _: {}
    with serving(project, "--record") as served:
        for label in "ab":
            served.get(f"{plain_origin.url}/{label}", label)
        assert not list(unfinished.recover(project.path / "cassettes/run"))
    recovered = unfinished.recover(project.path / "cassettes/run")
    assert [calls(path) for path, _ in recovered] == [["a"], ["b"]]


@pytest.mark.parametrize("removed", ["cassettes/run", ".retape/runs"])
def test_a_run_that_cannot_be_saved_is_named_and_fails_the_service(project, plain_origin, removed):
    plain_origin.routes["*"] = lambda _: {}
    with serving(project, "--record") as served:
        served.get(f"{plain_origin.url}/a", "job")
        shutil.rmtree(project.path / removed)
        project.write(removed, "A file is in the way.")
        said = served.stop(2)
    assert "cassettes/run/job.jsonl or its trace was not saved" in said
    assert "not every call or run was saved" in said


def test_a_recording_that_ran_out_of_descriptors_fails_and_keeps_its_runs(project, plain_origin):
    plain_origin.routes["*"] = lambda _: {}
    with serving(project, "--record") as served, ExitStack() as stack:
        served.get(f"{plain_origin.url}/before", "job")
        served.use_every_descriptor(stack)
        served.stop(2)
    assert calls(project.cassette("run/job")) == ["before"]


def test_a_replay_that_ran_out_of_descriptors_says_so_and_is_stored(project, plain_origin):
    plain_origin.routes["*"] = lambda _: {}
    url = f"{plain_origin.url}/a"
    project.record(["curl", "-sS", url])
    with serving(project) as served, ExitStack() as stack:
        assert served.get(url)[0] == 200
        served.use_every_descriptor(stack)
        served.stop(0)
    assert [step["source"] for step in project.steps()] == ["cassette"]


def test_a_run_that_does_not_fit_on_the_disk_is_named_and_fails_the_service(project, plain_origin):
    plain_origin.routes["/small"] = lambda _: {}
    plain_origin.routes["/large"] = lambda call: call.reply(b"word " * 400_000)
    with serving(project, "--record", limit=(resource.RLIMIT_FSIZE, 1_000_000)) as served:
        for name, label in (("small", "a"), ("small", "b"), ("large", "b")):
            assert served.get(f"{plain_origin.url}/{name}", label)[0] == 200
        served.wait_for("wait in memory")
        assert "cassettes/run/b.jsonl or its trace was not saved" in served.stop(2)
    assert calls(project.cassette("run/a")) == ["small"]
    assert [calls(path) for path in project.path.glob("cassettes/run/.*/b.*")] == [["small"]]
