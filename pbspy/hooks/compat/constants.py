"""The numbers of the `pbs` module, as OpenPBS has them."""


def _table(text: str) -> dict[str, int]:
    """Words count up from 0, or from the last `=number`."""
    table = {}
    number = 0
    for word in text.split():
        name, _, given = word.partition("=")
        table[name] = number = int(given) if given else number
        number += 1
    return table


def _bits(text: str) -> dict[str, int]:
    return {name: 1 << bit for name, bit in _table(text).items()}


def _prefixed(prefix: str, table: dict[str, int]) -> dict[str, int]:
    return {prefix + name: number for name, number in table.items()}


# The last two are pbspy's own.
EVENT_TYPES = _bits("""
    QUEUEJOB MODIFYJOB RESVSUB MOVEJOB RUNJOB PROVISION EXECJOB_BEGIN EXECJOB_PROLOGUE EXECJOB_EPILOGUE
    EXECJOB_END EXECJOB_PRETERM EXECJOB_LAUNCH EXECHOST_PERIODIC EXECHOST_STARTUP EXECJOB_ATTACH PERIODIC
    RESV_END EXECJOB_RESIZE EXECJOB_ABORT EXECJOB_POSTSUSPEND EXECJOB_PRERESUME MANAGEMENT MODIFYVNODE
    JOBOBIT RESV_BEGIN RESV_CONFIRM MODIFYRESV POSTQUEUEJOB JOB_SUBMIT JOB_MODIFY""")
_EVENTS = EVENT_TYPES | {"MOM_EVENTS": sum(bit for name, bit in EVENT_TYPES.items() if name[:4] == "EXEC")}
_LOG_CLASSES = _bits(
    "ERROR SYSTEM ADMIN JOB JOB_USAGE SECURITY SCHED DEBUG DEBUG2 RESV DEBUG3 DEBUG4 FORCE=15"
)
JOB_STATES = _table("""
    TRANSIT QUEUED HELD WAITING RUNNING EXITING EXPIRED BEGUN MOVED FINISHED SUSPEND=400
    SUSPEND_USERACTIVE=410""")
_JOB_SUBSTATES = _table("""
    UNKNOWN=-1 TRANSIN TRANSICM TRNOUT TRNOUTCM QUEUED=10 PRESTAGEIN SYNCRES=13 STAGEIN STAGEGO STAGECMP
    HELD=20 SYNCHOLD DEPNHOLD WAITING=30 STAGEFAIL=37 PRERUN=41 RUNNING SUSPEND SCHSUSP=45 EXITING=50
    STAGEOUT STAGEDEL EXITED ABORT KILLSIS=56 RUNEPILOG OBIT TERM RERUN RERUN1 RERUN2 RERUN3 EXPIRED=69
    BEGUN PROVISION WAITING_JOIN_JOB TERMINATED=91 FINISHED FAILED MOVED DELJOB=153""")
RESERVATION_STATES = _table("""
    NONE UNCONFIRMED CONFIRMED WAIT TIME_TO_RUN RUNNING FINISHED BEING_DELETED DELETED DELETING_JOBS DEGRADED
    BEING_ALTERED IN_CONFLICT""")
NODE_STATES = {"FREE": 0} | _bits("""
    OFFLINE DOWN DELETED UNRESOLVABLE JOBBUSY STALE JOB_EXCLUSIVE BUSY UNKNOWN NEEDS_HELLOSVR INIT PROV
    WAIT_PROV RESV_EXCLUSIVE OFFLINE_BY_MOM MARKEDDOWN NEED_ADDRS MAINTENANCE SLEEP NEED_CREDENTIALS""")
SHARING = _table("DEFAULT_SHARED=1 DEFAULT_EXCL IGNORE_EXCL FORCE_EXCL DEFAULT_EXCLHOST FORCE_EXCLHOST")

_REVERSIBLE = {
    "HOOK_EVENT": _prefixed("HOOK_EVENT_", _EVENTS),
    "JOB_STATE": _prefixed("JOB_STATE_", JOB_STATES),
    "JOB_SUBSTATE": _prefixed("JOB_SUBSTATE_", _JOB_SUBSTATES),
    "RESV_STATE": _prefixed("RESV_STATE_", RESERVATION_STATES),
    "NODE_STATE": _prefixed("ND_STATE_", NODE_STATES | {"VNODE_UNAVAILABLE": 409903}),
    "ATR_VFLAGS": _prefixed("ATR_VFLAG_", _bits("SET MODIFY DEFLT MODCACHE INDIRECT TARGET HOOK")),
    "BATCH_OPS": _prefixed("BATCH_OP_", _table("SET UNSET INCR DECR EQ NE GE GT LE LT DFLT")),
    "MGR_CMDS": _prefixed(
        "MGR_CMD_", _table("NONE=-1 CREATE DELETE SET UNSET LIST PRINT ACTIVE IMPORT EXPORT LAST")
    ),
    "MGR_OBJS": _prefixed(
        "MGR_OBJ_", _table("NONE=-1 SERVER QUEUE JOB NODE RESV RSC SCHED HOST HOOK PBS_HOOK LAST=12")
    ),
    "BRP_CHOICES": _prefixed(
        "BRP_CHOICE_", _table("NULL=1 Queue RdytoCom Commit Select Status Text Locate RescQuery PreemptJobs")
    ),
}

NUMBERS = {
    **_EVENTS,
    **{name: number for table in _REVERSIBLE.values() for name, number in table.items()},
    **_prefixed("EVENT_", _LOG_CLASSES),
    **_prefixed("LOG_", _table("DEBUG=5 WARNING ERROR")),
    **_prefixed("ND_", NODE_STATES | SHARING | {"PBS": 0}),
    **_prefixed("QTYPE_", _table("EXECUTION=1 ROUTE")),
    **_prefixed("SV_STATE_", _table("IDLE=1 HOT ACTIVE SHUTDEL SHUTIMM SHUTSIG")),
}
REVERSED = {
    f"REVERSE_{kind}": {number: name for name, number in table.items()} for kind, table in _REVERSIBLE.items()
}
