import shutil
import ssl

import pytest

from retape.cassettes.errors import RetapeError
from retape.proxy.outbound.client import Client, OutboundError
from retape.proxy.outbound.policy import OutboundPolicy
from tests.support.origin import make_certificate

UNREADABLE = {
    "CR alone": lambda pem: pem.replace(b"\n", b"\r"),
    "UTF-16": lambda pem: pem.decode().encode("utf-16"),
    "binary": lambda pem: ssl.PEM_cert_to_DER_cert(pem.decode().partition("-----BEGIN PRI")[0]),
    "an indent": lambda pem: b"  " + pem.replace(b"\n", b"\n  "),
    "other text": lambda pem: pem.replace(b"\n", b"\\n"),
    "a blank line": lambda pem: pem.replace(b"\n", b"\n\n"),
}


def saved_as(folder, certificate, change):
    """A policy whose CA file and client certificate were both saved with `change`."""
    pem = certificate.read_bytes() + certificate.with_suffix(".key").read_bytes()
    (folder / "own.pem").write_bytes(change(pem))
    return OutboundPolicy({"SSL_CERT_FILE": "own.pem"}, folder, {"a.test": "own.pem"})


@pytest.mark.parametrize(
    ("host", "proxied"), [("a.test", True), ("db.inner.test", False), ("::1", False)]
)
def test_no_proxy_names_the_hosts_that_go_direct(host, proxied):
    policy = OutboundPolicy({"HTTPS_PROXY": "proxy.test:8080", "no_proxy": ".inner.test,[::1]"})
    assert bool(policy.proxy("https", host, 443)) is proxied


@pytest.mark.parametrize("variable", ["SSL_CERT_DIR", "REQUESTS_CA_BUNDLE"])
def test_a_relative_folder_of_certificates_is_trusted(tmp_path, certificate, variable):
    (tmp_path / "certs").mkdir()
    shutil.copy(certificate, tmp_path / "certs" / "0a1b2c3d.0")
    policy = OutboundPolicy({"SSL_CERT_FILE": "missing", variable: "certs"}, tmp_path)
    assert policy.tls_context.cert_store_stats()["x509"] == 1


def test_a_bundle_with_no_certificate_is_named(tmp_path):
    with pytest.raises(RetapeError, match=r"SSL_CERT_FILE \(missing\)"):
        _ = OutboundPolicy({"SSL_CERT_FILE": "missing"}, tmp_path).tls_context


@pytest.mark.parametrize("cause", UNREADABLE)
def test_a_pem_file_that_openssl_cannot_read_has_its_cause_named(tmp_path, certificate, cause):
    policy = saved_as(tmp_path, certificate, UNREADABLE[cause])
    with pytest.raises(RetapeError, match=f"client certificate .*own.pem, .*{cause}"):
        policy.check_certificates()
    with pytest.raises(RetapeError, match=f"CA file own.pem .*{cause}"):
        _ = policy.tls_context


def test_a_pem_file_from_a_windows_editor_is_not_blamed(tmp_path, certificate):
    policy = saved_as(
        tmp_path, certificate, lambda pem: b"\xef\xbb\xbf" + pem.replace(b"\n", b" \r\n").rstrip()
    )
    policy.check_certificates()
    policy.check_ca_files()


def test_a_certificate_that_was_skipped_in_a_bundle_explains_a_failed_call(
    tmp_path, origin, certificate
):
    bundle = make_certificate(tmp_path)
    bundle.write_bytes(bundle.read_bytes() + UNREADABLE["CR alone"](certificate.read_bytes()))
    client = Client(OutboundPolicy({"SSL_CERT_FILE": str(bundle)}))
    with pytest.raises(OutboundError, match=r"verify failed.*CA file origin\.pem .*CR alone"):
        client.send("GET", origin.url, (), b"", timeout_s=30)
