"""From the store's rows to the state. `core.stored.damage` says what becomes of those that cannot be read."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec

from pbspy.model.job import Job
from pbspy.model.resources import BUILT_IN
from pbspy.model.values import Resources
from pbspy.server.core.state import KINDS, State, key_of
from pbspy.server.core.stored import damage
from pbspy.server.store.columns import name_column

# Each is by kind and key.
Records = dict[str, dict[str, Any]]
Errors = dict[tuple[str, str], Exception]

log = logging.getLogger(__name__)


def load_state(
    rows: Iterable[tuple[str, str, bytes]], name: str, owner: str, last_finished: int | None = None
) -> State:
    """A store that has a server keeps that server's name, which is in every job's id."""
    records, errors = _decode(rows)
    if not records["server"] and (errors or any(records.values())):
        name = next((key for kind, key in errors if kind == "server"), name)
        records["server"][name] = damage.closed_server(name)
        errors.setdefault(("server", name), damage.MissingRow("every other record needs it"))
    # A record that fails half-way may leave a trace in the indexes, so they are built again without it.
    while True:
        state = State(name, owner)
        state.damage = dict(errors)
        if not (failures := _index(state, records)):
            break
        errors |= failures
        for kind, key in failures:
            del records[kind][key]
    damage.check_numbers(state, last_finished)
    state.last_rank = max((job.rank for job in state.jobs.values()), default=0)
    return state


def _decode(rows: Iterable[tuple[str, str, bytes]]) -> tuple[Records, Errors]:
    decoders = {kind: msgspec.msgpack.Decoder(record_type).decode for record_type, kind in KINDS.items()}
    records: Records = defaultdict(dict)
    errors: Errors = {}
    for kind, key, body in rows:
        if kind not in decoders:
            log.warning(
                "passed over the row %.100r of the store, which is of the unknown kind %.40r", key, kind
            )
            continue
        try:
            record = decoders[kind](body)
            own_key = key_of(record)
            if own_key != key and name_column(own_key) != key:
                raise ValueError(f"it holds the {kind} {own_key}")
            records[kind][own_key] = record
        except Exception as error:
            errors[kind, str(key)] = error
    return records, errors


def _index(state: State, records: Records) -> Errors:
    """Returns the records that the state did not take."""
    failures: Errors = {}
    # In the order of KINDS: a job needs its nodes and resources.
    for kind in KINDS.values():
        if kind == "reservation":
            _provide_for_settings(state)
        for key, record in sorted(records[kind].items(), key=_place_in_line):
            try:
                if kind == "job" and record.run:
                    _provide_for_run(state, record)
                elif kind == "reservation":
                    _provide_resources(state, record.extent.resources)
                state.set(kind, key, record)
            except Exception as error:
                failures[kind, key] = error
    state.catalog = {**BUILT_IN, **state.resources} if state.resources else BUILT_IN
    _provide_queues_and_nodes(state)
    return failures


def _place_in_line(entry: tuple[str, Any]) -> int:
    return getattr(entry[1], "position", 0) or getattr(entry[1], "rank", 0)


def _provide_for_settings(state: State) -> None:
    """Every start and submission goes through the settings, so they must not name an unknown resource."""
    settings = [(f"node {node.name}", node.available, True) for node in state.nodes.values()]
    for rules in state.server, *state.queues.values():
        user = f"{KINDS[type(rules)]} {key_of(rules)}"
        limits = rules.resources_available | rules.resources_default | rules.resources_max
        settings += [(user, rules.default_chunk, True), (user, limits, False)]
    for user, resources, in_chunk in settings:
        for name in [name for name in resources if name not in state.catalog]:
            guessed = damage.closed_resource(name, resources[name], in_chunk=in_chunk)
            damage.stand_in(state, "resource", name, guessed, user)


def _provide_for_run(state: State, job: Job) -> None:
    """A job that runs must go on being counted, whatever else has been lost."""
    assert job.run
    if not job.run.holds_nodes:
        return
    _provide_resources(state, job.resources)
    moms_of_hosts = {seat.host: seat.mom for seat in job.run.seats}
    moms = [*(seat.mom for seat in job.run.seats), *job.run.leaving]
    for shares, mom in zip(job.run.held, moms, strict=False):
        for share in shares:
            _provide_resources(state, share.resources)
            if share.node not in state.nodes:
                node = damage.closed_node(state, share.node, moms_of_hosts.get(share.node, mom))
                damage.stand_in(state, "node", node.name, node, f"job {job.id}")


def _provide_resources(state: State, resources: Resources) -> None:
    """Only for as long as the indexes are built."""
    for name in [name for name in resources if name not in state.catalog]:
        state.catalog = {**state.catalog, name: damage.closed_resource(name, resources[name], in_chunk=False)}


def _provide_queues_and_nodes(state: State) -> None:
    needs = {key: "the server" for kind, key in state.damage if kind == "queue"}
    needs |= {reservation.queue: reservation.id for reservation in state.reservations.values()}
    needs |= dict.fromkeys(state.census, "a job")
    for name in needs.keys() - state.queues.keys():
        queue = damage.closed_queue(state, name, routes=name in state.in_routing)
        damage.stand_in(state, "queue", name, queue, needs[name])
    for name in [key for kind, key in state.damage if kind == "node" and key not in state.nodes]:
        damage.stand_in(state, "node", name, damage.closed_node(state, name, name), "the server")
