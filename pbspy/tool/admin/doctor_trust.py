"""The checks of `pbspy doctor` on who can read or change what, and on certificates."""

import asyncio
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

import pbspy
from pbspy.link import channel, network
from pbspy.link.tls import AUTHORITY_FILE, MOM, SCHEDULER, SERVER, Credentials, trust_folder
from pbspy.tool.host.home import Home
from pbspy.trust import enrolment
from pbspy.trust.certificates import DAY, holder_of, seconds_left
from pbspy.trust.layout import spelled_authority

WARNING_DAYS = 60
PATIENCE = 15

_FIRST_ORDINARY_PORT = Path("/proc/sys/net/ipv4/ip_unprivileged_port_start")
_SECRET = "trust", "trust/*", "daemons", "server_priv/db_url", "server_priv/pbspy.db", "mom_priv/runs"
# Whoever can write one of these can run code as the cluster's owner.
_GUARDED = (
    *("pbs.conf", "pbs_environment", "*_priv", "*_priv/plugins", "*_priv/*config"),
    *("mom_priv/jobs", "spool", "aux"),
)


def permissions(conf: dict[str, str], home: Home) -> Iterator[str]:
    owner = Path(conf["PBS_CONF_FILE"]).stat().st_uid
    is_site = network.has_many_hosts(conf)
    for path in (each for pattern in _SECRET for each in home.path.glob(pattern)):
        if path.stat().st_mode & 0o077 and path.name != AUTHORITY_FILE:
            yield f"others have access to {path}; run `chmod go= {path}`"
    guarded = [home.path, *(path for pattern in _GUARDED for path in home.path.glob(pattern))]
    code = (
        [Path(path).resolve() for path in (sys.prefix, sys.base_prefix, *pbspy.__path__)] if is_site else []
    )
    parents = [parent for path in (home.path, *code) for parent in path.parents] if is_site else []
    for path in filter(Path.exists, dict.fromkeys([*guarded, *code, *parents])):
        found = path.stat()
        if found.st_uid not in (0, owner):
            yield f"{path} belongs to uid {found.st_uid}; run `chown {owner} {path}`"
        if found.st_mode & 0o022 and not (found.st_mode & stat.S_ISVTX and path in parents):
            yield f"others can write to {path}; run `chmod go-w {path}`"
    for path in dict.fromkeys(step for end in code for step in (end, *end.parents)):
        if not path.stat().st_mode & stat.S_IXOTH:
            yield f"users cannot enter {path}, so they cannot run the commands; install pbspy elsewhere"
    if home.conf_file.exists() and home.conf_file.read_bytes() != Path(conf["PBS_CONF_FILE"]).read_bytes():
        yield f"{conf['PBS_CONF_FILE']} differs from {home.conf_file}; make it a link to that"


def commands(conf: dict[str, str], home: Home) -> Iterator[str]:
    """Whether this host's commands and the server can tell each other from impostors."""
    own = trust_folder(home.path) / AUTHORITY_FILE
    cure = "run `pbspy init` on the primary, and copy that line from its pbs.conf"
    if not conf.get("PBSPY_AUTHORITY"):
        yield f"{conf['PBS_CONF_FILE']} lacks PBSPY_AUTHORITY, so commands cannot check the server; {cure}"
    elif own.exists() and conf["PBSPY_AUTHORITY"] != spelled_authority(own.read_bytes()):
        yield f"PBSPY_AUTHORITY in {conf['PBS_CONF_FILE']} is not {own}; {cure}"
    uses_ports = "resvport" in conf.get("PBS_SUPPORTED_AUTH_METHODS", "resvport").lower()
    if uses_ports and int(_FIRST_ORDINARY_PORT.read_text()) < 1024:
        yield (
            "any user of this host may bind a reserved port, and so be anybody if resvport_hosts lists it; "
            "run `sysctl net.ipv4.ip_unprivileged_port_start=1024`, or support only munge"
        )


async def _knock(conf: dict[str, str], credentials: Credentials, role: str) -> list[str]:
    """Without disturbing the daemon's own connection."""
    problems = []
    servers = network.server_addresses(conf)
    for address in servers:
        try:
            link = await channel.connect_tls(
                address, credentials.calling, enrolment.SHOW_AUTHORITY, lambda peer: peer.role == SERVER
            )
            link.close()
        except OSError as error:
            problems.append(
                f"no TLS link to {address[0]}:{address[1]} ({str(error) or 'timed out'}); "
                "check its server, the firewall and both clocks"
            )
    if role == MOM and len(problems) < len(servers):
        try:
            leader = network.find_leader(servers, credentials.calling, enrolment.RENEW)
            (await asyncio.wait_for(leader, PATIENCE)).close()
        except OSError as error:
            problems.append(f"the server does not let this node in: {str(error) or 'neither server leads'}")
    return problems


def certificates(conf: dict[str, str], home: Home) -> Iterator[str]:
    folder = trust_folder(home.path)
    roles = [role for role in (MOM, SERVER, SCHEDULER) if (folder / f"{role}.pem").exists()]
    cures = {folder / AUTHORITY_FILE: "replace the authority"}
    cures |= {
        folder / f"{r}.pem": "join this node again" if r == MOM else "restart the server" for r in roles
    }
    for path, cure in cures.items():
        if (days := seconds_left(path) / DAY) < WARNING_DAYS:
            yield f"{path} {f'expires in {days:.0f} days' if days > 0 else 'has expired'}; {cure}"
    for role in roles:
        names = [conf.get("PBS_MOM_NODE_NAME", "")] if role == MOM else network.server_hosts(conf)
        if (name := holder_of(folder / f"{role}.pem").name) not in names:
            key = "PBS_MOM_NODE_NAME" if role == MOM else "PBS_PRIMARY or PBS_SECONDARY"
            yield f"{folder}/{role}.pem is for {name}; set {key} to that, or join again"
    yield from asyncio.run(_knock(conf, Credentials(home.path, roles[0]), roles[0]))
