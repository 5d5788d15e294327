"""One seeded history of commands, decisions and faults, with the invariants checked after each step."""

import random
from collections import deque
from contextlib import suppress
from unittest import mock

from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import UNSET
from pbspy.model.decisions import Estimate, Explain
from pbspy.model.run import Exit, Phase, Usage
from pbspy.server.core import txn
from pbspy.server.core.indexes.placements import by_node
from pbspy.server.core.jobs import alter, delete
from pbspy.server.core.jobs.dependencies import conditions
from pbspy.server.core.site import manage, nodes
from tests.server.sim import ROOT
from tests.server.walk import commands
from tests.server.walk.commands import Commands
from tests.server.walk.invariants import Auditor, check_at_rest
from tests.server.walk.world import World

FINAL_CPUS = 8  # of each node, as a walk winds up
STEPS = 500
MAX_JOBS, MAX_RESERVATIONS = 16, 5
# How often each step is taken.
COMMANDS = {"qsub": 15, "qalter": 5, "qmove": 2, "qorder": 1, "qhold": 1, "qrls": 2, "qdel": 2, "qrerun": 1}
COMMANDS |= {"qrun": 2, "qsig": 5, "qmsg": 0.5, "pbs_release_nodes": 2, "pbsnodes": 1}
COMMANDS |= {"qterm": 0.2, "pbs_preempt_jobs": 0.5}
COMMANDS |= {"qmgr_server": 1.5, "qmgr_sched": 0.5, "qmgr_queue": 1.5, "qmgr_node": 1, "qmgr_resource": 0.5}
COMMANDS |= {"pbs_rsub": 3, "pbs_ralter": 3, "pbs_rdel": 0.7, "confirm_by_hand": 1}
EVENTS = {"schedule": 10, "decide": 3, "talk": 12, "finish": 5, "sample": 1, "wait": 4, "rest": 2, "go_on": 2}
EVENTS |= {"reconnect": 4, "break_node": 0.6, "crash_server": 0.3, "crash_scheduler": 0.3}
EVENTS |= {"open_up": 0.5}
# A walk dwells on one of these, for things that go wrong only where several steps meet.
THEMES = (
    (),
    ("qsub", "qalter", "qdel", "qrerun", "qrls", "schedule", "talk", "finish", "go_on", "open_up"),
    ("pbs_rsub", "pbs_ralter", "qsub", "qrun", "qsig", "qalter", "schedule", "talk", "open_up"),
)


