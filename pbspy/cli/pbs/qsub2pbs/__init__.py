"""qsub2pbs: turn a Cobalt qsub command line or script into its PBS equivalent."""

import os
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import version

from pbspy.cli.pbs.qsub2pbs import cobalt, render
from pbspy.cli.pbs.qsub2pbs.cobalt import Options, Script, Untranslatable
from pbspy.cli.pbs.qsub2pbs.translate import translate

HELP = """\
usage: qsub2pbs [--directives | --rewrite | --submit] [--exe] [COBALT-OPTION...] [SCRIPT [ARGUMENT...]]

Print the PBS command line for a Cobalt qsub command line or a script with #COBALT directives.

  --directives  print a script header instead
  --rewrite     print the whole script, converted
  --submit      submit the job at once
  --exe         the operand is a program: read no directives from it

Translated: -n -t -A -q -h -I -o -e -O -M -u -i --attrs --env --dependencies --jobname --proccount
--cwd --mode. Any other Cobalt option is named on stderr. QSUB_TARGET_SYSTEM adds system=NAME to select.
"""


def main() -> int:
    try:
        return _run(sys.argv[2:] if sys.argv[1:2] == ["qsub"] else sys.argv[1:])
    except Untranslatable as error:
        print(f"qsub2pbs: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        print(f"qsub2pbs: {error.filename or 'output'}: {error.strerror}", file=sys.stderr)
        return 1


def _warn(message: str) -> None:
    print(f"qsub2pbs: warning: {message}", file=sys.stderr)


def _run(words: list[str]) -> int:
    options, operands = cobalt.parse_words(words, cobalt.OWN_OPTIONS)
    given = dict(options)
    if "help" in given or "version" in given:
        print(HELP if "help" in given else f"qsub2pbs (pbspy) {version('pbspy')}\n", end="")
        return 0
    form, *others = [name for name in given if name in ("directives", "rewrite", "submit")] or ["command"]
    if others:
        raise Untranslatable(f"--{form} and --{others[0]} cannot be combined")
    for word in operands[1:]:
        if word in ("--directives", "--rewrite", "--submit", "--exe"):
            _warn(f"{word} follows the script's name, so it is one of the script's arguments")

    path = _find(operands[0], given.get("cwd", "")) if operands else None
    if operands and path is None:
        if form in ("submit", "rewrite"):
            raise Untranslatable(f"{operands[0]}: no such file")
        if "exe" not in given:
            _warn(f"{operands[0]}: no such file, so no directives were read")
    script = cobalt.read_script(path) if path and "exe" not in given else None
    options = _merge(cobalt.header_options(script, _warn) if script else [], options)
    job = translate(options, operands[0] if operands else "", os.environ.get("QSUB_TARGET_SYSTEM", ""), _warn)
    program = [_as_started(path, operands[0], "cwd" in dict(options)), *operands[1:]] if operands else []

    if form in ("directives", "rewrite"):
        if form == "rewrite" and script is None:
            raise Untranslatable("--rewrite needs a script; for a program, use --directives")
        text = render.header(job, script, operands[1:] if script else [], _warn)
        if script is None:
            return _print(text + (f"exec {shlex.join(program)}\n" if program else ""))
        return _print(text + (render.body(script) if form == "rewrite" else ""))
    if not program and not job.interactive:
        raise Untranslatable("name the script or program to run, or ask for a shell with -I")
    command = render.command_line(job, _launcher(script, form) + program)
    return _submit(command) if form == "submit" else _print(command)


def _merge(header: Options, command_line: Options) -> Options:
    for options in (header, command_line):
        if sum(name == "attrs" for name, _ in options) > 1:
            raise Untranslatable("Cobalt takes --attrs once; join the lists with a colon")
    return header + command_line


def _find(name: str, cwd: str) -> str | None:
    for candidate in (name, os.path.join(cwd, name)):
        if os.path.isfile(candidate):
            return candidate
    return shutil.which(name)


def _as_started(path: str | None, name: str, changes_folder: bool) -> str:
    """How the job names its program, once it is in its starting folder."""
    if path is None:
        return name
    if changes_folder:
        return os.path.abspath(path)
    return path if "/" in path else f"./{path}"


def _launcher(script: Script | None, form: str) -> list[str]:
    """The words that must precede a script which the kernel would not start by itself."""
    if script is None:
        return []
    if script.from_windows:
        cause = f"{script.path} has CR line ends or a BOM, so it will not run; convert it with --rewrite"
        if form == "submit":
            raise Untranslatable(cause)
        _warn(cause)
    return [] if os.access(script.path, os.X_OK) else script.interpreter or ["/bin/sh"]


def _print(text: str) -> int:
    sys.stdout.buffer.write(text.encode("utf-8", "surrogateescape"))
    sys.stdout.flush()
    return 0


def _submit(command: str) -> int:
    # The commands installed beside this one serve when PATH has no qsub.
    path = os.pathsep.join([*os.get_exec_path(), os.path.dirname(os.path.abspath(sys.argv[0]))])
    try:
        return subprocess.call(["/bin/sh", "-c", command], env=os.environ | {"PATH": path})
    except KeyboardInterrupt:
        return 130
