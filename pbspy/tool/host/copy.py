"""Copying what a cluster remembers to a new folder. A backup is such a copy, and so is a restored home."""

import os
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

from pbspy.ifl.conf import find_conf, read_conf
from pbspy.server.store import StoreError, connect
from pbspy.server.store.copy import copy_store
from pbspy.server.store.usage import mark_used
from pbspy.tool.failure import SubcommandFailure
from pbspy.tool.host.home import Home, make_folder

_LEFT_OUT = shutil.ignore_patterns(
    "pbspy.db*", "db_url", "reserve", "server.lock", "sched.lock", "*.guard", "__pycache__"
)


def _copy_store(source: Home, target: Home, url: str | None) -> None:
    try:
        with (
            closing(connect(source.server_priv, source.database_url())) as old,
            closing(connect(target.server_priv, url)) as new,
        ):
            copy_store(old, new)
    except StoreError as error:
        raise SubcommandFailure(str(error)) from error
    if url:
        target.set_database_url(url)


def _conf_file(home: Home) -> Path:
    """A site keeps its pbs.conf outside the home."""
    if home.conf_file.exists():
        return home.conf_file
    if Path(read_conf(find_conf()).get("PBS_HOME", "/")).resolve() != home.path:
        raise SubcommandFailure(f"set PBS_CONF_FILE to the pbs.conf of {home.path}")
    return Path(find_conf())


def _copy_files(source: Home, target: Home) -> None:
    shutil.copy2(_conf_file(source), target.conf_file)
    moms = [source.path / "mom_priv", *source.path.glob("nodes/*/mom_priv")]
    paths = [source.server_priv, source.path / "sched_priv", source.path / "trust", source.settings_file]
    paths += [
        mom / name for mom in moms for name in ("config", "config.d", "plugins", "prologue", "epilogue")
    ]
    paths += [mom.with_name("pbs_environment") for mom in moms]
    for path in filter(Path.exists, paths):
        copy = target.path / path.relative_to(source.path)
        make_folder(copy.parent, 0o750)
        if path.is_dir():
            shutil.copytree(path, copy, ignore=_LEFT_OUT, dirs_exist_ok=True, ignore_dangling_symlinks=True)
        else:
            shutil.copy2(path, copy)


def _sync(paths: list[Path]) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def copy_home(source: Home, folder: Path, url: str | None, mode: int) -> None:
    """`folder` appears only once it is complete and durable."""
    if not (source.database_url() or (source.server_priv / "pbspy.db").exists()):
        raise SubcommandFailure(f"{source.path} holds no cluster's store")
    if folder.exists() and any(folder.iterdir()):
        raise SubcommandFailure(f"{folder} is not empty; name a new folder")
    if folder.is_relative_to(source.path) and folder.parent != source.backups:
        raise SubcommandFailure(f"{folder} is inside {source.path}; name a folder elsewhere")
    make_folder(folder.parent, 0o755)
    draft = Home(Path(tempfile.mkdtemp(prefix=f".{folder.name}.", dir=folder.parent)))
    try:
        draft.lay_out()
        # The store goes first, so that the accounting files have every line that it no longer holds.
        _copy_store(source, draft, url)
        _copy_files(source, draft)
        mark_used(draft.server_priv)
        draft.update_conf({"PBS_HOME": str(folder)})
        draft.path.chmod(mode)
        _sync([*draft.path.rglob("*"), draft.path])
        draft.path.rename(folder)
        _sync([folder.parent])
    finally:
        shutil.rmtree(draft.path, ignore_errors=True)
