"""Keys and certificates. Only a cluster of several hosts imports this module, and with it `cryptography`."""

import os
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from pbspy.link.tls import AUTHORITY_FILE, SCHEDULER, SERVER, Peer

AUTHORITY_KEY_FILE = "ca.key"
DAY = 86400
AUTHORITY_SECONDS = 7305 * DAY
CERTIFICATE_SECONDS = 365 * DAY
RENEW_WITH_SECONDS_LEFT = 275 * DAY

_PEM = serialization.Encoding.PEM
_SUBJECT = NameOID.ORGANIZATIONAL_UNIT_NAME, NameOID.COMMON_NAME, NameOID.SERIAL_NUMBER


class KeyPair(NamedTuple):
    private: bytes
    public: bytes


def new_key() -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    return KeyPair(
        key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        key.public_key().public_bytes(_PEM, serialization.PublicFormat.SubjectPublicKeyInfo),
    )


def save_secret(path: Path, content: bytes) -> None:
    """Readable by its owner alone. A reader, or a crash, finds the old content or the new."""
    path.parent.mkdir(0o700, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def _load(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except ValueError:
        raise OSError(f"{path} holds no certificate") from None


def holder_of(path: Path) -> Peer:
    subject = {attribute.oid: str(attribute.value) for attribute in _load(path).subject}
    return Peer(*(subject.get(oid, "") for oid in _SUBJECT))


def seconds_left(path: Path) -> float:
    return _load(path).not_valid_after_utc.timestamp() - time.time()


def _draft(subject: x509.Name, key: ec.EllipticCurvePublicKey, expires: float) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        # A day early, for a host whose clock is behind.
        .not_valid_before(datetime.fromtimestamp(min(time.time(), expires) - DAY, UTC))
        .not_valid_after(datetime.fromtimestamp(expires, UTC))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _parse_key(private: bytes) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(private, None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError("not an elliptic-curve key")
    return key


def create_authority(folder: Path, cluster: str) -> None:
    private = new_key().private
    key = _parse_key(private)
    name = x509.Name([x509.NameAttribute(_SUBJECT[0], "authority"), x509.NameAttribute(_SUBJECT[1], cluster)])
    signs_certificates_only = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
    certificate = (
        _draft(name, key.public_key(), time.time() + AUTHORITY_SECONDS)
        .issuer_name(name)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates_only, critical=True)
        .sign(key, hashes.SHA256())
    )
    save_secret(folder / AUTHORITY_KEY_FILE, private)
    save_secret(folder / AUTHORITY_FILE, certificate.public_bytes(_PEM))


class Authority:
    """The cluster's own certificate authority, which the servers' hosts keep."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._certificate = _load(folder / AUTHORITY_FILE)
        self.certificate = (folder / AUTHORITY_FILE).read_bytes()
        self.private_key = (folder / AUTHORITY_KEY_FILE).read_bytes()
        try:
            self._key = _parse_key(self.private_key)
        except ValueError:
            raise OSError(f"{folder / AUTHORITY_KEY_FILE} holds no usable key") from None

    def issue(self, holder: Peer, public_key: bytes, expires: float) -> bytes:
        """Nothing but the key comes from the applicant. Raises ValueError if it is not a P-256 key."""
        try:
            key = serialization.load_pem_public_key(public_key)
        except UnsupportedAlgorithm:
            key = None
        if not (isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1)):
            raise ValueError("not a P-256 key")
        subject = x509.Name(
            [x509.NameAttribute(oid, v) for oid, v in zip(_SUBJECT, holder, strict=True) if v]
        )
        uses = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
        return (
            _draft(subject, key, expires)
            .issuer_name(self._certificate.subject)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(uses, critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False)
            .sign(self._key, hashes.SHA256())
            .public_bytes(_PEM)
        )

    def equip(self, host: str) -> None:
        """Give the server and the scheduler of this host new keys and certificates."""
        for role in SCHEDULER, SERVER:
            key = new_key()
            certificate = self.issue(Peer(role, host, ""), key.public, time.time() + CERTIFICATE_SECONDS)
            save_secret(self._folder / f"{role}.pem", key.private + certificate)
