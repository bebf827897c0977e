"""retape's certificate authority: made on first use, private to the user, installed nowhere.

The folder is a cache. A file in it that is missing, empty or cut short is made again.
"""

import os
import threading
import time
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from retape import startup
from retape.cassettes import atomic
from retape.cassettes.errors import file_errors

_RENEW_LEAF_AFTER_S = 180 * 24 * 3600
_CERTIFICATE = b"-----BEGIN CERTIFICATE-----"
_LEAF_LOCK = threading.Lock()


def home(environ: Mapping[str, str]) -> Path:
    """The folder in which retape keeps the user's own files."""
    data = environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
    return Path(environ.get("RETAPE_HOME") or Path(data, "retape")).absolute()


class Authority:
    def __init__(self, home: Path) -> None:
        self.folder = home / "ca"
        self.certificate = self.folder / "retape-ca.pem"
        self.key_pair = self.folder / "mitmproxy-ca.pem"  # The name that mitmproxy looks for.
        with file_errors("write", f"{self.folder} (set RETAPE_HOME to use another place)"):
            if not _is_key_pair(_content(self.key_pair)):
                home.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.folder.mkdir(mode=0o700, exist_ok=True)
                _create_once(self.key_pair, b"".join(startup.certificates.authority()))
            self._pem = self.key_pair.read_bytes()
            certificate = _CERTIFICATE + self._pem.partition(_CERTIFICATE)[2]
            if _content(self.certificate) != certificate:
                atomic.write(self.certificate, [certificate], 0o600)

    def leaf(self, host: str, renew: bool = False) -> Path:
        """A file with a key and a certificate for `host`. `renew` replaces a damaged file."""
        path = self.folder / f"host-{_checksum(self._pem)}-{_checksum(host.encode())}.pem"
        # OpenSSL opens the file once for the certificate and once for the key, so a good file is
        # never replaced: not by another thread, and not by another run.
        with _LEAF_LOCK, file_errors("write", path):
            with suppress(FileNotFoundError):
                if renew or not 0 <= time.time() - path.stat().st_mtime < _RENEW_LEAF_AFTER_S:
                    path.unlink()
            if not _is_key_pair(_content(path)):
                _create_once(path, startup.certificates.leaf(self._pem, host))
        return path

    def bundle(self, files: Iterable[str], with_ours: bool = True) -> Path:
        """One file with the certificates of those `files` that exist."""
        sources = [Path(file) for file in dict.fromkeys(files) if os.path.isfile(file)]
        sources = [self.certificate] * with_ours + sources
        statuses = ((str(source), source.stat()) for source in sources)
        stamps = [(name, status.st_size, status.st_mtime_ns) for name, status in statuses]
        path = self.folder / f"bundle-{_checksum(repr(stamps).encode())}.pem"
        if not path.exists() or path.stat().st_size != sum(size + 1 for _, size, _ in stamps):
            # OpenSSL skips a certificate that follows a BOM, unless the BOM starts the file.
            blank = b"\n" * len(BOM_UTF8)
            parts = (source.read_bytes().replace(BOM_UTF8, blank) + b"\n" for source in sources)
            with file_errors("write", path):
                atomic.write(path, parts, 0o600)
        return path


def distrust_warning(host: str, authority: Authority) -> str:
    return (
        f"a client refused retape's certificate for {host}. It ignores SSL_CERT_FILE, so tell it "
        f"to trust {authority.certificate}."
    )


def _content(path: Path) -> bytes:
    with suppress(FileNotFoundError):
        return path.read_bytes()
    return b""


def _is_key_pair(pem: bytes) -> bool:
    return b"PRIVATE KEY-----" in pem and pem.rstrip().endswith(b"-----END CERTIFICATE-----")


def _create_once(path: Path, pem: bytes) -> None:
    """Creates the file. If several runs do so at once, all use the file that was written first."""
    if path.exists() and not _is_key_pair(_content(path)):
        path.unlink(missing_ok=True)
    atomic.write(path, [pem], 0o600, replace=False)


def _checksum(data: bytes) -> str:
    """A short name for `data`. zlib is loaded already when the agent starts, and hashlib is not."""
    return f"{zlib.crc32(data):08x}{zlib.adler32(data):08x}"
