"""A cluster's home folder: its layout, pbs.conf, and the settings that `pbspy up` remembers."""

import argparse
import json
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pbspy.ifl import Client, connect
from pbspy.ifl.conf import find_conf, read_conf
from pbspy.link.locks import in_turn
from pbspy.tool.failure import SubcommandFailure

FORMAT = 1
COMMANDS_GUARD = ".guard"
_FOLDERS = {
    "daemons": 0o700,
    "server_priv": 0o750,
    "server_priv/accounting": 0o755,
    "server_priv/hooks": 0o750,
    "server_priv/hooks/tmp": 0o750,
    "server_priv/plugins": 0o750,
    "server_logs": 0o755,
    "sched_priv": 0o750,
    "sched_priv/plugins": 0o750,
    "sched_logs": 0o755,
}


class Nodes(NamedTuple):
    number: int
    ncpus: int
    mem: str

    @property
    def names(self) -> list[str]:
        return [f"node{n}" for n in range(1, self.number + 1)]


class HomeSettings(NamedTuple):
    wanted: Nodes
    # What the server has been told. None until a first `pbspy up` has set up the queue and the nodes.
    created: Nodes | None
    any_port: bool


def scripts_folder() -> Path:
    """Where `pbspy` and the other commands are installed."""
    return Path(sys.argv[0]).resolve().parent


def replace_file(path: Path, text: str, mode: int) -> None:
    """A reader, or a crash, finds the old text or the new."""
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        os.fchmod(file.fileno(), mode)
        file.write(os.fsencode(text))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def make_folder(path: Path, mode: int) -> None:
    """Whatever the umask, users can pass through the folders made above it, and write in none."""
    if not path.is_dir():
        make_folder(path.parent, 0o755)
        path.mkdir(mode, exist_ok=True)
        path.chmod(mode)


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.conf_file = self.path / "pbs.conf"
        self.settings_file = self.path / "up.json"
        self.server_priv = self.path / "server_priv"
        self.backups = self.path / "backups"  # made before upgrades are finalised

    def lay_out(self) -> None:
        for name, mode in _FOLDERS.items():
            make_folder(self.path / name, mode)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Make the commands that change this home take turns."""
        if self.path.stat().st_uid != os.geteuid():
            raise SubcommandFailure(f"{self.path} belongs to another user; run this command as its owner")
        with in_turn(self.path / COMMANDS_GUARD):
            yield

    def conf(self) -> dict[str, str]:
        """The file alone: the environment may describe another cluster."""
        conf = read_conf(str(self.conf_file))
        if (found := conf.get("PBSPY_FORMAT", "1")) not in map(str, range(1, FORMAT + 1)):
            raise SubcommandFailure(
                f"{self.conf_file} was made by a newer pbspy (PBSPY_FORMAT={found}); upgrade"
            )
        return conf | {"PBS_CONF_FILE": str(self.conf_file)}

    def update_conf(self, values: dict[str, str]) -> None:
        """Set these keys, and keep every other line."""
        old = {}
        lines = []
        if self.conf_file.exists():
            old = self.conf()
            lines = os.fsdecode(self.conf_file.read_bytes()).removeprefix("\ufeff").splitlines()
        changed = {key: value for key, value in values.items() if old.get(key) != value}
        if changed:
            keys = [line.partition("=")[0].strip().removeprefix("export ").strip().upper() for line in lines]
            lines = [line for line, key in zip(lines, keys, strict=True) if key not in changed]
            lines += [f"{key}={shlex.quote(value)}" for key, value in changed.items()]
            replace_file(self.conf_file, "\n".join(lines) + "\n", 0o644)

    def connect(self, timeout: float) -> Client:
        conf = self.conf()
        return connect(conf.get("PBS_SERVER", ""), conf=conf, timeout=timeout)

    def database_url(self) -> str | None:
        path = self.server_priv / "db_url"
        return path.read_text().strip() if path.exists() else None

    def set_database_url(self, url: str) -> None:
        replace_file(self.server_priv / "db_url", f"{url}\n", 0o600)

    def settings(self) -> HomeSettings:
        try:
            stored = json.loads(self.settings_file.read_bytes())
            if stored["format"] > FORMAT:
                raise SubcommandFailure(
                    f"{self.path} was made by a newer pbspy (format {stored['format']}); upgrade"
                )
            created = stored["created"] and Nodes(**stored["created"])
            return HomeSettings(Nodes(**stored["wanted"]), created, stored["any_port"])
        except FileNotFoundError:
            raise SubcommandFailure(f"{self.path} holds no cluster made by `pbspy up`") from None
        except (ValueError, KeyError, TypeError) as error:
            raise SubcommandFailure(f"{self.settings_file} is damaged: {error}") from None

    def remember(self, settings: HomeSettings) -> None:
        stored = {
            "format": FORMAT,
            "wanted": settings.wanted._asdict(),
            "created": settings.created and settings.created._asdict(),
            "any_port": settings.any_port,
        }
        replace_file(self.settings_file, json.dumps(stored, indent=2) + "\n", 0o644)


def add_home_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--home", metavar="DIR", help="the cluster's folder (default: that of PBS_CONF_FILE, else ~/.pbspy)"
    )


def find_home(option: str | None) -> Home:
    if option == "":
        raise SubcommandFailure("--home is empty")
    if option:
        return Home(Path(os.path.expanduser(option)))
    conf = Path(find_conf())
    values = read_conf(str(conf)) if conf.exists() else {}
    named = values.get("PBS_HOME")
    if Home(conf.parent).settings_file.exists():
        return Home(conf.parent)
    if os.environ.get("PBS_CONF_FILE"):
        return Home(Path(named or conf.parent))
    # /etc/pbs.conf may well belong to a site's own cluster, beside which a user starts a personal one.
    if named and "PBSPY_FORMAT" in values and conf.stat().st_uid == os.geteuid():
        return Home(Path(named))
    return Home(Path.home() / ".pbspy")
