import ssl
from codecs import BOM_UTF8

from retape.replayer.net.authority import Authority


def test_a_bundle_keeps_the_certificate_of_a_file_with_a_bom(tmp_path, certificate):
    own = tmp_path / "own.pem"
    own.write_bytes(BOM_UTF8 + certificate.read_bytes().replace(b"\n", b"\r\n"))
    authority = Authority(tmp_path / "home")
    bundle = authority.bundle([str(own)])
    assert ssl.create_default_context(cafile=bundle).cert_store_stats()["x509"] == 2

    written = bundle.stat().st_ino
    assert authority.bundle([str(own)]).stat().st_ino == written
