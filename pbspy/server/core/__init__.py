"""What may happen. A rule is a plain function of a `Txn`: no I/O, no clock, no `await`."""
