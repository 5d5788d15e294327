"""The previous release, installed from an archive, because a checkout may have no history.

git archive COMMIT pbspy plugins pyproject.toml | xz -9e > tests/upgrade/pbspy-RELEASE.tar.xz
"""

import signal
import sysconfig
import tarfile
import tomllib
import venv
from pathlib import Path

from pbspy.tool.host.processes import end, look_up

RELEASE = "0.1.0"
COMMIT = "c6b1155e37226c089b38dac0db6b64f39e5a1c2b"
ARCHIVE = Path(__file__).with_name(f"pbspy-{RELEASE}.tar.xz")
LISTING_DIGEST = "9bff20d34d743df3c2747a2e2165ec2c3ea651ecd0779137cf1de4218d030313"


def archived_files():
    with tarfile.open(ARCHIVE) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}


def install(folder):
    """Make an environment of its own, as pip would, which borrows only the libraries. Returns its `bin`."""
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/python*/site-packages")
    files = archived_files()
    project = tomllib.loads(files.pop("pyproject.toml").decode())["project"]
    for name, content in files.items():
        path = packages / name.removeprefix("plugins/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    (packages / "libraries.pth").write_text(f"{sysconfig.get_path('purelib')}\n")
    _write_metadata(packages / f"pbspy-{RELEASE}.dist-info", project)
    for name, entry in project["scripts"].items():
        module, _, function = entry.partition(":")
        script = folder / "bin" / name
        script.write_text(
            f"#!{folder}/bin/python\nimport sys\nfrom {module} import {function}\nsys.exit({function}())\n"
        )
        script.chmod(0o755)
    return folder / "bin"


def _write_metadata(folder, project):
    folder.mkdir()
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: pbspy\nVersion: {project['version']}\n")
    plugins = "".join(f"{name} = {module}\n" for name, module in project["entry-points"]["pbspy"].items())
    (folder / "entry_points.txt").write_text(f"[pbspy]\n{plugins}")


def stop(cluster, *daemons):
    """As `systemctl stop` does."""
    end([look_up(cluster.pid(daemon)) for daemon in daemons], signal.SIGTERM, 60)
    assert not any(map(cluster.pid, daemons))


def runs_from(pid, scripts):
    return Path(f"/proc/{pid}/cmdline").read_text().startswith(f"{scripts}/")
