"""Records cassettes/samples/triage.jsonl again, from agent.py and service.py."""

import contextlib
import shutil
import subprocess
import sys
import tempfile

from demo import ENV, EXAMPLES

SAMPLE = EXAMPLES.parent / "cassettes" / "samples" / "triage.jsonl"
RECORD = ["retape", "record", "triage", "--", "python", "examples/agent.py"]
KEY = {"OPENAI_API_KEY": "made-up-key-for-the-demo"}


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(EXAMPLES, "examples")
        # On the default port, so that the sample replays with no variable set.
        start = [sys.executable, "examples/service.py"]
        with subprocess.Popen(start, env=ENV, stdout=subprocess.PIPE) as service:
            try:
                if not service.stdout.readline():
                    sys.exit("The scripted service did not start.")
                subprocess.run(RECORD, env=ENV | KEY, check=True)
            finally:
                service.terminate()
        shutil.copyfile("cassettes/triage.jsonl", SAMPLE)
    print(f"Wrote {SAMPLE}")


if __name__ == "__main__":
    main()