class Walk:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.auditor = Auditor()
        self.world = World(rng, self.auditor.after_commit)
        self.commands = Commands(self.world, rng, self.auditor)
        self.recent = deque(maxlen=40)
        # Each walk leans another way, so that rare steps sometimes come thick and fast.
        theme = rng.choice(THEMES)
        self._weights = {
            name: weight * (3 if name in theme else rng.choice([0.2, 1, 1, 1, 3]))
            for name, weight in (COMMANDS | EVENTS).items()
        }

    def run(self, steps=STEPS):
        # Small portions and pages make a few jobs into a long task, and two conditions into a long list.
        with (
            mock.patch.object(txn, "PORTION", self.rng.choice([1, 3, txn.PORTION])),
            mock.patch.object(conditions, "PAGE", self.rng.choice([1, 2, conditions.PAGE])),
        ):
            for name in self.rng.choices(list(self._weights), list(self._weights.values()), k=steps):
                self.step(name)
            self.wind_up()

    def step(self, name):
        state, typist = self.world.state, self.commands
        if name == "qsub" and len(state.jobs) > MAX_JOBS:
            name = "qdel"
        if name == "pbs_rsub" and len(state.reservations) > MAX_RESERVATIONS:
            name = "pbs_rdel"
        if self.rng.random() < 0.9:
            name = self._with_a_subject(name)
        typist.typed, typist.may_overbook = [], False
        self.recent.append(line := [self.world.now, name, typist.typed])
        if name in EVENTS:
            getattr(self, name)()
        else:
            try:
                getattr(typist, name)()
                self.auditor.seen[f"{name} accepted"] += 1
            except PbsError as error:
                self.auditor.seen[f"{name} refused"] += 1
                line.append(f"refused: {error.text} {error.hint}")
        self.auditor.after_step(self.world, typist.may_overbook)

    def _with_a_subject(self, name):
        """In place of a command that has nothing to act on, a step that may give it something."""
        state = self.world.state
        states = {job.state for job in state.jobs.values()}
        if name in ("pbs_ralter", "pbs_rdel", "confirm_by_hand") and not state.reservations:
            return "pbs_rsub"
        if name in ("qsig", "qrerun", "qmsg", "pbs_release_nodes", "pbs_preempt_jobs") and states.isdisjoint(
            "RS"
        ):
            return self.rng.choice(["qsub", "schedule"])
        return "qsub" if name.startswith("q") and not name.startswith("qmgr") and not states else name

    def schedule(self):
        self.world.cycle()
        self.commands.typed += [
            each for each in self.world.in_flight if not isinstance(each, Explain | Estimate)
        ]
        self.auditor.seen.update(f"{type(each).__name__} decided" for each in self.world.in_flight)
        if self.rng.random() < 0.6:
            self.decide(len(self.world.in_flight))

    def decide(self, count=1):
        for _ in range(min(count, len(self.world.in_flight))):
            self.world.take(self.world.in_flight.popleft())

    def talk(self):
        """Some messages between the server and the MOMs arrive."""
        moms = list(self.world.moms.values())
        for _ in range(self.rng.choice([1, 3, 30])):
            for mom in self.rng.sample(moms, 2):
                mom.step()

    def finish(self):
        if running := [job for job in self.world.state.jobs.values() if job.run]:
            job, pick = self.rng.choice(running), self.commands.pick
            mom = pick([job.run.first_mom] * 5 + list(job.run.phases))
            statuses = [0] * 8 + [1, 1, Exit.RETRY, Exit.FAILED_TO_START, Exit.HOOK_RERUN, Exit.HOOK_DELETE]
            status, stagein_failed = pick(statuses), pick([False] * 30 + [True])
            if status in (Exit.RETRY, Exit.HOOK_RERUN) or stagein_failed:
                # The node says that the script never began, so it may start again.
                self.auditor.rerunnable.add(job.number)
            self.world.end(job, status, mom, stagein_failed=stagein_failed)
            self.commands.typed.append(job.id)

    def sample(self):
        for mom in self.world.moms.values():
            for run in mom.runs:
                seconds = self.world.time_run[run]
                mom.report(run, Phase.RUNNING, usage=Usage(walltime=seconds, cput=seconds // 2))

    def wait(self):
        self.world.pass_time(self.commands.pick([1, 10, 50, 100, 100, 400]))

    def go_on(self):
        self.world.run_timed_rules()

    def rest(self):
        self.world.come_to_rest()
        check_at_rest(self.world)

    def reconnect(self):
        for mom in self.world.moms.values():
            if self.rng.random() < 0.3:
                mom.broken = {}
            if not mom.connected and mom.name in self.world.state.nodes_of_mom and self.rng.random() < 0.8:
                self.commands.typed.append(mom.name)
                mom.connect()

    def break_node(self):
        mom = self.world.moms[self.commands.pick(self.world.moms)]
        fault = self.commands.pick(["link", "link", "reboot", "disk", "starts"])
        if fault == "link":
            mom.disconnect()
        elif fault == "starts":
            mom.broken = {self.commands.pick(["", *commands.USERS]): "no such folder"}
        else:
            mom.reboot(keep_spool=fault == "reboot")

    def open_up(self):
        """Or a cluster that has been closed would stay so for most of its walk."""
        world = self.world
        world.set_server("scheduling=true")
        with suppress(PbsError):
            world.set_queue(self.commands.pick(world.state.queues), "enabled=true", "started=true")
        for node in [node for node in world.state.nodes.values() if node.offline]:
            world.set_node(node.name, "state=free")

    def crash_server(self):
        self.world.crash_server()
        if self.rng.random() < 0.3:
            self.world.pass_time(self.commands.pick([100, 2000]))
        self.reconnect()

    def crash_scheduler(self):
        self.world.restart_scheduler()

    def wind_up(self):
        """Once the admins have taken every obstacle away, whatever can run does, and everything ends."""
        world = self.world
        self.recent.append([world.now, "wind_up"])
        self._clear_obstacles()
        for _ in range(200):
            self.rest()
            self.auditor.after_step(world, may_overbook=True)
            if not (world.state.jobs or world.state.reservations):
                break
            self._move_things_on()
        assert not world.state.jobs and not world.state.reservations, (
            world.state.jobs,
            world.state.reservations,
        )
        assert not world.state.waits.ended and not world.state.fanouts, world.state.waits.ended
        assert not any(mom.runs for mom in world.moms.values() if mom.connected)
        queued = {subject for subject, kinds in self.auditor.kinds.items() if "Q" in kinds}
        assert queued <= self.auditor.finished

    def _clear_obstacles(self):
        world, state = self.world, self.world.state

        def unset(rule, names, *subject):
            for name, _, resource in (name.partition(".") for name in names):
                with suppress(PbsError):  # the resource may have been deleted
                    world.apply(rule, ROOT, *subject, [(name, resource, "", UNSET)])

        unset(manage.set_server, [*commands.RULES, "job_sort_formula", "restrict_res_to_release_on_suspend"])
        world.set_server("scheduling=true")
        for queue in [queue for queue in state.queues.values() if not queue.reservation]:
            unset(manage.set_queue, [*commands.RULES, "max_queuable"], queue.name)
            if not queue.kind:
                unset(manage.set_queue, ["route_destinations"], queue.name)
                world.set_queue(queue.name, "queue_type=execution")
            if queue.route_destinations or not queue.routes:
                world.set_queue(queue.name, "enabled=true", "started=true")
        for name in list(state.nodes):
            unset(nodes.set_nodes, ["max_running", "no_multinode_jobs"], name)
            world.set_node(
                name, "state=free", f"resources_available.ncpus={FINAL_CPUS}", "resources_available.mem=8gb"
            )
            if "disk" in state.catalog:
                with suppress(PbsError):  # it may have another type by now
                    world.set_node(name, "resources_available.disk=8gb")
        for mom in world.moms.values():
            mom.broken = {}
            if not mom.connected and mom.name in state.nodes_of_mom:
                mom.connect()

    def _move_things_on(self):
        world, state = self.world, self.world.state
        for job_id in list(state.jobs):
            job = state.jobs.get(job_id)  # what was done to another job may have changed it
            if job is None:
                continue
            if job.holds:
                world.apply(alter.hold, ROOT, job.id, job.holds, release=True)
                self.auditor.promises.overrule(job.id)
            if job.state == "S" and job.run.suspended_by != "scheduler" and not job.run.stopping:
                world.signal(job.id, "admin-resume" if job.run.suspended_by == "admin" else "resume")
            elif job.state == "R":
                world.end(job, 0)
            elif self._can_never_run(job):
                world.apply(delete.delete, ROOT, job.id)
        world.settle()
        for each in list(state.reservations.values()):
            if each.schedule.first.end > world.now + 20_000 and each.id in state.reservations:
                world.rdel(each.id, by=ROOT)
        if not any(job.state in "RE" for job in state.jobs.values()):
            world.pass_time(700)

    def _can_never_run(self, job):
        """By what its owner is told, or because a manager has made its node smaller than its share."""
        if job.state == "S":
            shares = by_node(job.run.placement)
            return any(share.get("ncpus", 0) > FINAL_CPUS for share in shares.values())
        comment = self.world.shown(job.id).get("comment", "")
        backlog = self.world.core.mirror.known_jobs.backlog
        if job.state == "B" and job.id in backlog.jobs:
            # The comment of an array that has begun says only that.
            verdict = backlog.jobs[job.id][1].verdict
            return bool(verdict and verdict.never)
        unroutable = job.in_routing_queue and not self.world.state.queues[job.queue].started
        return comment.startswith("Can Never Run") or unroutable or any(d.kind == "on" for d in job.depend)
