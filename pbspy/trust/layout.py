"""What the hosts of a site must agree on."""

from collections.abc import Mapping
from pathlib import Path

DEFAULT_LEASE_SECONDS = 3
SHARED_MARK = "accounting/.shared"

# A host that joins gets these from the server's pbs.conf.
SHARED_KEYS = (
    "PBSPY_FORMAT",
    "PBS_SERVER",
    "PBS_PRIMARY",
    "PBS_SECONDARY",
    "PBS_BATCH_SERVICE_PORT",
    "PBS_MOM_SERVICE_PORT",
    "PBSPY_LINK_PORT",
    "PBS_AUTH_METHOD",
    "PBS_SUPPORTED_AUTH_METHODS",
    "PBSPY_MUNGE_SOCKET",
    "PBSPY_LEASE_SECONDS",
    "PBSPY_AUTHORITY",
)


def spelled_authority(certificate: bytes) -> str:
    """The authority's certificate as one word, for pbs.conf, where the commands of every user can read it."""
    return "".join(line for line in certificate.decode().splitlines() if not line.startswith("-"))


def lease_seconds(conf: Mapping[str, str]) -> int:
    text = conf.get("PBSPY_LEASE_SECONDS") or str(DEFAULT_LEASE_SECONDS)
    if not (text.isascii() and text.isdigit() and len(text) <= 3 and 2 <= int(text) <= 15):
        raise OSError(f"PBSPY_LEASE_SECONDS in pbs.conf is {text!r}, not a number from 2 to 15")
    return int(text)


def unshared_accounting(server_priv: Path) -> str:
    """What to fix, if anything. A server can complete its predecessor's records only if it sees them."""
    mark = server_priv / SHARED_MARK
    if mark.exists():
        return ""
    return (
        f"{mark} is missing: mount the folder that both servers share on {mark.parent}, with that file in it"
    )
