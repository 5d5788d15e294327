"""What `pbspy pam` asks of the MOM on its host."""

from pbspy.model.record import Record

LOGIN_SOCKET = "mom_priv/logins.sock"  # in the MOM's home


class LoginRequest(Record, frozen=True):
    user: str
    origin: str = ""  # the caller's host or address
    pid: int | None = None  # the process to take into the job; None only asks whether there is a job
