"""Answer a hook's question from records. The server and the trial of a hook both do it so."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pbspy.hooks.messages.calls import Change, raw
from pbspy.model.hook import Found, Read
from pbspy.model.job_attributes import JOB_ATTRIBUTES


def answer(question: Read, records: Mapping[str, Any], show: Callable[[Any], Iterable[Change]]) -> Found:
    """`records` are those asked for, by name; `show` gives the attributes of one."""
    chosen = tuple(records.values())
    if question.as_text or question.kind == "reservation":
        return Found(texts={name: raw(show(record)) for name, record in records.items()})
    match question.kind:
        case "server":
            return Found(server=chosen[0])
        case "queue":
            return Found(queues=chosen)
        case "node":
            return Found(nodes=chosen)
    return Found(jobs=tuple(map(JOB_ATTRIBUTES.without_secrets, chosen)))
