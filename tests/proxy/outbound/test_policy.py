import shutil

import pytest

from retape.cassettes.errors import RetapeError
from retape.proxy.outbound.policy import OutboundPolicy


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
