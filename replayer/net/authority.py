"""retape's certificate authority: made on first use, private to the user, installed nowhere."""

import os
import threading
import time
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from retape.cassettes.errors import file_errors

_RENEW_LEAF_AFTER_S = 180 * 24 * 3600
_MAKING = threading.Lock()


def home(environ: Mapping[str, str]) -> Path:
    if environ.get("RETAPE_HOME"):
        return Path(environ["RETAPE_HOME"]).absolute()
    return Path(environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "retape")


class Authority:
    def __init__(self, home: Path) -> None:
        self.folder = home / "ca"
        self.certificate = self.folder / "retape-ca.pem"
        self.key_pair = self.folder / "mitmproxy-ca.pem"  # The name that mitmproxy looks for.
        if not os.path.exists(self.key_pair):
            with file_errors("write", f"{self.folder} (set RETAPE_HOME to use another place)"):
                self._create(home)

    def _create(self, home: Path) -> None:
        import shutil
        import tempfile

        from retape.replayer.net import certificates

        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=home))
        key, certificate = certificates.authority()
        _write(draft / self.key_pair.name, key + certificate)
        _write(draft / self.certificate.name, certificate)
        try:
            draft.rename(self.folder)
        except OSError:  # Another run may have made one meanwhile, which both then use.
            shutil.rmtree(draft)
            if not self.key_pair.exists():
                raise

    def leaf(self, host: str) -> Path:
        """A file with a key and a certificate for `host`."""
        import hashlib

        path = self.folder / f"host-{hashlib.sha256(host.encode()).hexdigest()[:24]}.pem"
        # OpenSSL opens the file once for the certificate and once for the key, so a good one is
        # never replaced: not by another thread, and not by another run.
        with _MAKING:
            with suppress(FileNotFoundError):
                if 0 <= time.time() - path.stat().st_mtime < _RENEW_LEAF_AFTER_S:
                    return path
                path.unlink()
            from retape.replayer.net import certificates

            _write(path, certificates.leaf(self.key_pair.read_bytes(), host))
        return path

    def bundle(self, files: Iterable[str], with_ours: bool = True) -> Path:
        """One file with the certificates of all `files`."""
        sources = [Path(file) for file in dict.fromkeys(files) if os.path.isfile(file)]
        sources = [self.certificate] * with_ours + sources
        stamp = repr([(str(s), s.stat().st_size, s.stat().st_mtime_ns) for s in sources]).encode()
        path = self.folder / f"bundle-{zlib.crc32(stamp):08x}{zlib.adler32(stamp):08x}.pem"
        if not path.exists():
            with file_errors("write", path):
                _write(path, b"\n".join(source.read_bytes() for source in sources))
        return path


def distrust_warning(host: str, authority: Authority) -> str:
    return (
        f"a client refused retape's certificate for {host}. It ignores SSL_CERT_FILE, so tell it "
        f"to trust {authority.certificate}."
    )


def _write(path: Path, data: bytes) -> None:
    draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(data)
    try:
        os.link(draft, path)
    except FileExistsError:
        pass  # Another run was first.
    except OSError:  # Some file systems have no links.
        draft.replace(path)
    draft.unlink(missing_ok=True)
