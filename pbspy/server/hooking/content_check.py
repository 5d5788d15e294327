"""A program that says what is wrong with the hook script or JSON on its input, if anything.

Compiling holds the GIL, for seconds if the script is long, so the server leaves it to a process.
"""

import json
import sys
import warnings


def problem_of_script(script: bytes) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(script, "hook", "exec", dont_inherit=True)
    except SyntaxError as error:
        return (f"line {error.lineno}: " if error.lineno else "") + error.msg
    except ValueError as error:
        return str(error)
    except (RecursionError, MemoryError):
        return "it is nested too deeply"
    return ""


def problem_of_json(config: bytes) -> str:
    try:
        json.loads(config)
    except (ValueError, RecursionError) as error:
        return str(error)
    return ""


if __name__ == "__main__":
    check = problem_of_script if sys.argv[1] == "script" else problem_of_json
    sys.stdout.buffer.write(check(sys.stdin.buffer.read()).encode(errors="backslashreplace"))
