"""The routes of `pbspy web`, from its OpenAPI document, and its metrics."""

import inspect

from prometheus_client.registry import Collector

from tests.surface.notation import literal
from tests.surface.search import find, is_ours

_TIMES = {"bounds": [1], "counts": [0, 0], "sum": 0}
# An answer to the call `metrics` that gives each metric a sample, and so shows its labels.
ANSWER = {
    "scheduler": True,
    "jobs": {"workq": {"Q": 1}},
    "nodes": {},
    "resources": {name: {"total": 1, "used": 1} for name in ("ncpus", "mem", "ngpus")},
    "commits": _TIMES,
    "cycles": _TIMES,
    "waits": {"workq": _TIMES},
    "hooks": {"queuejob": {"calls": 1, "seconds": 1, "rejections": 1, "failures": 1}},
    "quarantined": {},
    "faults": {},
    "stalls": {"server": {"count": 1, "longest": 1}},
}


def _alternatives(schema, document):
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return _alternatives(document["components"]["schemas"][name], document)
    if "anyOf" in schema:
        return [each for inner in schema["anyOf"] for each in _alternatives(inner, document)]
    return [schema]


def _schema_facts(key, schema, document, *, is_required=False, is_input=True):
    types = set()
    for each in _alternatives(schema, document):
        types.update(map(literal, each["enum"]) if "enum" in each else [each.get("type", "any")])
        inner = {f"{key} {name}": part for name, part in each.get("properties", {}).items()}
        for name, part in inner.items():
            must = is_input and name.rpartition(" ")[2] in each.get("required", ())
            yield from _schema_facts(name, part, document, is_required=must, is_input=is_input)
        if "items" in each:
            yield from _schema_facts(f"{key} []", each["items"], document, is_input=is_input)
    text = f"of {' | '.join(sorted(types))}"
    if is_input and "default" in schema:
        text += f" = {literal(schema['default'])}"
    yield key, f"required, {text}" if is_required else text


def _route_facts(key, operation, document):
    yield key, "exists"
    for parameter in operation.get("parameters", ()):
        name = f"{key} {parameter['in']}:{parameter['name']}"
        yield from _schema_facts(name, parameter["schema"], document, is_required=parameter["required"])
    for content in operation.get("requestBody", {}).get("content", {}).values():
        yield from _schema_facts(f"{key} body", content["schema"], document)
    for status, response in operation["responses"].items():
        if status.startswith("2"):
            yield f"{key} {status}", "exists"
            for content in response.get("content", {}).values():
                yield from _schema_facts(
                    f"{key} {status}", content.get("schema", {}), document, is_input=False
                )


def facts():
    create_app = find(
        "create_app", lambda value: inspect.isfunction(value) and value.__name__ == "create_app"
    )
    document = create_app({}).openapi()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield from _route_facts(f"route {method.upper()} {path}", operation, document)
    collector = find(
        "the collector", lambda value: is_ours(value) and Collector in getattr(value, "__bases__", ())
    )
    for metric in collector(ANSWER).collect():
        labels = sorted({label for sample in metric.samples for label in sample.labels} - {"le"})
        yield f"metric {metric.name}", " ".join([metric.type, *labels])
