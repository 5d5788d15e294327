"""The listing of every attribute as JSON."""

from __future__ import annotations

from pbspy.cli.lib.json_text import json_object, json_scalar, json_string, text_resources
from pbspy.cli.pbs.qstat.full import Listing, Memo
from pbspy.cli.pbs.qstat.values import shown, variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from pbspy.cli.pbs.qstat.full import Record
    from pbspy.ifl import Client

# These hold text even when it looks like a number.
_TEXT_ATTRIBUTES = frozenset(
    ("Job_Name", "Job_Owner", "Account_Name", "queue", "server", "project", "comment", "euser", "egroup",
     "group_list", "User_List", "Mail_Users", "Submit_arguments", "Submit_Host", "Shell_Path_List",
     "schedselect", "accounting_id", "alt_id", "array_indices_submitted", "array_indices_remaining",
     "hashname", "exec_host", "server_host", "default_queue", "pbs_version", "partition", "mail_from",
     "acl_users", "acl_groups", "acl_hosts", "job_sort_formula", "route_destinations")
)  # fmt: skip


class JsonListing(Listing):
    """One document, whatever is added: `heading`, and under `section` each object once.

    Fields of one attribute must be next to each other, and none may be repeated.
    """

    needs_merging = True

    def __init__(self, section: str, heading: list[tuple[str, str]]) -> None:
        self._opening = json_object(heading, 0).removesuffix("\n}")
        self._section = section
        self._seen: set[str] = set()
        self._member = Memo(self._render).__getitem__
        self._text_resources: frozenset[str] = frozenset()

    def prepare(self, client: Client) -> None:
        self._text_resources = self._text_resources or text_resources(client)

    def _render(self, field: str) -> str:
        """A member's text. That of a resource follows its attribute's name and a NUL."""
        name, _, raw = field.partition("=")
        attribute, _, resource = name.partition(".")
        if name == "Variable_List":
            value = json_object([(key, json_string(text)) for key, text in variables(raw).items()], 3)
        elif name in _TEXT_ATTRIBUTES or resource in self._text_resources:
            value = json_string(shown(name, raw))
        else:
            value = json_scalar(shown(name, raw))
        if resource:
            return f"{attribute}\0\t\t\t\t{json_string(resource)}:\t{value}"
        return f"\t\t\t{json_string(name)}:\t{value}"

    def _object(self, record: Record) -> str:
        members: list[str] = []
        nested = ""
        for member in map(self._member, record[1:]):
            attribute = ""
            if member[0] != "\t":
                attribute, _, member = member.partition("\0")
            if attribute != nested:
                if nested:
                    members[-1] += "\n\t\t\t}"
                if attribute:
                    member = f'\t\t\t"{attribute}":\t{{\n{member}'
                nested = attribute
            members.append(member)
        if nested:
            members[-1] += "\n\t\t\t}"
        return f"\n\t\t{json_string(record[0])}:\t{{\n" + ",\n".join(members) + "\n\t\t}"

    def add(self, records: Iterable[Record]) -> str:
        parts = []
        for record in records:
            if record[0] not in self._seen:
                parts.append("," if self._seen else f'{self._opening},\n\t"{self._section}":\t{{')
                parts.append(self._object(record))
                self._seen.add(record[0])
        return "".join(parts)

    def end(self) -> str:
        return "\n\t}\n}\n" if self._seen else self._opening + "\n}\n"
