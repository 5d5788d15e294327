"""What a job needs of a MOM, which one of an earlier release may lack."""

from pbspy.model.orders import Hello
from pbspy.model.record import replace
from pbspy.model.software import Software
from pbspy.server.core import moms
from pbspy.server.core.txn import Txn


def on_hello(txn: Txn, hello: Hello, software: Software) -> moms.Reunion | None:
    reunion = moms.on_hello(txn, hello)
    txn.put(replace(txn.state.moms[hello.name], software=software))
    return reunion
