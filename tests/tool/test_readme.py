import re
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_readme_gets_a_new_user_to_a_finished_job(make_cluster):
    commands = re.search(r"^pbspy up .*?^pbspy down$", (ROOT / "README.md").read_text(), re.M | re.S)[0]
    cluster = make_cluster(start=False)
    shutil.copytree(ROOT / "examples", cluster.work / "examples")
    # Other tests run meanwhile, so the usual port may be taken.
    script = commands.replace("pbspy up", f"pbspy up --home {cluster.home} --port 0")
    assert "Done." in cluster.run("sh", "-ec", script).stdout
