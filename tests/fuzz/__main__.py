"""python -m tests.fuzz TARGET SECONDS [FIRST_SEED]

Prints each distinct fault once, and keeps its input in a folder that it names.
"""

import signal
import sys
import tempfile
import time
import traceback
from itertools import count
from pathlib import Path
from random import Random

from tests.fuzz.targets import TARGETS, attempt

SLOW_S = 3
"""Of processor time. The largest input, some 2,000 requests, takes less if all is linear."""
HANG_S = 20


class Stuck(BaseException):
    """Not an Exception, which the product would catch."""


def _stop(*_):
    raise Stuck


def fuzz(target, seconds, first):
    folder = Path(tempfile.mkdtemp(prefix=f"fuzz-{target}-"))
    signal.signal(signal.SIGALRM, _stop)
    signal.signal(signal.SIGPROF, _stop)
    faults, accepted, start = set(), 0, time.monotonic()
    for seed in count(first):
        if time.monotonic() - start > seconds:
            break
        data = TARGETS[target][0](Random(seed))
        try:
            signal.alarm(HANG_S)
            signal.setitimer(signal.ITIMER_PROF, SLOW_S)
            accepted += attempt(target, data, folder)
        except (Exception, Stuck) as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [
                f"{Path(f.filename).name}:{f.lineno}" for f in frames if "site-" not in f.filename
            ]
            if (fault := (type(error), *ours[-2:])) not in faults:
                faults.add(fault)
                (folder / f"seed-{seed}").write_bytes(data)
                print(f"seed {seed}: {error!r:.300}\n  {' > '.join(ours[-7:])}", flush=True)
        finally:
            signal.alarm(0)
            signal.setitimer(signal.ITIMER_PROF, 0)
    runs = f"{seed - first} runs in {time.monotonic() - start:.0f} s"
    print(f"{target}: {runs}, {accepted} accepted, {len(faults)} faults; inputs in {folder}")
    return bool(faults)


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4) or sys.argv[1] not in TARGETS:
        sys.exit(f"{__doc__}\nTARGET is one of {', '.join(TARGETS)}.")
    sys.exit(fuzz(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 0))
