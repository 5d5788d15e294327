"""Generates the snapshot of the surface. docs/public.md says what it holds."""

import argparse
import sys
import warnings

from tests.surface import commands, compare, data, python, web
from tests.surface.compare import RELEASED, UNRELEASED
from tests.surface.search import modules


def published_model_names():
    keys = compare.parse(RELEASED.read_text() + UNRELEASED.read_text())
    model = {module.__name__ for module in modules("pbspy.model")}
    paths = {key.split()[1] for key in keys if key.startswith("python ")}
    return {path for path in paths if path.rpartition(".")[0] in model}


def surface(model_names):
    return dict([*python.facts(model_names), *data.facts(), *web.facts(), *commands.facts()])


def write(path, heading, facts):
    path.write_text("\n".join([f"# {heading}", *compare.lines(facts), ""]))


def main():
    parser = argparse.ArgumentParser("python -m tests.surface", description=__doc__)
    parser.add_argument("--publish", nargs="*", default=[], metavar="NAME", help="of pbspy.model, to add")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--print", action="store_true", help="print today's lines, and write nothing")
    action.add_argument("--release", action="store_true", help="make today's lines the released ones")
    parser.add_argument("--all-of-the-model", action="store_true", help="as for the first release")
    options = parser.parse_args()

    # Named calls are tried on a stand-in for the session, which drops what they hand it.
    warnings.filterwarnings("ignore", "coroutine .* was never awaited")
    names = set(python.all_of_the_model()) if options.all_of_the_model else published_model_names()
    today = surface(names | set(options.publish))
    if options.print:
        print("\n".join(compare.lines(today)))
        return
    released = compare.parse(RELEASED.read_text())
    problems = compare.breaks(released, today)
    problems += [
        f"{name}: there is no such name" for name in options.publish if f"python {name}" not in today
    ]
    if problems:
        sys.exit("\n".join(problems))
    if options.release:
        released = today
        write(
            RELEASED, "Generated from the released code. No line may go or change: see docs/public.md.", today
        )
    write(
        UNRELEASED, "Added since the release. `make surface` writes it.", compare.additions(released, today)
    )


main()
