"""`retape test -j 2` on the example suite, against its replays one by one."""

import os
import shlex
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from timing import RETAPE, medians, process, row

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/shop"
ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 5
sys.path.insert(0, str(EXAMPLE))


def main():
    import service

    scenarios = tomllib.loads((EXAMPLE / "retape.toml").read_text())["scenarios"]
    with tempfile.TemporaryDirectory() as folder, service.serving() as shop:
        shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
        path = os.pathsep.join([str(Path(RETAPE).parent), *os.get_exec_path()])
        options = {"cwd": folder, "env": {"PATH": path, "HOME": folder, "SHOP_URL": shop.url}}
        process(RETAPE, "test", "--record", **options)()
        shop.take_counts()
        replays = [
            process(RETAPE, "replay", name, "--", *shlex.split(command), **options)
            for name, command in scenarios.items()
        ]
        load = os.getloadavg()[0]
        jobs = {
            "one by one": lambda: [replay() for replay in replays],
            "suite": process(RETAPE, "test", "-j", "2", **options),
        }
        seconds = medians(jobs, ROUNDS)
        assert not shop.take_counts(), "a replay reached the service"
    row("load average before the timing", f"{load:.1f}")
    row(f"{len(replays)} replays, one by one", f"{seconds['one by one']:.2f} s")
    row("retape test -j 2", f"{seconds['suite']:.2f} s")
    row("the suite, against its replays", f"{seconds['suite'] / seconds['one by one']:.2f}")


main()
