"""Pairing the attempts in the accounting log with the scripts in the trace."""

from collections import defaultdict
from dataclasses import dataclass

from benchmarks.chaos.evidence import Evidence, Record, Stay
from benchmarks.chaos.workload import Job


@dataclass
class Attempt:
    job: Job
    start: Record
    end: Record | None = None  # R or E
    script: Stay | None = None

    def __str__(self) -> str:
        number = self.end.fields["run_count"] if self.end else "?"
        return f"attempt {number} of {self.start.subject} on {'+'.join(self.start.nodes)}"

    @property
    def session(self) -> int:
        """0 if the server never heard that the script had begun."""
        return int(self.end.fields["session"]) if self.end else 0

    def could_be(self, script: Stay) -> bool:
        fits = script.node == self.start.nodes[0] and self.session in (0, script.session)
        # The trace's clock counts hundredths of a second.
        return fits and not self.script and int(self.start.fields["start"]) <= script.began + 0.02


def pair_attempts(evidence: Evidence) -> tuple[list[Attempt], list[Stay]]:
    """Also returns the scripts that began with no attempt left to account for them."""
    attempts = defaultdict[str, list[Attempt]](list)
    for job_id, records in evidence.records.items():
        for record in records:
            if record.kind == "S" and "exec_host" in record.fields:
                attempts[job_id].append(Attempt(evidence.jobs[record.fields["jobname"]], record))
            elif record.kind in "RE" and attempts[job_id]:
                attempts[job_id][-1].end = attempts[job_id][-1].end or record
    strays = []
    for script in (stay for stay in evidence.stays if stay.is_script):
        if candidates := [each for each in attempts[script.job_id] if each.could_be(script)]:
            # The one that names its session, or else the latest.
            max(reversed(candidates), key=lambda each: each.session).script = script
        else:
            strays.append(script)
    return [attempt for each in attempts.values() for attempt in each], strays
