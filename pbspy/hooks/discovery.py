"""Find the plugins of a site, without running any of their code."""

from importlib.metadata import entry_points
from pathlib import Path

from pbspy.model.hook import Hook
from pbspy.model.record import replace

GROUP = "pbspy"


def find_plugins(folder: Path) -> tuple[list[Hook], dict[str, str]]:
    """The candidates, and the problems by name. A file hides an installed plugin of the same name."""
    found: dict[str, Hook] = {}
    problems: dict[str, str] = {}
    for point in entry_points(group=GROUP):
        # Ours do nothing until configured, so a site without hooks starts no process for them.
        if not (point.dist and point.dist.name == GROUP) or (folder / f"{point.name}.toml").exists():
            found[point.name] = Hook(name=point.name, kind="installed", origin=point.value)
    for path in sorted(folder.glob("[!.]*.py")) + sorted(folder.glob("[!.]*.toml")):
        name = path.stem
        try:
            if path.suffix == ".py":
                found[name] = Hook(name=name, kind="file", origin=str(path), script=path.read_bytes())
            elif name in found:
                found[name] = replace(found[name], config=path.read_bytes(), config_suffix=path.suffix)
            else:
                problems.setdefault(name, f"{path}: there is no plugin named {name}")
        except OSError as error:
            found.pop(name, None)
            problems[name] = f"{path}: {error.strerror}"
    return sorted(found.values(), key=lambda hook: hook.name), problems
