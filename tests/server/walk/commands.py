"""What users and admins type: mostly sense, sometimes nonsense, and not always about their own things."""

from pbspy.ifl import errors
from pbspy.ifl.errors import PbsError
from pbspy.model.attributes import ADD, REMOVE, SET, UNSET, Role
from pbspy.model.grammar import parse_placement
from pbspy.server.core.access import require
from pbspy.server.core.jobs import alter, delete, route
from pbspy.server.core.lookup import find_job
from pbspy.server.core.reservations import confirm, periods
from pbspy.server.core.runs import progress, release, start, suspend
from pbspy.server.core.site import definitions, manage, nodes
from pbspy.server.core.stored import recovery
from tests.server.sim import ROOT, changes

USERS = ("alice", "bob")
NONSENSE = ("", "0", "-1", "x", "1.5", "a,b", "9" * 18, "99:99:99:99:99", '"', "é", "1:ncpus=0", "+")
NODES = ("n1", "n2", "n3", "n3[1]", "extra")
QUEUES = (*["workq"] * 5, "express", "express", "express", "small", "door", "door", "spare")
TIMES = ("100", "200", "400", "700", "1500")
TRUTH = ("true", "false")
COUNTS = ("0", "1", "2", "3")
LIMITS = ("[u:PBS_GENERIC=1]", "[u:alice=2]", "[o:PBS_ALL=3]", "[g:PBS_GENERIC=4]", "[p:PBS_GENERIC=6]")

# The values that each setting is given.
JOB = {
    "Resource_List.walltime": TIMES,
    "Resource_List.soft_walltime": ("50", "150"),
    "Resource_List.min_walltime": ("100", "300"),
    "Resource_List.max_walltime": ("300", "900"),
    "Resource_List.cput": ("60",),
    "Resource_List.ncpus": ("1", "3"),
    "Resource_List.nodes": ("2", "1:ppn=2"),
    "Resource_List.seats": ("1", "2"),
    "Resource_List.place": ("scatter", "pack", "excl", "vscatter:exclhost", "group=rack", "shared"),
    "Resource_List.preempt_targets": ("queue=workq", "None"),
    "Rerunable": ("n", "n", "y"),
    "Hold_Types": ("u", "n", "o", "s"),
    "Priority": ("-5", "100"),
    "project": ("p1", "p2"),
    "group_list": ("lab", "staff"),
    "Job_Name": ("a", "b c;d"),
    "max_run_subjobs": ("1", "2"),
    "run_count": ("0", "20"),
    "release_nodes_on_stageout": TRUTH,
}
RULES = {
    "max_run": LIMITS,
    "max_run_soft": LIMITS,
    "max_run_res.ncpus": LIMITS,
    "max_run_res.seats": LIMITS,
    "max_queued": LIMITS,
    "max_queued_res.ncpus": ("[u:PBS_GENERIC=12]",),
    "queued_jobs_threshold": LIMITS,
    "max_user_run": COUNTS,
    "resources_available.ncpus": ("4", "8"),
    "resources_available.seats": COUNTS,
    "resources_default.walltime": TIMES,
    "resources_default.seats": ("1",),
    "resources_max.walltime": TIMES,
    "resources_max.ncpus": ("2", "6"),
    "default_chunk.mem": ("1gb",),
    "default_chunk.disk": ("1gb",),
    "max_array_size": ("3",),
    "backfill_depth": COUNTS,
    "node_group_key": ("rack",),
}
SERVER = RULES | {
    "scheduling": TRUTH,
    "default_queue": QUEUES,
    "eligible_time_enable": TRUTH,
    "query_other_jobs": TRUTH,
    "node_fail_requeue": ("0", "-1", "50"),
    "node_group_enable": TRUTH,
    "job_sort_formula": ("ncpus + eligible_time", "seats", "1 / job_priority"),
    "restrict_res_to_release_on_suspend": ("ncpus", "mem,seats"),
    "resv_enable": TRUTH,
    "acl_resv_user_enable": TRUTH,
    "acl_resv_users": USERS,
    "resv_max_duration": TIMES,
    "resv_max_resources.ncpus": ("4",),
    "resv_post_processing_time": TIMES,
}
SCHEDULER = {
    "preempt_order": ("S", "R", "D", "SR", "R 50 S"),
    "preempt_prio": (
        "express_queue, normal_jobs, server_softlimits",
        "express_queue, normal_jobs, fairshare",
    ),
    "sched_preempt_enforce_resumption": TRUTH,
    "do_not_span_psets": TRUTH,
}
QUEUE = RULES | {
    "enabled": TRUTH,
    "started": TRUTH,
    "queue_type": ("execution", "route"),
    "Priority": ("10", "200"),
    "max_queuable": COUNTS,
    "from_route_only": TRUTH,
    "acl_user_enable": TRUTH,
    "acl_users": USERS,
    "resources_min.ncpus": ("2",),
    "route_destinations": ("small,workq", "door", "spare,express", "nowhere"),
    "route_held_jobs": TRUTH,
    "route_lifetime": TIMES,
}
NODE = {
    "resources_available.ncpus": ("0", "2", "4", "8"),
    "resources_available.mem": ("1gb", "4gb"),
    "resources_available.disk": ("2gb",),
    "resources_available.rack": ("a", "b"),
    "resources_available.host": ("n1", "n3"),
    "sharing": ("default_shared", "default_excl", "force_exclhost", "ignore_excl"),
    "queue": QUEUES,
    "resv_enable": TRUTH,
    "max_running": COUNTS,
    "no_multinode_jobs": TRUTH,
    "Priority": ("1", "9"),
}
RESOURCES = {"seats": ("long", "q"), "disk": ("size", "hn"), "rack": ("string", "h")}
TERMS = {
    "Authorized_Users": ("bob", "alice,bob", "-alice", "*"),
    "Authorized_Groups": ("lab", "others"),
    "delete_idle_time": ("0", "100"),
    "Reserve_Name": ("mine",),
}


