"""Copying a run's files in and out. Every copy and removal is made with the owner's rights."""

import glob
import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from pbspy.mom.supervisor import output, scp
from pbspy.mom.supervisor.account import JobOwner
from pbspy.mom.supervisor.plan import ExecCommand, Files, Progress, Remote, StagedFile, Stream

# Runs a command as the owner. Returns its complaint, which is empty if it worked.
RunTool = Callable[[ExecCommand], str]


class Delivery(NamedTuple):
    final: bool  # the job will not run again
    succeeded: bool
    umask: int
    spooled: list[str]  # any other stream has arrived already
    discard: Callable[[str], None]  # called with each spool file that has served
    keep_alive: Callable[[], None]


class FileCopier:
    def __init__(
        self, owner: JobOwner, files: Files, directory: str, run: RunTool, folders: list[str]
    ) -> None:
        self._owner = owner
        self._files = files
        self._directory = directory
        self._run = run
        self._pauses = list(scp.PAUSES)
        # The stage-in targets that were folders already, so that the copies went inside them.
        self.folders = folders

    def stage_in(self) -> str:
        """The first complaint. After one, what had been copied is removed again."""
        for done, stage in enumerate(self._files["stagein"]):
            with self._owner.acting():
                if os.path.isdir(self._local(stage)):
                    self.folders.append(stage["local"])
            if complaint := self._copy_in(stage["remote"], self._local(stage)):
                self._unstage(self._files["stagein"][:done])
                return f"cannot stage in {stage['remote']['path']}: {complaint}"
        return ""

    def deliver(self, delivery: Delivery) -> Progress:
        complaints = []
        streams = self._files["streams"]
        wanted = [
            s for s in streams if not (delivery.final and delivery.succeeded and s["remove_on_success"])
        ]
        arrived = [stream for stream in wanted if stream["spool"] not in delivery.spooled]
        # Both streams may be bound for one file, and the second must not replace the first.
        is_one_file = len(wanted) == 2 and wanted[0]["target"] == wanted[1]["target"]
        is_one_remote_file = is_one_file and bool(wanted[0]["target"]["host"])
        if is_one_remote_file and output.merge(self._owner, wanted[0], wanted[1], delivery.keep_alive):
            delivery.discard(wanted.pop()["spool"])
            streams = wanted
        for stream in streams:
            if stream in arrived:
                continue
            shared = any(self._same(self._spell(s["target"]), self._spell(stream["target"])) for s in arrived)
            if stream not in wanted:
                if stream["in_place"] and not shared:
                    output.remove_written_in_place(self._owner, stream)
            elif complaint := self._send(stream, delivery, self._files["append"] or shared):
                kept = output.keep(stream["spool"], self._files["undelivered"])
                complaints.append(f"cannot deliver {stream['target']['path']} ({complaint}); {kept}")
            else:
                delivery.discard(stream["spool"])
                arrived.append(stream)
        if delivery.final:
            complaints += filter(None, map(self._stage_out, self._files["stageout"]))
        if not complaints:
            self._unstage(self._files["stagein"])
        return Progress(copied=not complaints, written=bool(arrived), note="; ".join(complaints))

    def remove(self, *paths: str) -> None:
        if paths and self._run(self._owner.tool("rm", "-rf", "--", *paths)):
            # Some programs leave read-only folders behind.
            self._run(self._owner.tool("chmod", "-R", "u+rwX", "--", *paths))
            self._run(self._owner.tool("rm", "-rf", "--", *paths))

    def _send(self, stream: Stream, delivery: Delivery, append: bool) -> str:
        target = stream["target"]
        if not os.path.exists(stream["spool"]):
            return "it is not in the spool"
        if target["host"]:
            if self._files["append"]:
                # scp cannot append, and must not replace the earlier attempt's output.
                target = Remote(host=target["host"], path=f"{target['path']}.{self._files['attempt']}")
            return self._copy_out([stream["spool"]], target)
        try:
            output.copy_here(self._owner, stream, delivery.umask, append, delivery.keep_alive)
        except OSError as error:
            return error.strerror or str(error)
        return ""

    def _stage_out(self, stage: StagedFile) -> str:
        sources = self._matches(self._local(stage))
        target = self._spell(stage["remote"])
        if not stage["remote"]["host"]:
            sources = [source for source in sources if not self._is_at(source, target)]
        if complaint := self._copy_out(sources, stage["remote"]):
            return f"cannot stage out {self._local(stage)}: {complaint}"
        self.remove(*[source for source in sources if not self._holds_job(source)])
        return ""

    def _unstage(self, stages: list[StagedFile]) -> None:
        """Remove staged-in copies: never an original, a folder that they were put in, or a result."""
        results = [self._spell(s["remote"]) for s in self._files["stageout"] if not s["remote"]["host"]]
        for stage in stages:
            remote = stage["remote"]
            local = self._local(stage)
            originals = [] if remote["host"] else self._matches(self._spell(remote))
            copies = [local]
            if stage["local"] in self.folders:
                names = [os.path.basename(path.rstrip("/")) for path in originals or [remote["path"]]]
                copies = [os.path.join(local, name) for name in names if name not in ("", ".", "..")]
            spared = originals + results
            self.remove(
                *[c for c in copies if not self._holds_job(c) and not any(self._same(c, s) for s in spared)]
            )

    def _copy_in(self, source: Remote, target: str) -> str:
        if source["host"]:
            return self._scp(*scp.download(source, target, self._scp))
        return self._cp(self._matches(self._spell(source)), target)

    def _copy_out(self, sources: list[str], target: Remote) -> str:
        if target["host"]:
            return self._scp(*scp.upload(sources, target, self._scp))
        return self._cp(sources, self._spell(target))

    def _scp(self, *arguments: str) -> str:
        command = self._owner.tool(self._files["scp"], *arguments)
        complaint = self._run(command)
        while scp.may_pass(complaint) and self._pauses:
            # As a program, the pause is cut short by whatever would end a copy.
            if self._run(self._owner.tool("sleep", str(self._pauses.pop(0)))):
                break
            complaint = self._run(command)
        return complaint

    def _cp(self, sources: list[str], target: str) -> str:
        sources = [source for source in sources if not self._is_at(source, target)]
        return self._run(self._owner.tool("cp", "-RHp", "--", *sources, target)) if sources else ""

    def _local(self, stage: StagedFile) -> str:
        return os.path.join(self._directory, stage["local"])

    def _spell(self, remote: Remote) -> str:
        if remote["host"]:
            return f"{remote['host']}:{remote['path']}"
        return os.path.join(self._owner.home, remote["path"])

    def _matches(self, pattern: str) -> list[str]:
        """A name that exists or matches nothing stands for itself."""
        # The job's own folder may have brackets in its name: a subjob's sandbox does.
        inside = pattern.removeprefix(self._directory)
        escaped = pattern if inside == pattern else glob.escape(self._directory) + inside
        with self._owner.acting():
            return [pattern] if os.path.lexists(pattern) else sorted(glob.glob(escaped)) or [pattern]

    def _is_at(self, source: str, target: str) -> bool:
        return self._same(source, target) or self._same(
            source, os.path.join(target, os.path.basename(source))
        )

    def _holds_job(self, path: str) -> bool:
        return self._same(path, self._directory) or self._same(path, self._owner.home)

    def _same(self, one: str, other: str) -> bool:
        with suppress(OSError), self._owner.acting():
            return os.path.samefile(one, other)
        return False
