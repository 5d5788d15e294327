"""`mom_priv/config.d`, which holds vnode definition files and further directives, and `pbs_mom -s`."""

import os
import sys
from pathlib import Path

from pbspy.mom.home import MomHome

FOLDER = "mom_priv/config.d"
USAGE = "-s list, -s show NAME, -s remove NAME or -s insert NAME FILE"
_RESERVED = "PBS"


def files_in(home: Path) -> list[Path]:
    """In the order in which they are read. An editor's leavings are passed over."""
    try:
        names = os.listdir(home / FOLDER)
    except FileNotFoundError:
        return []
    names.sort(key=lambda name: (not name.startswith(_RESERVED), name))
    return [home / FOLDER / name for name in names if _is_read(name)]


def manage(home: MomHome, words: list[str]) -> None:
    """Raises ValueError or OSError."""
    match words:
        case ["list"]:
            sys.stdout.buffer.writelines(os.fsencode(path.name) + b"\n" for path in files_in(home.path))
        case ["show", name]:
            sys.stdout.buffer.write(_file(home, name).read_bytes())
        case ["remove" | "insert", name, *_] if name.startswith(_RESERVED):
            raise ValueError(f"names that begin with {_RESERVED} are reserved")
        case ["remove", name]:
            _file(home, name).unlink()
        case ["insert", name, source]:
            _insert(home, _file(home, name), Path(source).read_bytes())
        case _:
            raise ValueError(f"write {USAGE}")


def _insert(home: MomHome, path: Path, content: bytes) -> None:
    """A MOM that reads the folder meanwhile finds all of the file or nothing."""
    home.create()
    path.parent.mkdir(0o700, exist_ok=True)
    draft = path.with_name(f".{os.getpid()}.new")
    try:
        draft.write_bytes(content)
        os.link(draft, path)
    except FileExistsError:
        raise ValueError(f"{path} exists; remove it first") from None
    finally:
        draft.unlink(missing_ok=True)


def _file(home: MomHome, name: str) -> Path:
    if not name or "/" in name or not _is_read(name):
        raise ValueError("a name has no slash, and neither begins with a dot nor ends in ~")
    return home.path / FOLDER / name


def _is_read(name: str) -> bool:
    return not name.startswith(".") and not name.endswith("~")