class Commands:
    """Each method with a command's name makes one request, and raises PbsError if it is refused."""

    def __init__(self, world, rng, auditor):
        self.world, self.rng, self.auditor = world, rng, auditor
        self.tangled = rng.choice([0.1, 0.2, 0.6])  # how many of a job's settings are dependencies
        self.typed = []  # the arguments of the last command, for a failure's report
        self.may_overbook = False  # whether the last command was one by which a manager may

    def pick(self, choices):
        choices = list(choices)
        chosen = choices[int(self.rng.random() * len(choices))]
        self.typed.append(chosen)
        return chosen

    def chance(self, probability):
        return self.rng.random() < probability

    def value(self, choices):
        return self.pick(NONSENSE if self.chance(0.03) else choices)

    def setting(self, table):
        name = self.pick(table)
        return f"{name}={self.value(table[name])}"

    def directive(self, table):
        """Unsetting is as common as setting, or the cluster would soon run nothing."""
        [(name, resource, text, _)] = changes(self.setting(table))
        op = self.pick([SET] * 10 + [UNSET] * 8 + [ADD, REMOVE]) if text else UNSET
        return [(name, resource, text, op)]

    def somebody(self, owner=None):
        others = [*USERS, "olga", "root", "root"]
        return self.world.caller(self.pick([owner] if owner and self.chance(0.7) else others))

    def admin(self):
        return self.somebody("root")

    def job(self, states=""):
        """An id, and somebody to act on it."""
        jobs = list(self.world.state.jobs.values())
        if self.chance(0.85):
            jobs = [job for job in jobs if job.state in states] or jobs
        if not jobs or self.chance(0.04):
            gone = list(self.world.history)[-3:]
            return self.pick([*gone, "99999.head", "x", "1[", ""]), self.somebody()
        job = self.rng.choice(jobs)
        insides = ["", "", "", "1", "2", "3", "1-2", "2-9:2", "7"] if job.array else [""]
        return self.pick(job.id.replace("[]", f"[{inside}]") for inside in insides), self.somebody(job.owner)

    def reservation(self):
        reservations = self.world.state.reservations
        if not reservations or self.chance(0.03):
            return self.pick(["R99999", "", "workq"]), self.somebody()
        name = self.pick(reservations)
        return name, self.somebody(reservations[name].owner)

    def queue(self):
        reserved = [each.queue for each in self.world.state.reservations.values()]
        return self.pick(reserved if reserved and self.chance(0.4) else QUEUES)

    def select(self):
        extras = ["", "", "", "", ":mem=2gb", ":ngpus=1", ":disk=1gb", ":vnode=n1", ":host=n3", ":rack=a"]
        kinds = [
            f"{self.rng.choice([1, 1, 1, 2, 3])}:ncpus={self.rng.choice([1, 1, 2, 2, 3, 4, 6])}"
            + self.rng.choice(extras)
            for _ in range(self.rng.choice([1, 1, 1, 1, 2]))
        ]
        return self.value(["+".join(kinds)])

    def depend(self):
        kinds = ("after", "afterok", "afternotok", "afterany", "aftercorr", "aftercorr", "runone", "runone")
        kinds += (self.rng.choice(["before", "beforeok", "beforenotok", "beforeany"]),)
        if self.chance(0.08):
            return "depend=on:1"
        arrays = [job.id for job in self.world.state.jobs.values() if job.array]
        return "depend=" + ",".join(
            f"{kind}:{self.pick(arrays) if kind == 'aftercorr' and arrays else self.job()[0]}"
            for kind in [self.pick(kinds) for _ in range(self.pick([1, 1, 1, 2, 3]))]
        )

    def job_setting(self):
        if self.chance(self.tangled):
            return self.depend()
        if self.chance(0.12):
            return f"Execution_Time={self.world.now + int(self.pick(TIMES))}"
        return self.setting(JOB)

    def where(self, count):
        shares = [*[""] * 6, ":ncpus=1", ":ncpus=4", ":mem=1gb", ":ncpus=1+n3[1]:ncpus=1"]
        text = "+".join(f"({self.pick(NODES)}{self.pick(shares)})" for _ in range(min(count, 6)))
        return parse_placement(self.value([text]), self.world.state.catalog)

    def qsub(self):
        queue, settings = self.queue(), []
        if self.chance(0.3 if queue[0] in "RSM" else 0.85):
            settings.append(f"Resource_List.select={self.select()}")
            if self.chance(0.4):
                settings.append("Resource_List.place=scatter")
        if self.chance(0.85):
            settings.append(f"Resource_List.walltime={self.value(TIMES)}")
        # Each is given once, as the last of two would win.
        extras = [self.job_setting() for _ in range(self.rng.choice([0, 1, 1, 2]))]
        settings += {each.partition("=")[0]: each for each in extras}.values()
        if self.chance(0.9 if "aftercorr" in "".join(settings) else 0.25):
            settings.append(f"array_indices_submitted={self.value(['1-3', '1-3', '1-2', '0-4', '1-9:4'])}")
        owners = {each.queue: each.owner for each in self.world.state.reservations.values()}
        caller = self.somebody(owners.get(queue) or self.pick(USERS))
        job_id = self.world.submit(*settings, by=caller, queue=queue)
        self.auditor.promises.note(self.world.state, job_id, settings)

    def qalter(self):
        job_id, caller = self.job(self.rng.choice(["QHWB", "QHWB", "RS"]))
        walltime = f"Resource_List.walltime={self.value(TIMES)}"
        setting = self.pick([*[self.job_setting()] * 2, f"Resource_List.select={self.select()}", walltime])
        if find_job(self.world.state, job_id).run and self.chance(0.6):
            setting, caller = walltime, self.admin()
        given = changes(setting)
        asked = alter.dependencies_in(self.world.state, find_job(self.world.state, job_id), given)
        self.world.apply(alter.alter, caller, job_id, given, (), self.world.targets(asked))
        self.auditor.promises.note(self.world.state, job_id, [setting])

    def qmove(self):
        job_id, caller = self.job("QHW")
        self.world.apply(route.move, caller, job_id, self.queue())

    def qorder(self):
        job_id, caller = self.job("QHW")
        self.world.apply(route.swap, ROOT if self.chance(0.5) else caller, job_id, self.job("QHW")[0])

    def qhold(self):
        job_id, caller = self.job()
        self.world.apply(alter.hold, caller, job_id, self.value(["u", "u", "o", "s"]))

    def qrls(self):
        job_id, caller = self.job("H")
        letters = self.value(["u", "u", "u", "uo", "sou"])
        self.world.apply(recovery.release_holds, caller, job_id, letters)
        if "s" in letters:
            self.auditor.promises.overrule(job_id)

    def qdel(self):
        job_id, caller = self.job()
        force, forget = self.pick([False, False, True]), self.chance(0.1)
        self.world.apply(delete.delete, caller, job_id, force=force, forget=forget)

    def qrerun(self):
        force = self.pick([False, False, True])
        stopped = self.world.apply(progress.rerun, self.admin(), self.job("RSB")[0], force=force)
        if force:
            self.auditor.rerunnable |= {job.number for job in stopped}

    def qterm(self):
        """The server is back at once, whether or not its jobs have stopped."""
        world, caller = self.world, self.admin()
        require(caller, Role.OPERATOR)
        world.state.closing = True
        world.apply(progress.stop_all, caller, sparing=self.pick([False, True]))
        if self.chance(0.8):
            world.settle()
        world.crash_server()

    def pbs_preempt_jobs(self):
        job = find_job(self.world.state, self.job("R")[0])
        if self.world.apply(suspend.preempt_in_order, ROOT, job) == "000":
            raise PbsError(errors.BAD_STATE)

    def qrun(self):
        world = self.world
        job_id = self.job("QB")[0]
        job = start.startable(world.state, job_id.replace("[]", "[1]") if self.chance(0.9) else job_id)
        if self.chance(0.3):
            world.ask("run", job_id=job.id)
            return
        placement = start.as_asked(world.state, job, self.where(sum(chunk.count for chunk in job.chunks)))
        world.apply(start.start, job.id, None, placement)

    def qsig(self):
        words = ["suspend"] * 3 + ["admin-suspend", "USR1"]
        if self.chance(0.1) or any(job.state == "S" for job in self.world.state.jobs.values()):
            words += ["resume"] * 5 + ["admin-resume"] * 3
        word = self.value(words)
        job_id, caller = self.job("SB" if "resume" in word else "RB")
        self.world.signal(job_id, word, by=caller if self.chance(0.2) else ROOT)

    def qmsg(self):
        job_id, caller = self.job("R")
        self.world.apply(suspend.send_message, caller, job_id, self.pick([0, 1, 3, 9]), "hello")

    def pbs_release_nodes(self):
        job_id, caller = self.job("R")
        spread = [job.id for job in self.world.state.jobs.values() if job.run and len(job.run.phases) > 1]
        if spread and self.chance(0.7):
            job_id = self.pick(spread)
        names, keep = self.pick([([], ""), ([self.pick(NODES)], ""), ([], self.value(["1:ncpus=1", "2"]))])
        self.world.apply(release.release, caller, job_id, names, keep)

    def qmgr_server(self):
        self.may_overbook = True
        self.world.apply(manage.set_server, self.admin(), self.directive(SERVER))

    def qmgr_sched(self):
        self.world.apply(manage.set_scheduler, self.admin(), self.directive(SCHEDULER))

    def qmgr_queue(self):
        world, name = self.world, self.queue()
        if name not in world.state.queues:
            opened = changes("queue_type=execution", "enabled=true", "started=true")
            world.apply(manage.create_queue, self.admin(), name, opened[: self.pick([0, 3, 3, 3])])
        elif self.chance(0.1):
            world.apply(manage.delete_queue, self.admin(), name)
        else:
            world.apply(manage.set_queue, self.admin(), name, self.directive(QUEUE))

    def qmgr_node(self):
        world, name = self.world, self.pick(NODES)
        self.may_overbook = True
        if name not in world.state.nodes:
            mom = name.partition("[")[0] if name != "extra" else self.pick(world.moms)
            world.apply(
                nodes.create_node, self.admin(), name, changes(f"Mom={mom}", "resources_available.ncpus=4")
            )
        elif self.chance(0.15):
            world.apply(nodes.delete_nodes, self.admin(), name)
            world.drop_strangers()
        elif self.chance(0.05):
            world.set_node(name, f"queue={self.queue()}")
        else:
            world.apply(nodes.set_nodes, self.admin(), name, self.directive(NODE))

    def qmgr_resource(self):
        world, name = self.world, self.pick(RESOURCES)
        self.may_overbook = True
        kind, flags = RESOURCES[name]
        if name not in world.state.catalog:
            world.apply(
                definitions.create_resource, self.admin(), name, changes(f"type={kind}", f"flag={flags}")
            )
        elif self.chance(0.5):
            world.apply(definitions.delete_resource, self.admin(), name)
        else:
            setting = self.setting(
                {"type": (kind, "float", "boolean"), "flag": (flags, "hf", "hnq", "i", "r")}
            )
            world.apply(definitions.set_resource, self.admin(), name, changes(setting))

    def pbsnodes(self):
        state = self.value(["offline", "free", "free", "free"])
        self.world.apply(nodes.set_nodes, self.admin(), self.pick(NODES), changes(f"state={state}"))

    def pbs_rsub(self):
        kind, terms = (
            self.pick(["advance"] * 4 + ["standing"] * 3 + ["qmove", "reserve_job"] * 2 + ["hosts"]),
            {},
        )
        caller, hosts = self.somebody(self.pick(USERS)), ()
        if kind in ("qmove", "reserve_job"):
            terms[kind], caller = self.job("R" if kind == "reserve_job" else "QHW")
        else:
            terms = {
                "start": self.pick([-100, 0, 0, 0, 100, 300, 300, 900, 900]),
                "duration": self.value(TIMES),
            }
            if kind == "hosts":
                hosts, self.may_overbook = [self.pick(self.world.moms)], True
            else:
                terms |= {"select": self.select(), "place": self.value(["free", "free", "scatter", "excl"])}
            if kind == "standing" or self.chance(0.1):
                interval, count = self.pick([terms["duration"], "1500", "400"]), self.value(["2", "3", "6"])
                terms |= {"rule": f"FREQ=SECONDLY;INTERVAL={interval};COUNT={count}", "zone": "UTC"}
        if self.chance(0.5):
            extras = {"interactive": ("-5",), "Resource_List.seats": COUNTS}
            terms |= [self.setting(TERMS | extras).split("=", 1)]
        self.world.reserve(by=caller, decide=False, hosts=hosts, **terms)

    def pbs_ralter(self):
        name, caller = self.reservation()
        if self.chance(0.15):
            self.world.apply(periods.skip, caller, name)
            return
        known = self.world.state.reservations.get(name)
        choices = {
            "start": self.pick([0, 100, 500]),
            "end": int(self.pick(TIMES)),
            "duration": self.value(TIMES),
            "select": "1" + str(known.extent.chunks[0])[1:] if known and self.chance(0.9) else self.select(),
        }
        choices |= [self.setting(TERMS).split("=", 1)]
        asked = {key: choices[key] for key in (self.pick(choices), self.pick(choices))}
        force = self.pick([False] * 7 + [True])
        self.may_overbook = force or name.startswith("M")
        self.world.ralter(name, by=caller, decide=False, force=force, **asked)

    def pbs_rdel(self):
        name, caller = self.reservation()
        self.world.rdel(name, by=caller)

    def confirm_by_hand(self):
        name, _ = self.reservation()
        known = self.world.state.reservations.get(name)
        count = sum(chunk.count for chunk in known.extent.chunks) if known else 1
        where = self.where(count) if self.chance(0.8) else None
        self.world.apply(confirm.by_hand, self.admin(), name, where, self.pick([0, self.world.now + 100]))
