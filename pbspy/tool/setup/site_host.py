"""What `pbspy init` and `pbspy join` both do to a host: its home, /etc/pbs.conf and the systemd units."""

import argparse
import os
import re
import socket
from importlib import resources
from pathlib import Path

from pbspy.ifl.conf import load_conf, read_conf
from pbspy.link.network import has_many_hosts
from pbspy.tool.failure import SubcommandFailure
from pbspy.tool.host.home import COMMANDS_GUARD, Home, make_folder, replace_file, scripts_folder

DEFAULT_HOME = "/var/spool/pbs"
UNITS_FOLDER = Path("/etc/systemd/system")
SERVER_UNITS = "pbspy-server", "pbspy-sched"


def host_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][-a-z0-9_.]{0,63}", text.lower()):
        raise argparse.ArgumentTypeError(f"{text[:80]!r} is not a host name of up to 64 characters")
    return text.lower()


def add_host_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--home", default=DEFAULT_HOME, metavar="DIR", help="default: %(default)s")
    parser.add_argument(
        "--name",
        type=host_name,
        default=socket.gethostname().partition(".")[0],
        help="by which the other hosts reach this one (default: %(default)s)",
    )


def _system_conf() -> Path:
    return Path(os.environ.get("PBS_CONF_FILE") or "/etc/pbs.conf")


def claim_home(option: str) -> Home:
    """A new home, or one of an earlier `init` or `join`. Anything else is left alone."""
    if os.geteuid() != 0:
        raise SubcommandFailure("run this as root; `pbspy up` starts a cluster that needs no root")
    home = Home(Path(option))
    system = _system_conf()
    for path in home.path, scripts_folder():
        # pbs.conf and the units then need no quoting.
        if not re.fullmatch(r"[-\w./+]+", str(path), re.ASCII):
            raise SubcommandFailure(f"the path {str(path)!r} may hold only letters, digits and - _ . / +")
    is_ours = home.conf_file.exists() and has_many_hosts(home.conf())
    if not is_ours and any((home.path / name).exists() for name in ("pbs.conf", "server_priv", "mom_priv")):
        # The shared accounting folder may have been mounted beforehand.
        found = {path.name for path in [*home.path.iterdir(), *home.server_priv.glob("*")]}
        if found - {"server_priv", "accounting", "lost+found", COMMANDS_GUARD}:
            raise SubcommandFailure(
                f"{home.path} holds another cluster; move it away, or choose another --home"
            )
    if system.exists() and Home(Path(read_conf(str(system)).get("PBS_HOME", "/"))).path != home.path:
        raise SubcommandFailure(f"{system} belongs to another cluster; move it away")
    make_folder(home.path, 0o755)
    return home


def write_conf(home: Home, values: dict[str, str]) -> None:
    home.update_conf(values | {"PBS_HOME": str(home.path), "PBS_EXEC": str(scripts_folder().parent)})
    if (system := _system_conf()).resolve() != home.conf_file:
        system.unlink(missing_ok=True)
        system.symlink_to(home.conf_file)


def install_units(home: Home, *names: str) -> bool:
    """False on a host without systemd."""
    if not UNITS_FOLDER.is_dir():
        return False
    for name in names:
        text = (resources.files("pbspy.tool.setup") / "units" / f"{name}.service").read_text()
        text = text.replace("@HOME@", str(home.path)).replace("@BIN@", str(scripts_folder()))
        replace_file(UNITS_FOLDER / f"{name}.service", text, 0o644)
    return True


def how_to_start(has_systemd: bool, *units: str) -> str:
    if has_systemd:
        return f"systemctl daemon-reload && systemctl enable --now {' '.join(units)}"
    return "run " + " and ".join(unit.replace("pbspy-", "pbs_") for unit in units)


def site_conf() -> dict[str, str]:
    conf = load_conf()
    if not has_many_hosts(conf):
        raise SubcommandFailure(f"{conf['PBS_CONF_FILE']} is not of a cluster that `pbspy init` made")
    return conf
