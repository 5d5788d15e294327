"""The examples in the docs work, and the tables leave nothing out."""

import inspect
import re
import runpy
import shlex
from pathlib import Path

from pbspy.hooks import api, events
from pbspy.hooks.compat.event import MEMBERS
from pbspy.hooks.compat.module import PbsModule
from pbspy.hooks.messages.protocol import HookContext
from pbspy.hooks.testing import hook_from
from pbspy.hooks.worker.pipeline import Pipeline
from pbspy.model.hook_events import EVENTS
from pbspy.tool.admin.hook import main

DOCS = Path(__file__).parents[2] / "docs"
GUIDE, CLASSIC, SHIPPED = ((DOCS / f"hooks{page}.md").read_text() for page in ("", "-pbs", "-shipped"))


def files_in(page):
    return dict(re.findall(r"```(?:python|toml)\n# (\S+)\n(.*?)```", page, re.DOTALL))


def missing(names, page):
    return [name for name in names if not name.startswith("_") and not re.search(rf"`{name}\b", page)]


def test_the_examples_of_the_guide(pbs_hook, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, source in files_in(GUIDE).items():
        Path(name).write_text(source)
    tests = [test for name, test in runpy.run_path("test_site.py").items() if name.startswith("test_")]
    assert len(tests) == 2
    for test in tests:
        test(pbs_hook)
    ((command, output),) = re.findall(r"```console\n\$ pbspy hook (.*?)\n(.*?)```", GUIDE, re.DOTALL)
    assert main(shlex.split(command)) == 0
    assert capsys.readouterr().out == output


def test_the_files_for_the_shipped_hooks_load():
    files = files_in(SHIPPED)
    assert len(files) == 6
    for name, text in files.items():
        saved_on_windows = text.replace("\n", "\r\n").encode("utf-8-sig")
        loaded = Pipeline(HookContext()).load(hook_from(name.removesuffix(".toml"), None, saved_on_windows))
        assert loaded.hook, loaded.problem


def test_the_guide_names_everything_public():
    classes = [
        kind for _, kind in inspect.getmembers(events, inspect.isclass) if kind.__module__ == events.__name__
    ]
    members = [name for kind in classes for name in vars(kind)]
    assert missing([*EVENTS, *members, *set(api.__all__) - {"Settings", "hookimpl"}], GUIDE) == []


def test_the_table_names_all_of_the_pbs_module():
    names = [name for name in vars(PbsModule.installed()) if not re.match("[A-Z_]{3}|v1$", name)]
    assert missing([*names, *MEMBERS], CLASSIC) == []
