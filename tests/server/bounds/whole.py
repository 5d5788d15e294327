"""The fake-clock site with everything else that handles a value: both stores, planning, status and mail."""

import json
import os
from collections import Counter
from importlib import import_module
from types import SimpleNamespace

from pbspy.cli.pbs import pbs_rstat
from pbspy.cli.pbs.qstat.full import TextListing
from pbspy.cli.pbs.qstat.job_tables import PlainTable, RequestTable
from pbspy.cli.pbs.qstat.json_listing import JsonListing
from pbspy.ifl import Status, protocol
from pbspy.model import orders
from pbspy.model.attributes import SET
from pbspy.model.job_attributes import JOB_ATTRIBUTES
from pbspy.model.site_attributes import SCHEDULER_ATTRIBUTES
from pbspy.mom import planning
from pbspy.mom.config import MomConfig
from pbspy.mom.home import MomHome
from pbspy.server.commits import loading
from pbspy.server.commits.batches import batch_of
from pbspy.server.core.state import Numbers
from pbspy.server.core.stored.bounds import why_out_of_bounds
from pbspy.server.notify import mailer
from pbspy.server.notify.mail import Mail
from pbspy.server.requests.insight.history import row_of
from pbspy.server.requests.payload import as_json
from pbspy.server.requests.web.jobs import summary
from pbspy.server.reservation_news import ReservationNews
from pbspy.server.status import site_view
from pbspy.server.status.job_view import job_view
from pbspy.server.status.reservation_view import reservation_view
from pbspy.server.store import Batch, open_store
from pbspy.web.attributes import typed
from tests.server.reservations import scheduled
from tests.server.sim import ROOT

POLICIES = (
    *("backfill", "fairshare", "fifo", "job_order", "node_limits", "node_sort", "placement_sets"),
    *("preemption", "prime_time", "queue_order", "run_limits", "shrink_to_fit", "soft_walltime"),
)
LONGEST_EXEC_STRING = 128 << 10


class Stores:
    """SQLite and PostgreSQL, given the same commits."""

    def __init__(self, folder, postgres_url):
        self._places = [(folder / "sqlite/priv", None), (folder / "postgres/priv", postgres_url)]
        for place, _ in self._places:
            place.mkdir(parents=True)
        self.next_number = 0
        self._open()

    def _open(self):
        self.each = [open_store(*place) for place in self._places]

    def commit(self, batch):
        for store in self.each:
            store.commit(batch)

    def reopened(self):
        self.close()
        self._open()
        return [sorted(store.load()) for store in self.each]

    def close(self):
        for store in self.each:
            store.close()


class _Post(Mail):
    """Writes each letter as the mailer would get it, and runs nothing."""

    def send(self, letter):
        assert all(map(mailer._is_address, letter.recipients))
        assert len(letter.recipients) <= mailer.MAX_RECIPIENTS
        message = mailer._message(list(letter.recipients), letter)
        assert max(map(len, message.split(b"\n"))) <= 998 * 2
        self._site.seen["letters"] += 1


class WholeSite(scheduled.Site):
    policy_modules = {name: import_module(f"pbspy_plugins.{name}") for name in POLICIES}

    def __init__(self, stores, folder, seen: Counter):
        self.stores, self.seen, self.home = stores, seen, MomHome(folder / "mom")
        self.unstored, self.on_durable = [], []
        super().__init__()
        # The history of earlier sites is still in the stores.
        self.apply(lambda txn: txn.put(Numbers(reserved=stores.next_number)))
        self.state.next_number = stores.next_number

    def commit(self, txn):
        super().commit(txn)
        self.unstored.append(txn)
        for name, order in txn.orders:
            if isinstance(order, orders.Start):
                self._plan(name, order)
        post = _Post(SimpleNamespace(on_durable=[], seen=self.seen))
        for event in txn.events:
            post._write_about(event)
        hooks = SimpleNamespace(wants=lambda event: False)
        for notice in txn.notices:
            ReservationNews(SimpleNamespace(site=self, hooks=hooks, mail=post))._tell(notice)
        for entry in txn.entries:
            assert "\n" not in entry.text and (entry.kind == "U" or ";" not in entry.text)

    def _plan(self, name, order):
        setting = planning.MomContext(name, self.home, {"PBS_CONF_FILE": "/pbs.conf"}, MomConfig(), None)
        plan = planning.make_plan(order, planning.allot(order.job, setting), setting, False)
        json.dumps(plan)
        # The user's own may be too long for exec, which ends the job with that cause. Ours may not.
        own = planning.job_variables(order.job)
        for variable, value in plan["environment"].items():
            assert variable in own or len(os.fsencode(f"{variable}={value}")) < LONGEST_EXEC_STRING
        self.seen["plans"] += 1

    def store(self):
        txns, self.unstored = self.unstored, []
        records = {place: self.state.tables[place[0]].get(place[1]) for txn in txns for place in txn.before}
        batch, misfits = batch_of(records, txns, with_history=True)
        assert not misfits
        self.stores.commit(batch)
        for store in self.stores.each if batch.history else []:
            kept = {key: row.body for key, row in batch.history.items() if key not in batch.erased}
            assert store.finished(list(kept)) == kept

    def restart_on_both_stores(self):
        self.store()
        from_sqlite, from_postgres = self.stores.reopened()
        assert from_sqlite == from_postgres
        loaded = loading.load_state(from_sqlite, "head", "root")
        assert not loaded.damage
        assert loaded.tables == self.state.tables
        self.restart_server()
        self.require_health()

    def leave_the_stores(self):
        self.store()
        self.stores.commit(Batch(records=dict.fromkeys(self.rows)))
        self.stores.next_number = self.state.next_number

    def require_health(self):
        for fault in self.faults:
            raise fault.error
        assert not self.state.quarantined
        assert not self.core.problems
        for record in (*self.state.jobs.values(), *self.state.reservations.values()):
            assert why_out_of_bounds(record, self.state.catalog) is None

    def list_jobs(self, jobs):
        for job in jobs:
            view = job_view(self.state, ROOT, ())
            shown = view.show(job)
            protocol.status_object(protocol.OBJECT_JOB, job.id, shown)
            fields = view.row(job.id, job).split("\0")
            assert len(fields) == len(shown) + 1
            TextListing("Job Id", wrap=True).add([fields])
            JsonListing("Jobs", []).add([fields])
            for table in PlainTable("p"), RequestTable("Tns"):
                wanted = [(*column.partition(".")[::2], "", SET) for column in table.columns]
                cells = [column[0] for column in job_view(self.state, ROOT, wanted).columns([job])]
                table.lines([[job.id, *cells]], {})
            json.dumps(typed(Status(0, job.id, shown), JOB_ATTRIBUTES, self.state.catalog), allow_nan=False)
            json.dumps(row_of(job), allow_nan=False)
            as_json(summary(self.state, job))

    def list_the_rest(self):
        state = self.state
        for reservation in state.reservations.values():
            status = Status(0, reservation.id, reservation_view(state, ROOT).show(reservation))
            pbs_rstat.short(status, self.now)
            pbs_rstat.full(status)
        for view, records in (
            (site_view.server_view(state, ROOT, (), {}, in_cycle=False), [state.server]),
            (site_view.queue_view(state, ROOT, ()), state.queues.values()),
            (site_view.node_view(state, ROOT, ()), state.nodes.values()),
            (SCHEDULER_ATTRIBUTES.view(ROOT.role), [state.scheduler]),
        ):
            for record in records:
                protocol.status_object(0, record.name, view.show(record))
