"""`pbspy COMMAND`: finds the command's module and turns its failures into messages."""

import os
import sys
from importlib import import_module

from pbspy.ifl import Outage, PbsError
from pbspy.tool.failure import SubcommandFailure

# Name, module and summary. Each module has `main(argv: list[str]) -> int`, and only one is imported.
COMMANDS = {
    "up": (
        "pbspy.tool.onehost.up",
        "start a cluster on this host, or whichever of its daemons is not running",
    ),
    "down": ("pbspy.tool.onehost.down", "stop a cluster and its jobs"),
    "status": ("pbspy.tool.admin.status", "show the daemons, nodes, jobs and configuration problems"),
    "nodes": ("pbspy.tool.admin.nodes.listing", "list nodes, with who is draining which and why"),
    "drain": ("pbspy.tool.admin.nodes.drain", "let nodes run empty"),
    "resume": ("pbspy.tool.admin.nodes.resume", "put drained nodes back into service"),
    "reboot": ("pbspy.tool.admin.nodes.reboot", "drain nodes, reboot them, check them and resume them"),
    "pam": ("pbspy.tool.admin.pam", "for pam_exec: admit only users who have a job on this node, into it"),
    "init": ("pbspy.tool.setup.init", "prepare the server's host of a cluster of many hosts"),
    "invite": ("pbspy.tool.setup.invite", "make a short-lived token with which hosts can join"),
    "join": ("pbspy.tool.setup.join", "make this host a node or the standby, with a token"),
    "revoke": ("pbspy.tool.setup.revoke", "withdraw the certificates of nodes"),
    "doctor": ("pbspy.tool.admin.doctor", "check this host and its cluster, and say what to fix"),
    "quarantine": (
        "pbspy.tool.admin.quarantine",
        "list, release or remove what was set aside after an error",
    ),
    "why": ("pbspy.insight.why", "say why a job waits, when it will start, and what would start it now"),
    "top": ("pbspy.insight.top", "show nodes, queues, reservations and your fair share on one screen"),
    "history": ("pbspy.insight.history", "list finished jobs, with what they asked for and used"),
    "retry": ("pbspy.insight.retry", "submit a failed job, or an array's failed subjobs, again"),
    "logs": ("pbspy.insight.logs", "show or follow a job's output"),
    "wait": ("pbspy.insight.wait", "wait for jobs, and exit with their status"),
    "run": ("pbspy.insight.run", "run a command as a job, with its input, output and exit code here"),
    "backup": ("pbspy.tool.admin.backup", "copy a cluster's store, accounting and configuration"),
    "restore": ("pbspy.tool.admin.restore", "make a new home from a backup, on SQLite or PostgreSQL"),
    "finalise": ("pbspy.tool.admin.finalise", "end an upgrade: raise the store's format, with no way back"),
    "simulate": ("pbspy.simulate.command", "replay a workload log through the scheduler"),
    "web": ("pbspy.tool.admin.web", "serve the REST API, metrics and a live page"),
    "token": ("pbspy.tool.admin.token", "issue, list or revoke the tokens that `pbspy web` asks for"),
    "hook": ("pbspy.tool.admin.hook", "test a site hook, or list the hooks with their timings"),
}


def _usage() -> str:
    width = max(map(len, COMMANDS))
    lines = [f"  {name:{width}}  {summary}" for name, (_, summary) in COMMANDS.items()]
    return "\n".join(["usage: pbspy COMMAND [--help] ...", "       pbspy --version", "", *lines])


def _dispatch(name: str, argv: list[str]) -> int:
    if name in COMMANDS:
        status: int = import_module(COMMANDS[name][0]).main(argv)
        return status
    if name == "--version":
        print("pbspy", import_module("pbspy.model.software").RELEASE)
        return 0
    if name in ("-h", "--help", "help"):
        print(_usage())
        return 0
    print(f"pbspy: there is no command {name!r}\n" if name else "", _usage(), sep="", file=sys.stderr)
    return 2


def _explain(error: Exception) -> str:
    if not isinstance(error, PbsError):
        return str(error)
    reason = error.reason if isinstance(error, Outage) else ""
    return "; ".join(filter(None, [error.text.strip() or f"error {error.code}", reason, error.hint]))


def main() -> int:
    name, *argv = sys.argv[1:] or [""]
    try:
        status = _dispatch(name, argv)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os._exit(141)  # An ordinary exit would try to flush again, and complain.
    except (SubcommandFailure, PbsError, OSError) as error:
        print(f"pbspy {name}: {_explain(error)}", file=sys.stderr)
        return 1
