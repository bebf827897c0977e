"""nginx on loopback, as a reverse proxy that adds TLS and a path prefix."""

import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.programs import free_port

CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate {certificate};
        ssl_certificate_key {key};
        location {prefix}/ {{
            proxy_pass {upstream}/;
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-Proto $scheme;
            proxy_set_header X-Forwarded-Prefix {prefix};
            client_max_body_size 16m;
        }}
    }}
}}
"""


@contextmanager
def reverse_proxy(upstream, prefix, certificate):
    """Gives the HTTPS URL, prefix included, at which `upstream` is served."""
    nginx = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if not nginx:
        pytest.skip("nginx is neither on PATH nor in /usr/sbin")
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "nginx.conf")
        key = certificate.with_suffix(".key")
        config.write_text(
            CONFIG.format(
                port=port, prefix=prefix, upstream=upstream, certificate=certificate, key=key
            )
        )
        with subprocess.Popen([nginx, "-e", "stderr", "-p", folder, "-c", config]) as server:
            try:
                while not Path(folder, "nginx.pid").exists():  # It is written once nginx listens.
                    assert server.poll() is None, "nginx did not start"
                    time.sleep(0.02)
                yield f"https://127.0.0.1:{port}{prefix}"
            finally:
                server.terminate()
