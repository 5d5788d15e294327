"""Mutual TLS between hosts. A certificate says which role its holder has, and under which name."""

import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

SERVER = "server"
SCHEDULER = "sched"
MOM = "mom"
AUTHORITY_FILE = "ca.crt"


class Peer(NamedTuple):
    """What a verified certificate says."""

    role: str
    name: str
    membership: str  # chosen when the host joins, and kept through renewals

    @classmethod
    def of(cls, certificate: Mapping[str, Any] | None) -> "Peer":
        """From `getpeercert()`. Without a certificate every field is empty."""
        subject = dict(pair for part in (certificate or {}).get("subject", ()) for pair in part)
        return cls(
            *(subject.get(key, "") for key in ("organizationalUnitName", "commonName", "serialNumber"))
        )


def trust_folder(home: Path) -> Path:
    return home / "trust"


def client_context() -> ssl.SSLContext:
    """It trusts nobody yet, and the caller checks the `Peer` in place of a host name."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    return context


class Credentials:
    """One daemon's key and certificate, which are in one file so that a renewal is atomic."""

    def __init__(self, home: Path, role: str) -> None:
        self.path = trust_folder(home) / f"{role}.pem"
        self.calling = client_context()
        self.listening = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.listening.minimum_version = ssl.TLSVersion.TLSv1_3
        self.listening.num_tickets = 0
        # A host that is about to join has no certificate yet.
        self.listening.verify_mode = ssl.CERT_OPTIONAL if role == SERVER else ssl.CERT_REQUIRED
        self._loaded = 0
        authority = self.path.with_name(AUTHORITY_FILE)
        try:
            for context in self.calling, self.listening:
                context.load_verify_locations(authority)
            self.refresh()
        except OSError as error:
            raise OSError(
                f"cannot use {self.path} and {authority}: {error.strerror}; `pbspy doctor` says what to do"
            ) from None

    def refresh(self) -> None:
        """After a renewal, use the new certificate for new connections."""
        if (changed := self.path.stat().st_mtime_ns) != self._loaded:
            for context in self.calling, self.listening:
                context.load_cert_chain(self.path)
            self._loaded = changed
