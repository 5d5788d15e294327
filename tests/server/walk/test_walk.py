"""The first seeds of the random walk. `make test-walk` goes on from there."""

import subprocess
import sys
from pathlib import Path

from tests.server.walk.walk import COMMANDS


def test_every_command_keeps_the_invariants():
    # In a process of its own, which fixes the order of sets, and so repeats itself exactly.
    command = [sys.executable, "-m", "tests.server.walk", "--steps", "6000", "--jobs", "1", "--counts"]
    result = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr

    # Any change in a rule gives the seeds other histories, so these are things that happen often.
    seen = {line.partition(" ")[2] for line in result.stdout.splitlines()}
    assert {f"{name} accepted" for name in COMMANDS} <= seen
    assert {f"{kind} record" for kind in "QSERDAUYBFKk"} <= seen
    assert {"qsub refused", "reservation altered", "reservation denied", "portion left"} <= seen
