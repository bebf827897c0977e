"""Takes the suite in shop/ through the everyday loop: record, accept, update, catch a bug.

Everything happens in a temporary folder. The exit status is 0 only if each step ends as it should.
"""

import argparse
import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from shop import service

EXAMPLES = Path(__file__).resolve().parent

# Your own keys and proxy settings stay out of the demo.
INHERITED = ("HOME", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "NO_COLOR", "TERM", "TMPDIR")
ENV = {
    **{name: os.environ[name] for name in INHERITED if name in os.environ},
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
}


def say(text):
    print(text, flush=True)


def edit(name, old, new):
    say(f"   {name}: {old!r} becomes {new!r}")
    Path(name).write_text(Path(name).read_text().replace(old, new))


def demo(shop, names):
    def test(*flags, expect=0):
        command = ["retape", "test", *names, *flags]
        say(f"\n$ {shlex.join(command)}")
        try:
            status = subprocess.run(command, env=ENV | {"SHOP_URL": shop.url}).returncode
        except FileNotFoundError:
            sys.exit("retape is not installed beside this Python. Run `make demo`.")
        if status != expect:
            sys.exit(f"The demo failed: that command exited with {status}, not {expect}.")
        counts = ", ".join(f"{kind}: {n}" for kind, n in sorted(shop.take_counts().items()))
        say(f"(The service received {counts or 'nothing'}.)")

    say("1. Record a support agent. A scripted local service plays its model and the shop.")
    test("--record")

    say("\n2. Correct a typo. It cannot matter, so the new prompt takes the recorded answers.")
    edit("prompt.txt", "recieve", "receive")
    test(expect=1)
    test("--accept")

    say("\n3. Change the refund policy. The model is asked again, and no refund is paid again.")
    edit("prompt.txt", "$500", "$100")
    test("--update")

    say("\n4. Make a mistake in the code. The replay catches it offline, which fails a CI job.")
    edit("agent.py", "round(dollars * 100)", "round(dollars) * 100")
    test(expect=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the scenarios to run; by default, all")
    names = parser.parse_args().names
    with tempfile.TemporaryDirectory(prefix="retape-demo-") as folder, contextlib.chdir(folder):
        skipped = shutil.ignore_patterns("cassettes", ".retape")
        shutil.copytree(EXAMPLES / "shop", ".", ignore=skipped, dirs_exist_ok=True)
        with service.serving() as shop:
            demo(shop, names)


if __name__ == "__main__":
    main()
