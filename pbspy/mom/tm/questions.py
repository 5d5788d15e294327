"""Answering questions about a run's tasks on this node, whether TM was asked here or on a sister."""

from pbspy.mom.hooks.events import RunHooks
from pbspy.mom.run import NodeRun
from pbspy.mom.supervisor import asking
from pbspy.mom.supervisor.plan import ExecCommand
from pbspy.mom.tm.sisters import REJECTED, OutputRelay

# A launcher passes on its own environment, in which these describe the wrong node.
_OF_THE_NODE = ("PBS_JOBCOOKIE", "PBS_MOMPORT", "PBS_NODEFILE", "PBS_CONF_FILE", "PBS_JOBID", "TMPDIR")


async def answer(
    run: NodeRun, question: asking.ForMom, events: RunHooks, relay: OutputRelay | None
) -> object:
    await run.until(lambda: run.supervisor_link.in_touch or run.supervisor_link.released)
    match question:
        case asking.SpawnTask():
            return await _spawn(run, events, question)
        case asking.AwaitTaskEnd():
            return await _obit(run, question.task, relay)
        case asking.AttachProcess() if not run.context.config.attach_allow:
            return REJECTED
        case asking.AttachProcess() if not await events.may_attach(run, question.pid):
            return REJECTED
    return await run.supervisor_link.ask(question)


async def _spawn(run: NodeRun, events: RunHooks, spawn: asking.SpawnTask) -> int | None:
    if (task := await run.supervisor_link.ask(asking.FindSpawned(spawn.ticket))) is not None:
        return task  # and no hook hears of it again
    if (own := await run.supervisor_link.ask(asking.TaskEnvironment())) is None:
        return None
    fixed = [*_OF_THE_NODE, *run.gpu_variables]
    environment = own | spawn.seat_variables | spawn.variables | {name: own[name] for name in fixed}
    environment["PBS_NODENUM"] = spawn.seat_variables["PBS_NODENUM"]
    wanted = ExecCommand(program=spawn.arguments[0], arguments=spawn.arguments, environment=environment)
    if (command := await events.launch_task(run, wanted)) is None:
        return REJECTED
    if (task := await run.supervisor_link.ask(asking.StartTask(spawn.ticket, command))) is not None:
        run.supervisor_link.statuses.setdefault(task, None)
        run.changed()
    return task


async def _obit(run: NodeRun, task: int, relay: OutputRelay | None) -> int | None:
    if not await run.supervisor_link.ask(asking.KnowsTask(task)):
        return None
    status = await run.task_ended(task)
    # Whoever waits for a task may end the job next, so the task's output goes first.
    if relay:
        await relay.flush()
    return status
