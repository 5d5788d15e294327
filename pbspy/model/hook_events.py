"""The events at which hooks run."""

# In the order in which qmgr lists them.
SERVER_EVENTS = (
    "queuejob",
    "postqueuejob",
    "modifyjob",
    "resvsub",
    "modifyresv",
    "movejob",
    "runjob",
    "jobobit",
    "management",
    "modifyvnode",
    "periodic",
    "provision",
    "resv_end",
    "resv_begin",
    "resv_confirm",
    "job_submit",
    "job_modify",
)
MOM_EVENTS = (
    "execjob_begin",
    "execjob_prologue",
    "execjob_epilogue",
    "execjob_preterm",
    "execjob_end",
    "execjob_launch",
    "execjob_attach",
    "execjob_resize",
    "execjob_abort",
    "execjob_postsuspend",
    "execjob_preresume",
    "exechost_periodic",
    "exechost_startup",
)
EVENTS = SERVER_EVENTS + MOM_EVENTS
SUBMIT_EVENTS = ("queuejob", "job_submit")
MODIFY_EVENTS = ("modifyjob", "job_modify")
PERIODIC_EVENTS = ("periodic", "exechost_periodic")
AS_USER_EVENTS = ("execjob_prologue", "execjob_epilogue", "execjob_preterm")
# Each with the events that heed it.
FAIL_ACTIONS = {
    "offline_vnodes": ("execjob_begin", "exechost_startup", "execjob_prologue"),
    "clear_vnodes_upon_recovery": ("exechost_startup",),
    "scheduler_restart_cycle": ("execjob_begin", "execjob_prologue"),
}
