"""Why a job waits. Its comment is made from this, and is never taken apart again."""

from pbspy.model.record import Record


class WaitReason(Record, frozen=True):
    text: str
    never: bool = False  # it cannot run as it is, however long it waits

    @property
    def comment(self) -> str:
        """In PBS's words, which users' scripts match."""
        if self.never:
            return f"Can Never Run: {self.text}"
        return f"Not Running: {self.text}"


def refused_by_server(cause: str) -> WaitReason:
    """For a start that the scheduler chose and that could not be made."""
    return WaitReason(f"PBS Error: {cause}")
