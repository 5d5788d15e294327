"""Writing a translated job as a command line, a script header or a whole script."""

import os
import shlex

from pbspy.cli.pbs.qsub2pbs.cobalt import Script, Warn
from pbspy.cli.pbs.qsub2pbs.translate import JOB_NUMBER, CobaltJob, quote_with_number

_BOURNE_SHELLS = ("sh", "bash", "dash", "ksh", "zsh")


def command_line(job: CobaltJob, program: list[str]) -> str:
    """A command for sh that submits `program` and prints the job's id."""
    late = {} if job.interactive else {f: text for f, text in job.names.items() if JOB_NUMBER.search(text)}
    words = ["qsub", *["-I"] * job.interactive, *["-h"] * (job.held or bool(late))]
    words += [word for option in job.options for word in option]
    for flag, text in job.names.items():
        if flag not in late:
            words += [flag, _without_number(text)]
    start = 'exec "$@"' if program else 'exec "${SHELL:-/bin/sh}" -l'
    if "" in program:
        # OpenPBS drops an empty argument.
        start = f"exec {shlex.join(program)}"
        program = []
    command = shlex.join([*words, "--", "/bin/sh", "-c", "; ".join([*job.prelude, start]), "sh", *program])
    if not late:
        return command + "\n"
    # OpenPBS expands nothing in names, so the job waits on hold until its number is filled in.
    changes = " ".join(f"{flag} {quote_with_number(text, '${job%%.*}')}" for flag, text in late.items())
    release = [] if job.held else ['qrls "$job"']
    return " && ".join([f"job=$({command})", f'qalter {changes} "$job"', *release, 'echo "$job"']) + "\n"


def header(job: CobaltJob, script: Script | None, arguments: list[str], warn: Warn) -> str:
    """The lines that replace a shell script's `#!` line and `#COBALT` directives."""
    options = [*[("-I",)] * job.interactive, *[("-h",)] * job.held, *job.options]
    redirections = []
    for flag, text in job.names.items():
        if not JOB_NUMBER.search(text):
            options.append((flag, text))
        elif flag == "-N":
            options.append((flag, _without_number(text)))
            warn(
                f"a directive cannot put the job id into the name (--jobname); it is {_without_number(text)}"
            )
        else:
            options.append((flag, "/dev/null"))
            joined = " 2>&1" if ("-j", "oe") in job.options else ""
            path = quote_with_number(text, "${PBS_JOBID%%.*}")
            operator = "2>" if flag == "-e" else ">"
            redirections.append(f"exec {operator}{path}{joined}")
    lines = [script.lines[0] if script and _is_bourne(script) and script.interpreter else "#!/bin/sh"]
    lines += ["#PBS " + " ".join(map(_directive_word, option)) for option in options]
    # Output paths count from the folder of submission, which the first line enters.
    lines += [job.prelude[0], *redirections, *job.prelude[1:]]
    if arguments:
        lines.append(f"set -- {shlex.join(arguments)}")
    return "\n".join(lines) + "\n"


def body(script: Script) -> str:
    """What follows the header. Another language cannot hold the header's sh lines, so it is wrapped."""
    text = "\n".join(script.lines[script.header_end :]).removesuffix("\n") + "\n"
    if _is_bourne(script):
        return text
    marker = "END_OF_SCRIPT"
    while marker in text:
        marker += "_"
    copy = '"$TMPDIR/cobalt_script"'
    return f"cat >{copy} <<'{marker}'\n{text}{marker}\nexec {shlex.join(script.interpreter)} {copy} \"$@\"\n"


def _is_bourne(script: Script) -> bool:
    names = [os.path.basename(word) for word in " ".join(script.interpreter).split()]
    return not names or any(name in _BOURNE_SHELLS for name in names)


def _without_number(name: str) -> str:
    return (JOB_NUMBER.sub("", name).strip("_.-") or "job") if JOB_NUMBER.search(name) else name


def _directive_word(word: str) -> str:
    return f'"{word}"' if "'" in word and '"' not in word else shlex.quote(word)
