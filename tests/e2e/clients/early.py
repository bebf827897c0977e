"""Makes its clients first, and only then installs the shim and points it at the proxy."""

import os
import sys

names = [name for name in os.environ if name.upper().endswith(("_PROXY", "_CA", "_BUNDLE", "FILE"))]
hidden = {name: os.environ.pop(name) for name in names}

import _quick  # noqa: E402, F401
import httpx  # noqa: E402
import httpx2  # noqa: E402
import requests  # noqa: E402

from retape.proxy.shims.python import _retape_shim  # noqa: E402

assert "_retape_shim" not in sys.modules, "the shim was loaded at start-up"
base = sys.argv[1]
clients = {"httpx": httpx.Client(), "httpx2": httpx2.Client(), "requests": requests.Session()}

_retape_shim.install()
patched = sys.modules["http.client"].HTTPConnection.connect, list(sys.meta_path)
_retape_shim.install()
assert patched == (sys.modules["http.client"].HTTPConnection.connect, sys.meta_path)

os.environ.update({name: hidden[name] for name in ("RETAPE_SHIM_PROXY", "RETAPE_SHIM_CA")})
for name, client in clients.items():
    print(client.get(f"{base}/{name}").text)
