import pytest


@pytest.fixture(autouse=True)
def one_trusted_certificate(monkeypatch, certificate):
    """Each new client of an SDK would otherwise load every public certificate authority."""
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
