"""Commands and their flags. Each is started through its entry point, and stopped when it begins to parse."""

import argparse
import io
import re
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from importlib.metadata import distribution
from unittest import mock

from tests.surface.notation import literal


class ParserFound(BaseException):
    pass


def _stop_at_the_parser(frame, event, _):
    if event != "call":
        return
    name = frame.f_code.co_name
    if name == "parse_known_args":
        raise ParserFound(frame.f_locals["self"])
    if name == "getopt":
        raise ParserFound((frame.f_locals["shortopts"], frame.f_locals["longopts"]))
    if name == "parse_options":
        raise ParserFound((frame.f_locals["letters"], frame.f_locals["long"]))


def _output(main, argv):
    stream = io.TextIOWrapper(io.BytesIO(), write_through=True)
    with (
        mock.patch("sys.argv", argv),
        mock.patch("os._exit", sys.exit),
        mock.patch("os.execv", side_effect=SystemExit),
        redirect_stdout(stream),
        redirect_stderr(stream),
        suppress(SystemExit),
    ):
        main()
    return stream.buffer.getvalue().decode()


def _parser(main, argv):
    sys.setprofile(_stop_at_the_parser)
    try:
        _output(main, [*argv, "--no-such-option"])
    except ParserFound as found:
        return found.args[0]
    finally:
        sys.setprofile(None)
    return "", ()


def _argparse_facts(command, parser):
    operands = 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield f"command {command} {name}", "exists"
                yield from _argparse_facts(f"{command} {name}", inner)
            continue
        takes = {None: "one value", 0: "no value", "?": "at most one value", "*": "values", "+": "values"}
        text = takes.get(action.nargs, f"{action.nargs} values")
        names = action.option_strings
        is_required = action.required and action.nargs not in ("*", argparse.REMAINDER)
        if not names:
            operands += 1
            names = [f"operand{operands}"]
        for name in names:
            yield f"command {command} {name}", f"required, {text}" if is_required else text
            for choice in action.choices or ():
                yield f"command {command} {name} {literal(choice)}", "exists"


def _getopt_facts(command, letters, long, manual):
    flags = dict.fromkeys(re.findall(r"(?<![\w-])--[a-z][\w-]*", manual), "exists")
    for letter, colon in re.findall("(.)(:?)", letters):
        flags[f"-{letter}"] = "one value" if colon else "no value"
    for name in long:
        flags[f"--{name.rstrip('=')}"] = "one value" if name.endswith("=") else "no value"
    for flag, takes in flags.items():
        yield f"command {command} {flag}", takes


def _command_facts(main, argv):
    command, parser = " ".join(argv), _parser(main, argv)
    yield f"command {command}", "exists"
    if isinstance(parser, argparse.ArgumentParser):
        yield from _argparse_facts(command, parser)
    else:
        yield from _getopt_facts(command, *parser, _output(main, [*argv, "--help"]))


def facts():
    for entry in distribution("pbspy").entry_points:
        if entry.group == "pbspy":
            entry.load()
            yield f"plugin {entry.name}", "exists"
        elif entry.group == "console_scripts":
            main = entry.load()
            yield from _command_facts(main, [entry.name])
            if entry.name == "pbspy":
                for name in re.findall(r"^  (\S+) ", _output(main, ["pbspy", "--help"]), re.MULTILINE):
                    yield from _command_facts(main, ["pbspy", name])
