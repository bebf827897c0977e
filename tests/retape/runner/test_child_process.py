import threading
from pathlib import Path

from retape.runner import child_process
from retape.runner.setup import Options, Setup
from tests.support.builders import exchanges, request, response, written


def test_a_finished_replay_leaves_no_thread_that_could_answer_the_next_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    written(Path("run.jsonl"), exchanges([(request(), response())]))
    before = set(threading.enumerate())
    child_process.replay(Setup(Path("run.jsonl"), Options()), ["true"])
    for thread in set(threading.enumerate()) - before:
        thread.join(5)
        assert not thread.is_alive()
