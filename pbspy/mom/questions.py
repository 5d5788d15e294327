"""Answering questions about a run's tasks on this node, whether TM was asked here or on a sister."""

from typing import Any

from pbspy.mom.events import Events
from pbspy.mom.run import NodeRun
from pbspy.mom.sisters import REJECTED, Relay
from pbspy.mom.supervisor.plan import Command

# A launcher passes on its own environment, in which these describe the wrong node.
_OF_THE_NODE = ("PBS_JOBCOOKIE", "PBS_MOMPORT", "PBS_NODEFILE", "PBS_CONF_FILE", "PBS_JOBID", "TMPDIR")


async def answer(run: NodeRun, question: list[Any], events: Events, relay: Relay | None) -> Any:
    await run.until(lambda: run.tether.in_touch or run.tether.released)
    match question:
        case ["spawn", ticket, arguments, variables, of_the_seat]:
            return await _spawn(run, events, ticket, arguments, variables, of_the_seat)
        case ["obit", task]:
            return await _obit(run, task, relay)
        case ["attach", pid] if not await events.may_attach(run, pid):
            return REJECTED
    return await run.tether.ask(question)


async def _spawn(
    run: NodeRun,
    events: Events,
    ticket: str,
    arguments: list[str],
    given: dict[str, str],
    of_the_seat: dict[str, str],
) -> Any:
    if (task := await run.tether.ask(["spawned", ticket])) is not None:
        return task  # and no hook hears of it again
    if (own := await run.tether.ask(["environment"])) is None:
        return None
    fixed = (*_OF_THE_NODE, *["CUDA_VISIBLE_DEVICES"] * (run.stored.gpus is not None))
    environment = own | of_the_seat | given | {name: own[name] for name in fixed}
    environment["PBS_NODENUM"] = of_the_seat["PBS_NODENUM"]
    wanted = Command(program=arguments[0], arguments=arguments, environment=environment)
    if (command := await events.launch_task(run, wanted)) is None:
        return REJECTED
    if (task := await run.tether.ask(["spawn", ticket, command])) is not None:
        run.tether.statuses.setdefault(task, None)
        run.changed()
    return task


async def _obit(run: NodeRun, task: int, relay: Relay | None) -> int | None:
    if not await run.tether.ask(["knows", task]):
        return None
    status = await run.task_ended(task)
    # Whoever waits for a task may end the job next, so the task's output goes first.
    if relay:
        await relay.flush()
    return status
