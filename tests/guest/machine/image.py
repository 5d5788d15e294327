"""The guest's disks. What is slow to make is cached, under a name that changes with what it is made of."""

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).parent
CHECKOUT = HERE.parents[2]
CACHE = Path(os.environ.get("GUEST_CACHE") or CHECKOUT / "build/guest").absolute()
PYTHON = os.environ.get("PYTHON", "python3")  # one that has pip
GUEST_PYTHON = "3.11"
SITE_PACKAGES = f"lib/python{GUEST_PYTHON}/site-packages"
PACKAGES = "pbspy", "pbs", "pbs_ifl", "plugins/pbspy_plugins"
# Each program, with the Debian package that has it.
PROGRAMS = {
    "qemu-system-x86_64": "qemu-system-x86",
    "qemu-img": "qemu-utils",
    "mmdebstrap": "mmdebstrap",
    "mke2fs": "e2fsprogs",
}


def what_is_missing():
    if os.geteuid() != 0:
        return "building the guest's disks needs root"
    if packages := [package for program, package in PROGRAMS.items() if not shutil.which(program)]:
        return f"the guest needs: apt install {' '.join(packages)}"
    return None


def _run(*argv):
    subprocess.run([str(word) for word in argv], stdin=subprocess.DEVNULL, check=True)


@contextmanager
def _locked():
    """Several checkouts may share the cache."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _cached(kind, sources, build):
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    folder = CACHE / f"{kind}-{digest}"
    if not (folder / "done").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        build(folder)
        (folder / "done").touch()
    return folder


def _debian():
    return _cached(
        "debian", [HERE / "debian.sh"], lambda to: _run("unshare", "-m", "sh", HERE / "debian.sh", to)
    )


def _in_debian(venv, script):
    """Run a script among the guest's files, with `venv` at /opt/pbspy."""
    tree = _debian() / "tree"
    mount = shlex.join(["mount", "--bind", str(venv), f"{tree}/opt/pbspy"])
    enter = shlex.join(["chroot", str(tree), "env", "-i", "PATH=/usr/bin", "sh", "-ec", script])
    _run("unshare", "-m", "sh", "-ec", f"{mount}; {enter}")


def _install(folder):
    """As docs/admin.md says, but from wheels, since pip cannot reach an index from in there."""
    venv = folder / "pbspy"
    wheels = venv / "wheels"
    _run(PYTHON, "-m", "pip", "wheel", "-q", "--no-deps", "-w", wheels, CHECKOUT)
    wanted = ["--only-binary=:all:", f"--python-version={GUEST_PYTHON}", "-c", CHECKOUT / "constraints.txt"]
    _run(PYTHON, "-m", "pip", "download", "-q", "-d", wheels, *wanted, *wheels.iterdir(), "pip")
    pip = next(wheels.glob("pip-*")).name
    _in_debian(
        venv,
        "cd /opt/pbspy; python3 -m venv --without-pip /opt/pbspy; "
        f"/opt/pbspy/bin/python wheels/{pip}/pip install -q --no-index -f wheels pbspy; rm -r wheels",
    )


def _files(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def _mirror(source, target):
    """Only files that differ are touched, so the bytecode of the others stays valid."""
    wanted = {name for name in _files(source) if "__pycache__" not in name.parts}
    for name in _files(target) - wanted:
        if "__pycache__" not in name.parts:
            (target / name).unlink()
    for name in wanted:
        if not (target / name).exists() or (target / name).read_bytes() != (source / name).read_bytes():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, target / name)


@contextmanager
def installation():
    """The folder that becomes /opt/pbspy, holding the checkout's code as it is now, compiled."""
    with _locked():
        sources = [CHECKOUT / "pyproject.toml", CHECKOUT / "constraints.txt"]
        venv = _cached("venv", sources, _install) / "pbspy"
        for package in PACKAGES:
            _mirror(CHECKOUT / package, venv / SITE_PACKAGES / Path(package).name)
        _mirror(HERE / "inside", venv / "guest")
        names = " ".join(Path(package).name for package in PACKAGES)
        _in_debian(venv, f"cd /opt/pbspy/{SITE_PACKAGES}; python3 -m compileall -q $(realpath {names})")
        yield venv


def stamps(venv):
    """What tells whether a running guest has the same files."""
    return {str(name): (venv / name).stat().st_mtime_ns for name in _files(venv)}


def make_disks(folder, venv):
    """A kernel, a copy-on-write root disk, and a disk for /opt/pbspy."""
    debian = _debian()
    (folder / "vmlinuz").symlink_to(debian / "vmlinuz")
    _run(
        "qemu-img",
        "create",
        "-q",
        "-f",
        "qcow2",
        "-F",
        "raw",
        "-b",
        debian / "root.img",
        folder / "root.qcow2",
    )
    (folder / "opt.img").touch()
    _run("mke2fs", "-q", "-t", "ext4", "-E", "lazy_itable_init=0", "-d", venv, folder / "opt.img", "300M")
