"""From transactions to the rows of one commit. Records never change, so this can run beside the rules."""

import msgspec

from pbspy.link.daemon import day_and_stamp
from pbspy.link.encoding import UNENCODABLE, encode_nearest
from pbspy.model.record import Record
from pbspy.server.core.stored.damage import Misfit
from pbspy.server.core.stored.earlier_format import Records
from pbspy.server.core.txn import Txn
from pbspy.server.store import NO_INDEX, Batch, Finished

_encode = msgspec.msgpack.Encoder().encode


def batch_of(records: Records, txns: list[Txn], *, with_history: bool) -> tuple[Batch, list[Misfit]]:
    batch = Batch()
    misfits = list[Misfit]()

    def body_of(kind: str, key: str, record: Record) -> bytes:
        try:
            return _encode(record)
        except UNENCODABLE as error:
            misfits.append(Misfit(kind, key, record, encode_nearest(record), error))
            return misfits[-1].body

    for place, record in records.items():
        batch.records[place] = None if record is None else body_of(*place, record)
    for txn in txns:
        batch.scripts.update(txn.scripts)
        batch.erased += txn.erased
        for job in txn.finished:
            if with_history and not job.unrecorded:
                body = body_of("job", job.id, job)
                batch.history[job.key] = Finished(
                    job.owner, job.project, job.queue, txn.now, job.exit_status, body
                )
            elif job.index is None:
                batch.erased.append((job.number, NO_INDEX))
        day, stamp = day_and_stamp(txn.now)
        batch.accounting += [(day, f"{stamp};{';'.join(entry)}") for entry in txn.entries]
    return batch, misfits
