"""Site code: the typed hook interface, the `pbs` module, and the processes in which both run."""
