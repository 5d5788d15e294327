"""Shell transcripts recorded on OpenPBS, in prysk's format.

Each gets a fresh cluster with queue workq and three nodes of 4 cpus and 8gb, whose user is its manager.
"""

import shutil
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.parametrize("case", sorted(path.stem for path in HERE.glob("*.t")))
def test_case(case, make_cluster):
    cluster = make_cluster(nodes=3, ncpus=4, mem="8gb")
    # prysk writes its findings beside the case.
    for path in [HERE / f"{case}.t", *HERE.glob("*.sh")]:
        shutil.copy(path, cluster.work)
    command = "prysk", "--shell", "/bin/bash", "--color", "never", f"{case}.t"
    done = cluster.run(*command, check=False, timeout=240)
    if done.returncode != 0 or "1 tests, 0 skipped, 0 failed" not in done.stdout:
        pytest.fail(done.stdout + done.stderr, pytrace=False)
