# pbsparse==0.2.6 pbs-qhist==1.1.4
"""Read a finished job back from the accounting log. Needs read access to PBS_HOME/server_priv/accounting."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pbsparse import get_pbs_records

lines = Path(os.environ.get("PBS_CONF_FILE", "/etc/pbs.conf")).read_text().splitlines()
settings = dict(line.strip().split("=", 1) for line in lines if "=" in line)
logs = Path(os.environ.get("PBS_HOME", settings["PBS_HOME"]), "server_priv", "accounting")

with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    os.chdir(folder)
    done = subprocess.run(
        [
            "qsub",
            "-q",
            "workq",
            "-N",
            "ledger",
            "-A",
            "demo",
            "-W",
            "block=true",
            "-l",
            "select=2:ncpus=2:mem=256mb,place=scatter,walltime=00:02:00",
        ],
        input="sleep 2; exit 7\n",
        text=True,
        stdout=subprocess.PIPE,
        timeout=60,
    )
    assert done.returncode == 7, done
    job = done.stdout.strip()
    deadline = time.monotonic() + 15
    records = {}
    while "E" not in records:
        assert time.monotonic() < deadline, records
        time.sleep(0.5)
        today = logs / time.strftime("%Y%m%d")
        records = {r.type: r for r in get_pbs_records(today, process=True, type_filter="QSE") if r.id == job}
    assert set(records) == {"Q", "S", "E"}, records
    end = records["E"]
    assert (end.jobname, end.queue, end.account, end.Exit_status) == ("ledger", "workq", "demo", "7"), vars(
        end
    )
    assert (end.Resource_List["ncpus"], end.Resource_List["mem"], end.Resource_List["walltime"]) == (
        4,
        0.5,
        120,
    )
    assert len(set(end.get_nodes())) == 2 and end.get_chunks()[0]["count"] == "2", vars(end)
    assert end.resources_used["walltime"] >= 1 and end.waittime >= 0, vars(end)

    Path("qhist.json").write_text(json.dumps({"pbs_log_path": str(logs)}))
    table = subprocess.check_output(
        [str(Path(sys.executable).with_name("qhist")), "--json", "-j", job.split(".")[0]],
        env={**os.environ, "QHIST_SERVER_CONFIG": "qhist.json"},
        text=True,
    )
    assert json.loads(table)["Jobs"][job]["jobname"] == "ledger", table
    print("ok", job)
