"""The promises. Each check yields one sentence for each violation."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

from benchmarks.chaos.attempts import Attempt, pair_attempts
from benchmarks.chaos.evidence import Evidence, Stay, Usage
from benchmarks.chaos.workload import LICENCES, NODE_CPUS, NODE_MEGABYTES, OVERRUN_WALLTIME, Job

NEVER_BEGAN, NODE_LOST, SISTER_LOST, OVER_WALLTIME = -3, -4, -14, -29


def no_job_lost(evidence: Evidence) -> Iterator[str]:
    answered = {name for name, _ in evidence.acknowledged} | evidence.unsure
    for name in sorted(evidence.jobs.keys() - answered):
        yield f"{name} could not be submitted"
    for name, job_id in evidence.acknowledged:
        indices = range(1, evidence.jobs[name].subjobs + 1)
        for each in [job_id, *(job_id.replace("[]", f"[{index}]") for index in indices)]:
            ends = [record for record in evidence.records.get(each, ()) if record.kind == "E"]
            final = evidence.final.get(each)
            if not any(record.fields["jobname"] == name for record in ends):
                yield f"{each} ({name}) has no end record; the server has {final}"
            elif not final or final.state not in "FX":
                yield f"{each} is not in the history: {final}"
    for attempt in pair_attempts(evidence)[0]:
        if attempt.end and attempt.end.kind == "E" and attempt.end.status < 0:
            lost = attempt.end.status in (NODE_LOST, SISTER_LOST) and attempt.job.rerunnable
            if lost or attempt.end.status == NEVER_BEGAN:
                yield f"{attempt} ended with {attempt.end.status}, and the job was not run again"


def no_attempt_started_twice(evidence: Evidence) -> Iterator[str]:
    for script in pair_attempts(evidence)[1]:
        yield f"{script.job_id} began on {script.node} as pid {script.session}, with no attempt of its own"
    begun = Counter((stay.job_id, stay.name) for stay in evidence.stays if stay.is_script)
    for (job_id, name), times in begun.items():
        if times > 1 and not evidence.jobs[name].rerunnable:
            yield f"{job_id} is not rerunnable, and began {times} times"
    # After a reboot, a job's next script can get the same pid. A task belongs to the latest one.
    tasks = Counter[tuple[str, int]]()
    for stay in evidence.stays:
        script_of = stay.job_id, stay.session
        tasks[script_of] = 0 if stay.is_script else tasks[script_of] + 1
        if tasks[script_of] > 1:
            yield f"the task of {stay.job_id} began {tasks[script_of]} times on {stay.node}"


def no_resource_oversubscribed(evidence: Evidence) -> Iterator[str]:
    by_node = defaultdict(list)
    for stay in evidence.stays:
        by_node[stay.node].append(stay)
    for node, stays in by_node.items():
        yield from _excess(evidence, stays, lambda job: job.ncpus, NODE_CPUS, f"cpus of {node}")
        yield from _excess(evidence, stays, lambda job: job.megabytes, NODE_MEGABYTES, f"mb of {node}")
    # An attempt that the server has given up may go on where it is cut off. It has no claim to a licence.
    counted = [
        attempt.script
        for attempt in pair_attempts(evidence)[0]
        if attempt.script and attempt.end and not _was_given_up(evidence, attempt)
    ]
    yield from _excess(evidence, counted, lambda job: job.licences, LICENCES, "licences")


def _excess(
    evidence: Evidence, stays: Iterable[Stay], share: Callable[[Job], int], capacity: int, what: str
) -> Iterator[str]:
    present: list[Stay] = []
    for stay in sorted(stays, key=lambda stay: stay.lines.start):
        if share(evidence.jobs[stay.name]):
            present = [*(other for other in present if stay.lines.start in other.lines), stay]
            if (used := sum(share(evidence.jobs[other.name]) for other in present)) > capacity:
                holders = " ".join(other.job_id for other in present)
                yield f"{used} of {capacity} {what} in use at line {stay.lines.start + 1}, by {holders}"


def every_exit_status_true(evidence: Evidence) -> Iterator[str]:
    for attempt in pair_attempts(evidence)[0]:
        if attempt.end and (lie := _what_is_untrue(evidence, attempt)):
            yield f"{attempt} has {attempt.end.kind} with {attempt.end.status}, but {lie}"
    ends = {job_id: each[-1] for job_id, each in evidence.records.items() if each[-1].kind == "E"}
    failed = {
        re.sub(r"\[\d+]", "[]", job_id) for job_id, end in ends.items() if end.status and "[]" not in job_id
    }
    for job_id, end in ends.items():
        if (final := evidence.final.get(job_id)) and final.exit_status != str(end.status):
            yield f"{job_id} has {end.status} in its record and {final.exit_status!r} in the history"
        if "[]" in job_id and end.status != (job_id in failed):
            yield f"the array {job_id} has {end.status}, unlike its subjobs"


def _what_is_untrue(evidence: Evidence, attempt: Attempt) -> str:
    assert attempt.end
    status, script = attempt.end.status, attempt.script
    if script and script.name != attempt.job.name:
        return f"it ran the script of {script.name}"
    if status == NEVER_BEGAN:
        return "its script began" if script else ""
    if status in (NODE_LOST, SISTER_LOST):
        struck = _was_struck(evidence, attempt) or _was_given_up(evidence, attempt)
        return "" if struck else "none of its nodes failed"
    if status == OVER_WALLTIME:
        is_over = attempt.job.overruns and Usage.of(attempt.end).walltime >= OVERRUN_WALLTIME
        return "" if is_over else "it was within its walltime"
    if not script or script.ending != status:
        return f"its script ended with {script.ending}" if script else "its script never began"
    return "it had ended by itself, and was run again" if attempt.end.kind == "R" else ""


def _was_struck(evidence: Evidence, attempt: Attempt) -> bool:
    """Whether a fault killed processes on one of its nodes while it lasted. Records cut off fractions."""
    assert attempt.end
    return any(
        blow.began < attempt.end.time + 1 and attempt.start.time <= blow.ended
        for blow in evidence.blows
        if blow.destroys_runs and blow.victim in attempt.start.nodes
    )


def _was_given_up(evidence: Evidence, attempt: Attempt) -> bool:
    """Whether it was lost when one of its nodes had been down for `node_fail_requeue`."""
    assert attempt.end
    if attempt.end.status not in (NODE_LOST, SISTER_LOST):
        return False
    for node in attempt.start.nodes:
        changes = [record for record in evidence.records.get(node, ()) if record.kind == "N"]
        for down, up in pairwise([*changes, None]):
            if down and down.fields["state"] == "down":
                due = int(down.fields["since"]) + evidence.node_fail_requeue
                if due <= attempt.end.time and (not up or max(due, attempt.start.time) <= up.time):
                    return True
    return False


def usage_never_lower(evidence: Evidence) -> Iterator[str]:
    for attempt in pair_attempts(evidence)[0]:
        if not attempt.end:
            continue
        charged, script = Usage.of(attempt.end), attempt.script
        shown = evidence.usage_shown.get((attempt.end.subject, int(attempt.end.fields["run_count"])), [])
        for earlier, later in pairwise([*shown, charged]):
            if any(after < before for before, after in zip(earlier, later, strict=True)):
                yield f"{attempt} showed {earlier}, and then {later}"
        if script and attempt.end.status >= 0:
            lasted = int(script.last_seen - script.began - 0.01)
            if charged.walltime < lasted or charged.cput < script.cput:
                yield f"{attempt} lasted {lasted} s and computed for {script.cput} s, but has {charged}"


def each_record_once(evidence: Evidence) -> Iterator[str]:
    for line in evidence.torn_records:
        yield f"a damaged line: {line[:200]!r}"
    given_to = {job_id: name for name, job_id in evidence.acknowledged}
    for job_id, times in Counter(job_id for _, job_id in evidence.acknowledged).items():
        if times > 1:
            yield f"the id {job_id} was given out {times} times"
    for subject, records in evidence.records.items():
        kinds = "".join(record.kind for record in records)
        if "N" in kinds:
            states = " ".join(record.fields["state"] for record in records)
            if not re.fullmatch("(down up ?)*(down)?", states):
                yield f"the node {subject} has the records {states}"
            continue
        wanted = "QSE" if "[]" in subject else "(SR)*SE" if "[" in subject else "Q(SR)*SE"
        counts = [int(record.fields["run_count"]) for record in records if record.kind in "RE"]
        name = records[0].fields.get("jobname")
        if not re.fullmatch(wanted, kinds):
            yield f"{subject} has the records {kinds}"
        elif "[]" not in subject and counts != list(range(1, len(counts) + 1)):
            yield f"{subject} has the run counts {counts}"
        if kinds[0] == "Q" and given_to.get(subject) != name and name not in evidence.unsure:
            yield f"{subject} ({name}) was queued, though its submitter was told that it was not"


def output_delivered_once(evidence: Evidence) -> Iterator[str]:
    for attempt in pair_attempts(evidence)[0]:
        if attempt.end and attempt.end.status >= 0 and attempt.script:
            job_id, final = attempt.end.subject, evidence.final.get(attempt.end.subject)
            admitted = final and "its output may not have been delivered" in final.comment
            for what in "output", *["task"] * attempt.script.has_waited:
                line = f"{what} of {job_id} in session {attempt.script.session}\n"
                times = evidence.outputs.get(job_id, "").count(line)
                if times > 1 or not (times or admitted):
                    yield f"the {what} line of {attempt} arrived {times} times"


def nothing_crashed_or_stalled(evidence: Evidence) -> Iterator[str]:
    yield from evidence.mishaps


CHECKS = (
    no_job_lost,
    no_attempt_started_twice,
    no_resource_oversubscribed,
    every_exit_status_true,
    usage_never_lower,
    each_record_once,
    output_delivered_once,
    nothing_crashed_or_stalled,
)


def violations(evidence: Evidence) -> dict[str, list[str]]:
    return {check.__name__: list(check(evidence)) for check in CHECKS}
