"""A MOM's folders, and the little that it remembers about itself."""

import os
import secrets
from pathlib import Path

import msgspec

from pbspy.model.record import Record
from pbspy.model.run import RunId

FORMAT = 1

# Only the MOM makes files in these, so no user can leave a link there.
_FOLDERS = {
    "mom_priv": 0o751,
    "mom_priv/jobs": 0o751,
    "mom_priv/runs": 0o700,
    "mom_priv/supervisors": 0o700,
    "mom_logs": 0o755,
    "spool": 0o755,
    "aux": 0o755,
    "tmp": 0o755,
    "undelivered": 0o755,
}


class UnusableHome(Exception):
    pass


class Identity(Record, frozen=True):
    format: int
    spool_id: str
    tm_port: int = 0  # running jobs have it in their environment
    epoch: int = 0


class MomHome:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.private = path / "mom_priv"
        self.runs = self.private / "runs"
        self.supervisors = self.private / "supervisors"
        self.logs = path / "mom_logs"
        self.undelivered = path / "undelivered"

    def create(self) -> None:
        for name, mode in _FOLDERS.items():
            (self.path / name).mkdir(mode, parents=True, exist_ok=True)
            (self.path / name).chmod(mode)

    def record_of(self, run: RunId) -> str:
        return f"{self.runs}/{run.job_id}.{run.attempt}.run"

    def script_of(self, run: RunId) -> str:
        """Only a long script has a file beside its record."""
        return f"{self.runs}/{run.job_id}.{run.attempt}.script"

    def identity(self) -> Identity:
        """It lives among the run records, so that losing them shows as a new `spool_id`."""
        path = self.runs / "identity.json"
        try:
            identity = msgspec.json.decode(path.read_bytes(), type=Identity)
        except FileNotFoundError:
            return Identity(FORMAT, secrets.token_hex(8))
        except msgspec.DecodeError as error:
            raise UnusableHome(f"{path} is damaged: {error}") from None
        if identity.format > FORMAT:
            raise UnusableHome(f"{path} was written by a newer pbspy (format {identity.format})")
        return identity

    def save(self, identity: Identity) -> None:
        draft = self.runs / f"identity.{identity.epoch}.new"
        with draft.open("wb") as file:
            file.write(msgspec.json.encode(identity))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.runs / "identity.json")
