"""What users asked for with `depend`, noted as they typed it, and checked whenever a job starts."""

from collections import defaultdict

from pbspy.model.job import JobName


class Promises:
    def __init__(self):
        self._conditions = defaultdict(set)  # kinds and targets, by the job or array that waits
        self._overruled = set()  # job numbers
        self._started = set()  # jobs, subjobs and arrays

    def note(self, state, job_id, settings):
        """Of a `qsub` or `qalter` that was accepted."""
        for text in (each.removeprefix("depend=") for each in settings if each.startswith("depend=")):
            for kind, _, target in (each.partition(":") for each in text.split(",")):
                if kind.startswith("before"):
                    self._conditions[target].add((kind.replace("before", "after"), job_id))
                elif kind == "aftercorr":
                    self._pair(state, job_id, target)
                elif kind.startswith("after"):
                    self._conditions[job_id].add((kind, target))

    def _pair(self, state, array_id, partner_id):
        """A subjob that is running already has no partner."""
        array = state.jobs.get(array_id)
        for index in array.array.indices if array else ():
            subjob_id = array.subjob_id(index)
            if not (subjob_id in state.jobs and state.jobs[subjob_id].run):
                self._conditions[subjob_id].add(("aftercorr", partner_id))

    def overrule(self, job_id):
        """A manager has released the system hold."""
        self._overruled.add(JobName.parse(job_id).number)

    def check_start(self, world, job):
        """Returns the kinds of condition that it had waited for."""
        self._started |= {job.id, job.script_id}
        waits = world.state.waits
        if job.runone is not None:
            assert job.runone not in waits.winners, f"{job.id} starts after another of its group has run"
        if job.number in self._overruled:
            return []
        conditions = self._conditions[job.id] | self._conditions[job.script_id]
        for kind, target in conditions:
            if kind == "aftercorr":
                kind, target = "afterok", target.replace("[]", f"[{job.index}]")
            assert self._is_met(world, kind, target), f"{job.id} starts in spite of {kind}:{target}"
        return [kind for kind, _ in conditions]

    def _is_met(self, world, kind, target):
        if kind == "after":
            return target in self._started
        name, ended = JobName.parse(target), world.history.get(target)
        array = world.state.jobs.get(f"{name.number}[].head")
        if target in world.state.jobs or (array and name.index in array.array.pending):
            return False
        succeeded = bool(ended and ended.exit_status == 0 and not ended.deleted_by)
        return kind == "afterany" or succeeded == (kind == "afterok")
