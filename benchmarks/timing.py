"""Times several things in turn, so that a noisy machine slows them alike."""

import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

RETAPE = str(Path(sys.executable).with_name("retape"))


def once(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def medians(jobs, rounds=5):
    """The median seconds of each named job, after one round to warm up."""
    order = random.Random(0)  # No job always follows the same other one.
    seconds = {name: [] for name in jobs}
    for _ in range(rounds + 1):
        for name in order.sample(list(jobs), len(jobs)):
            seconds[name].append(once(jobs[name]))
    return {name: statistics.median(times[1:] or times) for name, times in seconds.items()}


def process(*command, statuses=(0,), **options):
    """A job that runs a whole process."""

    def job():
        result = subprocess.run(command, capture_output=True, text=True, **options)
        crashed = "Traceback" in result.stderr
        assert result.returncode in statuses and not crashed, (
            f"{command}: {(result.stdout + result.stderr)[-3000:]}"
        )

    return job


def row(what, value):
    print(f"{what:<58} {value:>12}", flush=True)
