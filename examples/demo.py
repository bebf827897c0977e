"""Records the example agent, replays it offline, then replays a version with a bug.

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

EXAMPLES = Path(__file__).resolve().parent
SAMPLE = EXAMPLES.parent / "cassettes" / "samples" / "triage.jsonl"
RECORD = "retape record triage -- python examples/agent.py"
KEY = {"OPENAI_API_KEY": "made-up-key-for-the-demo"}

# Your own keys and proxy settings stay out of the demo, and their names out of the sample.
INHERITED = ("HOME", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "NO_COLOR", "TERM", "TMPDIR")
ENV = {
    **{name: os.environ[name] for name in INHERITED if name in os.environ},
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
    "PYTHONDONTWRITEBYTECODE": "1",
}


def say(text):
    print(text, flush=True)


def run(command, env, expect=0):
    say(f"$ {command}")
    try:
        status = subprocess.run(shlex.split(command), env=ENV | env).returncode
    except FileNotFoundError as error:
        sys.exit(f"{error.filename} is not installed beside this Python. Run `make demo`.")
    if status != expect:
        sys.exit(f"The demo failed: that command exited with {status}, not {expect}.")


@contextlib.contextmanager
def service(*flags):
    """Runs the scripted service for the length of the block, and gives its URL."""
    words = ["examples/service.py", *flags]
    say(f"$ python {shlex.join(words)} &")
    with subprocess.Popen([sys.executable, *words], env=ENV, stdout=subprocess.PIPE) as process:
        try:
            greeting = process.stdout.readline().decode().strip()
            if not greeting:
                sys.exit("The demo failed: the scripted service did not start.")
            say(greeting)
            yield greeting.split()[-1]
        finally:
            process.terminate()


def demo():
    say("1. Record the agent. A scripted local service plays its model and its tools.\n")
    with service("--port", "0") as url:
        urls = {"OPENAI_BASE_URL": f"{url}/v1", "TRACKER_URL": url}
        say("$ export " + " ".join(f"{name}={value}" for name, value in urls.items()))
        run(RECORD, urls | KEY)

    say("\n2. Replay it. The service is stopped, and no API key is set.\n")
    run("retape replay triage -- python examples/agent.py", urls)

    say("\n3. Replay a version with a bug: it fetches page 1 when the model asks for 2 and 3.\n")
    run("retape replay triage -- python examples/buggy_agent.py", urls, expect=1)

    say("\nThe replay caught the bug offline and exited with 1, which would fail a CI job.")


def remake_sample():
    # On the default port, so that the sample replays with no variable set.
    with service():
        run(RECORD, KEY)
    SAMPLE.parent.mkdir(exist_ok=True)
    shutil.copyfile("cassettes/triage.jsonl", SAMPLE)
    say(f"Wrote {SAMPLE}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--remake-sample", action="store_true", help="record cassettes/samples/triage.jsonl again"
    )
    job = remake_sample if parser.parse_args().remake_sample else demo
    with tempfile.TemporaryDirectory(prefix="retape-demo-") as folder, contextlib.chdir(folder):
        shutil.copytree(EXAMPLES, "examples")
        job()


if __name__ == "__main__":
    main()
