"""The `select`, `place` and `exec_vnode` statements. Importing this costs 0.1 s, for lark."""

from collections.abc import Iterable
from functools import cache
from typing import Any, Literal

import lark

from pbspy.ifl import errors
from pbspy.ifl.errors import BadValue, PbsError
from pbspy.model.chunks import MAX_CHUNKS, Chunk, Place, Placement, Share
from pbspy.model.resources import Catalog, find_resource
from pbspy.model.values import Resources

_GRAMMAR = r"""
select: chunk ("+" chunk)*
chunk: COUNT (":" setting)* | setting (":" setting)*
setting: NAME "=" (VALUE | QUOTED)

place: word (":" word)*
word: NAME ["=" NAME]

placement: host ("+" host)*
host: "(" share ("+" share)* ")" | share
share: NODE (":" setting)*

COUNT: /[0-9]{1,18}/
NAME: /[A-Za-z][-\w.]*/
NODE: /[-\w.\[\]]+/
VALUE: /[^:+()"'\s][^:+()"']*/
QUOTED: /"[^"]*"|'[^']*'/
%ignore /[ \t]+/
"""
_ARRANGEMENTS = ("free", "pack", "scatter", "vscatter")
_SHARINGS = ("excl", "shared", "exclhost")
_PLACE_FIELDS = {
    **dict.fromkeys(_ARRANGEMENTS, "arrangement"),
    **dict.fromkeys(_SHARINGS, "sharing"),
    "group": "group",
}


class _ToTuples(lark.Transformer[Any, Any]):
    def select(self, children: list[Any]) -> tuple[Any, ...]:
        return tuple(str(child) if isinstance(child, lark.Token) else child for child in children)

    chunk = setting = place = word = placement = host = share = select


@cache
def _parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, parser="lalr", start=["select", "place", "placement"], transformer=_ToTuples())


def _parse(text: str, start: str, example: str) -> Any:
    try:
        return _parser().parse(text, start)
    except lark.UnexpectedInput as error:
        raise BadValue(
            f"{text[:200]!r} goes wrong at column {error.column}; write it like {example}"
        ) from None


def check_syntax(text: str, statement: Literal["select", "place"]) -> None:
    """For callers that do not know the site's resources."""
    _parse(text, statement, "2:ncpus=4:mem=8gb" if statement == "select" else "scatter:excl")


def parse_select(text: str, catalog: Catalog, default_count: int = 1) -> tuple[Chunk, ...]:
    try:
        parts = _parse(text, "select", "2:ncpus=4:mem=8gb")
    except PbsError as error:
        raise error.about("Resource_List.select") from None
    chunks = tuple(
        Chunk(int(part[0]), _settings(part[1:], catalog))
        if isinstance(part[0], str)
        else Chunk(default_count, _settings(part, catalog))
        for part in parts
    )
    if not all(chunk.count for chunk in chunks) or sum(chunk.count for chunk in chunks) > MAX_CHUNKS:
        raise BadValue(f"each part of select needs 1 chunk or more, and all may have at most {MAX_CHUNKS}")
    return chunks


def parse_place(text: str, catalog: Catalog) -> Place:
    try:
        fields: dict[str, Any] = {}
        for word, value in _parse(text, "place", "scatter:excl"):
            word = word.lower()
            field = _PLACE_FIELDS.get(word)
            if not field or field in fields or (field == "group") != bool(value):
                raise BadValue(
                    f"place takes one of {', '.join(_ARRANGEMENTS)}; one of {', '.join(_SHARINGS)}; "
                    "and group=RESOURCE"
                )
            fields[field] = _group(value, catalog) if value else word
        return Place(**fields)
    except PbsError as error:
        raise error.about("Resource_List.place") from None


def parse_placement(text: str, catalog: Catalog) -> Placement:
    hosts = _parse(text, "placement", "(node1:ncpus=2)+(node2:ncpus=2)")
    return tuple(tuple(Share(share[0], _settings(share[1:], catalog)) for share in host) for host in hosts)


def _group(name: str, catalog: Catalog) -> str:
    resource = find_resource(catalog, name)
    if not resource.type.startswith("string"):
        raise BadValue(f"group= needs a string resource, and {name} is of type {resource.type}")
    return resource.name


def _settings(settings: Iterable[tuple[str, str]], catalog: Catalog) -> Resources:
    resources: Resources = {}
    for name, text in settings:
        try:
            resource = find_resource(catalog, name)
        except PbsError as error:
            raise error.about(name, ": ") from None
        if not resource.in_chunk:
            hint = f"{name} is for the whole job; ask for it as -l {name}={text}"
            raise PbsError(errors.NOT_A_CHUNK_RESOURCE, hint=hint).about(name, ": ")
        if resource.name in resources:
            raise PbsError(errors.DUPLICATE_RESOURCE).about(name, ": ")
        try:
            resources[resource.name] = resource.parse(text[1:-1] if text[0] in "\"'" else text.strip())
        except PbsError as error:
            raise error.about(f"select.{name}") from None
    return resources
