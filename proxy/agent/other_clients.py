"""The variables for clients that the usual proxy and CA variables do not reach: wget and Ruby."""

import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from retape.cassettes import atomic
from retape.cassettes.errors import file_errors
from retape.replayer.net.authority import Authority

_RUBY_SHIM = Path(os.path.abspath(__file__)).parents[1] / "shims" / "ruby.rb"


def wget(environ: Mapping[str, str], authority: Authority) -> dict[str, str]:
    """A wget that is built with GnuTLS takes a CA only from its settings files."""
    settings = b""
    with suppress(OSError):
        settings = Path(environ.get("SYSTEM_WGETRC") or "/etc/wgetrc").read_bytes()
    trusted = authority.bundle([environ.get("SSL_CERT_FILE", "")])
    settings += b"\nca_certificate = %s\n" % bytes(trusted)
    path = authority.folder / f"wgetrc-{zlib.crc32(settings):08x}"
    if not path.exists():
        with file_errors("write", path):
            atomic.write(path, [settings], 0o600)
    return {"SYSTEM_WGETRC": str(path)}


def ruby(environ: Mapping[str, str]) -> dict[str, str]:
    """Loads the Ruby shim. RUBYOPT has no quoting, so a path with a space in it is left out."""
    option, options = f"-r{_RUBY_SHIM}", environ.get("RUBYOPT", "")
    if option in options or len(option.split()) > 1:
        return {}
    return {"RUBYOPT": f"{option} {options}".rstrip()}
