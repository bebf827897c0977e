"""How each tool records and replays the chat agent. Each has an environment of its own."""

import os
import shutil
import socket
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

from timing import process

AGENT = str(Path(__file__).with_name("chat_agent.py"))
ROOT = Path(__file__).parents[1]
ENVIRONMENTS = Path(__file__).with_name(".peers")
PACKAGES = {
    "plain": [],
    "retape": ["-c", str(ROOT / "constraints.txt"), str(ROOT)],
    "timefork": ["timefork==0.3.3"],
    "reeltime": ["reeltime==1.0.0"],
    "cassetter": ["cassetter==0.17.0"],
    "vcrpy": ["vcrpy==10.0.0"],
    "mitmdump": ["mitmproxy==12.3.2"],
}
PEERS = [name for name in PACKAGES if name not in ("plain", "retape")]


def program(environment, name="python"):
    return str(_installed(environment) / "bin" / name)


@cache
def _installed(environment):
    folder = ENVIRONMENTS / environment
    if environment == "retape" or not (folder / "ready").exists():  # Ours may have changed.
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = ["-m", "pip", "install", "-q", "requests==2.34.2", *PACKAGES[environment]]
        subprocess.run([folder / "bin/python", *install], check=True)
        (folder / "ready").touch()
    return folder


class Contender:
    def __init__(self, name, turns, scratch, url, trust):
        self.name, self.folder = name, scratch / f"{name}-{turns}"
        self.agent = [program("plain"), AGENT, str(turns)]
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(scratch),
            "OPENAI_BASE_URL": f"{url}/v1",
            "TIMEFORK_UPSTREAM_OPENAI": url,
            "TIMEFORK_UPSTREAM_DEFAULT": url,
            **trust,
        }

    def record(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        self._go(recording=True)

    def replay(self):
        self._go(recording=False)

    def stored(self):
        """Bytes that a replay needs: retape's traces are not among them."""
        files = (p for p in self.folder.rglob("*") if p.is_file() and ".retape" not in p.parts)
        return sum(path.stat().st_size for path in files)

    def _run(self, *command, **variables):
        process(*command, cwd=self.folder, env=self.env | variables)()

    def _go(self, recording):
        if self.name == "floor":
            self._run(*self.agent)
        elif self.name == "retape":
            verb = "record" if recording else "replay"
            self._run(program("retape", "retape"), verb, "tape", "--", *self.agent)
        elif self.name == "timefork":
            timefork = program("timefork", "timefork")
            verb = ["record"] if recording else ["replay", "last", "--on-diverge", "block"]
            self._run(timefork, *verb, "--", *self.agent)
        elif self.name == "reeltime":  # It runs inside the agent, and so in the agent's Python.
            run = ["run", program("reeltime"), *self.agent[1:]]
            self._run(program("reeltime", "tape"), *(run if recording else ["replay", "--strict"]))
        elif self.name == "mitmdump":
            self._through_mitmdump(recording)
        else:
            mode = "once" if recording else "none"
            self._run(program(self.name), *self.agent[1:], self.name, mode)

    def _through_mitmdump(self, recording):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        settings = [f"ssl_verify_upstream_trusted_ca={self.env['SSL_CERT_FILE']}"]
        settings += [] if recording else ["server_replay_extra=kill", "connection_strategy=lazy"]
        command = [
            program("mitmdump", "mitmdump"),
            "-q",
            "--listen-host",
            "127.0.0.1",
            "-p",
            str(port),
        ]
        command += ["-w" if recording else "-S", "tape.flows", *(f"--set={s}" for s in settings)]
        with subprocess.Popen(command, cwd=self.folder, env=self.env) as proxy:
            try:
                while proxy.poll() is None:
                    with socket.socket() as probe:
                        if probe.connect_ex(("127.0.0.1", port)) == 0:
                            break
                    time.sleep(0.01)
                authority = f"{self.env['HOME']}/.mitmproxy/mitmproxy-ca-cert.pem"
                self._run(
                    *self.agent,
                    HTTPS_PROXY=f"http://127.0.0.1:{port}",
                    REQUESTS_CA_BUNDLE=authority,
                )
            finally:
                proxy.terminate()
