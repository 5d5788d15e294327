"""Fetching objects in the cheapest form that a layout needs, and printing them as they arrive."""

from __future__ import annotations

import sys
import time

from pbspy.ifl import protocol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from pbspy.cli.pbs.qstat.full import Listing
    from pbspy.cli.pbs.qstat.job_tables import PlainTable, RequestTable
    from pbspy.ifl import Client, Status
    from pbspy.ifl.dis import Attribute

    # A job id, a queue, empty for all, or the criteria of a selection.
    Jobs = str | list[Attribute]
    # Takes a job's id and its state.
    Filter = Callable[[str, str], bool] | None


def _statuses(client: Client, jobs: Jobs, names: Sequence[str], extension: str) -> Iterator[list[Status]]:
    if isinstance(jobs, str):
        return client.status_jobs(jobs, names, extension)
    return client.select_status(jobs, names, extension)


def _record(status: Status, merge: bool) -> list[str]:
    """With `merge`, each name comes once and an attribute's resources come together, as JSON needs."""
    if not merge:
        return [status.name, *[f"{n}.{r}={v}" if r else f"{n}={v}" for n, r, v, _ in status.attributes]]
    fields: dict[str, list[str]] = {}
    for name, value in status.as_dict().items():
        fields.setdefault(name.partition(".")[0], []).append(f"{name}={value}")
    return [status.name, *[field for group in fields.values() for field in group]]


def _state(record: list[str]) -> str:
    return next((field[-1] for field in record if field.startswith("job_state=")), "")


class FullView:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing

    def show_jobs(self, client: Client, jobs: Jobs, extension: str, keep: Filter) -> None:
        self._listing.prepare(client)
        parts: Iterator[list[list[str]]]
        if client.is_pbspy:
            parts = client.job_rows(jobs, (), extension)
        else:
            merge = self._listing.needs_merging
            parts = ([_record(job, merge) for job in part] for part in _statuses(client, jobs, (), extension))
        for records in parts:
            kept = [record for record in records if keep(record[0], _state(record))] if keep else records
            sys.stdout.write(self._listing.add(kept))

    def show(self, client: Client, objects: list[Status]) -> None:
        self._listing.prepare(client)
        sys.stdout.write(self._listing.add([_record(item, self._listing.needs_merging) for item in objects]))

    def end(self) -> None:
        sys.stdout.write(self._listing.end())


class TableView:
    def __init__(self, table: PlainTable | RequestTable, by_start: bool) -> None:
        self._table = table
        self._by_start = by_start
        self._client: Client | None = None
        self._server: dict[str, str] = {}
        self._heading = ""
        self._unsorted: list[Sequence[str]] = []

    def show_jobs(self, client: Client, jobs: Jobs, extension: str, keep: Filter) -> None:
        if client is not self._client:
            self.end()
            server = client.status(protocol.STATUS_SERVER, "", ("comment", "max_job_sequence_id"))[0]
            self._server = server.as_dict()
            self._client = client
            self._heading = self._table.heading(server.name, self._server)
        state = self._table.columns.index("job_state") + 1
        for rows in self._rows(client, jobs, extension):
            kept = [row for row in rows if keep(row[0], row[state])] if keep else rows
            if self._by_start:
                self._unsorted += kept
            else:
                self._print(kept)

    def _rows(self, client: Client, jobs: Jobs, extension: str) -> Iterator[list[Sequence[str]]]:
        columns = self._table.columns
        if client.is_pbspy:
            for cells in client.job_columns(jobs, columns, extension):
                yield list(zip(*[iter(cells)] * (len(columns) + 1), strict=True))
            return
        attributes = list(dict.fromkeys(column.partition(".")[0] for column in columns))
        # A subjob that has not started is made from the attributes that precede the array's own.
        attributes.sort(key=lambda name: name.startswith("array"))
        for part in _statuses(client, jobs, attributes, extension):
            named = ((job.name, job.as_dict()) for job in part)
            yield [[name, *[values.get(column, "") for column in columns]] for name, values in named]

    def _print(self, rows: list[Sequence[str]]) -> None:
        if rows:
            sys.stdout.write(self._heading + self._table.lines(rows, self._server))
            self._heading = ""

    def end(self) -> None:
        now = time.time()
        self._print(sorted(self._unsorted, key=lambda row: _start_order(row[-2], row[-1], now)))
        self._unsorted = []


def _start_order(started: str, estimate: str, now: float) -> tuple[int, int]:
    """Jobs that have started, then those with an estimate still ahead, then the rest."""
    if started:
        return (0, int(started))
    return (1, int(estimate)) if estimate and int(estimate) >= now else (2, 0)
