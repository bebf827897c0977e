"""Makes certificates. They carry the extensions that Python 3.13's strict checks require."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_PEM = serialization.Encoding.PEM


def authority() -> tuple[bytes, bytes]:
    """A new CA's key and certificate."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string(
        f"CN=retape local CA {x509.random_serial_number() % 10**8}"
    )
    signs_certificates = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
    certificate = (
        _builder(name, name, key, days=20 * 365)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    return _pem(key), certificate.public_bytes(_PEM)


def leaf(key_pair: bytes, host: str) -> bytes:
    """A new key and a certificate for `host`, signed by the CA in `key_pair`."""
    signer = serialization.load_pem_private_key(key_pair, None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    try:
        name: x509.GeneralName = x509.IPAddress(ip_address(host))
    except ValueError:
        # The codec refuses an empty or a very long label, even in ASCII.
        name = x509.DNSName(host if host.isascii() else host.encode("idna").decode())
    key = ec.generate_private_key(ec.SECP256R1())
    issuer = x509.load_pem_x509_certificate(key_pair).subject
    certificate = (
        _builder(issuer, x509.Name.from_rfc4514_string("CN=retape replay"), key, days=365)
        .add_extension(x509.SubjectAlternativeName([name]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([x509.OID_SERVER_AUTH]), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
        .sign(signer, hashes.SHA256())
    )
    return _pem(key) + certificate.public_bytes(_PEM)


def _builder(
    issuer: x509.Name, subject: x509.Name, key: ec.EllipticCurvePrivateKey, days: int
) -> x509.CertificateBuilder:
    start = datetime.now(UTC) - timedelta(days=2)
    serial = x509.random_serial_number()
    end = start + timedelta(days=days)
    return x509.CertificateBuilder(issuer, subject, key.public_key(), serial, start, end)


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
