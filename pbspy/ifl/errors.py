"""Refusals, with PBS's numbers and words. Programs match both, trailing blanks included."""

TEXTS: dict[int, str] = {}


def _define(code: int, text: str) -> int:
    TEXTS[code] = text
    return code


UNKNOWN_JOB = _define(15001, "Unknown Job Id")
UNKNOWN_ATTRIBUTE = _define(15002, "Undefined attribute ")
READ_ONLY = _define(15003, "Cannot set attribute, read only or insufficient permission ")
INVALID_REQUEST = _define(15004, "Invalid request")
UNKNOWN_REQUEST = _define(15005, "Unknown request")
UNAUTHORIZED = _define(15007, "Unauthorized Request ")
BAD_HOST = _define(15008, "Access from host not allowed, or unknown host")
SYSTEM = _define(15010, "System error: ")
INTERNAL = _define(15011, "PBS server internal error")
UNKNOWN_SIGNAL = _define(15013, "Unknown/illegal signal name")
BAD_VALUE = _define(15014, "Illegal attribute or resource value")
JOB_RUNNING = _define(15015, "Cannot modify attribute while job running ")
BAD_STATE = _define(15016, "Request invalid for state of job")
UNKNOWN_QUEUE = _define(15018, "Unknown queue")
BAD_CREDENTIAL = _define(15019, "Invalid credential")
QUEUE_DISABLED = _define(15021, "Queue is not enabled")
QUEUE_ACCESS = _define(15022, "Access to queue is denied")
BAD_USER = _define(15023, "Bad UID for job execution")
QUEUE_EXISTS = _define(15025, "Queue already exists")
WRONG_QUEUE_TYPE = _define(15026, "Warning: type of queue incompatible with attribute")
BUSY = _define(15027, "Cannot delete busy object")
QUEUE_NAME_TOO_LONG = _define(15028, "Queue name too long")
UNSUPPORTED = _define(15029, "No support for requested service")
QUEUE_INCOMPLETE = _define(15030, "Cannot enable queue, incomplete definition")
PROTOCOL = _define(15031, "Batch protocol error")
TOO_MANY_CONNECTIONS = _define(15033, "No free connections")
NO_SERVER = _define(15034, "No server specified")
UNKNOWN_RESOURCE = _define(15035, "Unknown resource")
EXCEEDS_LIMITS = _define(15036, "Job violates queue and/or server resource limits")
NO_DEFAULT_QUEUE = _define(15037, "No default queue specified")
NOT_RERUNNABLE = _define(15038, "job is not rerunnable")
ROUTE_REJECTED = _define(15039, "Job rejected by all possible destinations")
ROUTE_EXPIRED = _define(15040, "Time in Route Queue Expired")
RESOURCES_UNAVAILABLE = _define(15044, "Resource temporarily unavailable")
BAD_GROUP = _define(15045, "Bad GID for job execution")
QUEUE_FULL = _define(15046, "Maximum number of jobs already in queue")
BAD_DEPENDENCY = _define(15054, "Invalid Job Dependency")
DUPLICATE = _define(15055, "Duplicate entry in list ")
BAD_DIS = _define(15056, "Bad DIS based Request Protocol")
UNKNOWN_NODE = _define(15062, "Unknown node ")
NO_NODES = _define(15064, "Server has no node list")
NODE_EXISTS = _define(15066, "Node name already exists")
BAD_NODE_VALUE = _define(15067, "Illegal value for node")
NO_MOM = _define(15070, "Server could not connect to MOM")
UNKNOWN_RESERVATION = _define(15084, "Unknown Reservation Id")
BAD_TIME = _define(15086, "Bad time specification(s)")
BAD_NODE_SPEC = _define(15089, "node(s) specification error")
NO_SCHEDULER = _define(15099, "Could not contact Scheduler")
NOT_A_STRING_RESOURCE = _define(15100, "Resource is not of type string or array_of_strings")
ARRAY_TOO_LARGE = _define(15107, "Array job exceeds server or queue size limit")
NOT_A_CHUNK_RESOURCE = _define(15108, 'Resource invalid in "select" specification')
NOT_A_JOB_RESOURCE = _define(15109, '"-lresource=" cannot be used with "select" or "place", resource is')
NODES_WITH_SELECT = _define(15110, "Cannot be used with select or place")
PLACE_WITHOUT_SELECT = _define(15111, 'Cannot have "place" without "select"')
INDIRECT_CHAIN = _define(15112, "invalid multi-level indirect reference for resource")
INDIRECT_UNSET = _define(15113, "indirect target undefined on node for resource")
DUPLICATE_RESOURCE = _define(
    15116, "duplicated resource within a section of a select specification, resource is"
)
BAD_LICENSE_MIN = _define(15118, "pbs_license_min is < 0, or > pbs_license_max")
BAD_LICENSE_MAX = _define(15119, "pbs_license_max is < 0, or < pbs_license_min")
BAD_LICENSE_LINGER = _define(15120, "pbs_license_linger_time is <= 0")
BAD_FORMULA = _define(15123, "Invalid Formula Format")
BAD_FORMULA_KEYWORD = _define(15124, "Formula contains invalid keyword")
BAD_FORMULA_TYPE = _define(15125, "Formula contains a resource of an invalid type")
HOOK_ERROR = _define(15136, "hook error")
QUEUE_NEEDS_TYPE = _define(15137, "Queue type must be set")
NO_ELIGIBLE_TIME = _define(15138, "Cannot set attribute when eligible_time_enable is OFF")
JOB_FINISHED = _define(15139, "Job has finished")
NO_HISTORY = _define(15140, "PBS is not configured to maintain job history")
JOB_COUNT_LIMIT = _define(15142, "entity count limit exceeded")
RESOURCE_LIMIT = _define(15143, "entity resource limit exceeded")
HISTORY_DELETED = _define(15158, "Deleting job history")
SUBJOB_FINISHED = _define(15159, "Request invalid for finished array subjob")
QSUB_OUTDATED = _define(15160, "force a qsub update")
MAX_WITHOUT_MIN_WALLTIME = _define(15162, 'Cannot have "max_walltime" without "min_walltime"')
MIN_ABOVE_MAX_WALLTIME = _define(15163, '"min_walltime" can not be greater than "max_walltime"')
SHRINKING_ARRAY = _define(15165, '"min_walltime" and "max_walltime" are not valid resources for a job array')
RESOURCE_BUSY = _define(15174, "Resource busy")
SCRIPT_TOO_LARGE = _define(15175, "jobscript size exceeded the jobscript_max_size")
WRONG_RESUME = _define(15177, "Job can not be resumed with the requested resume signal")
SOFT_AND_SHRINKING = _define(15180, "soft_walltime is not supported with Shrink to Fit jobs")
RESERVATION_HOST = _define(15092, "Host machine not authorized to submit reservations")
RESERVATION_GROUP = _define(15093, "Requestor's group not authorized to submit reservations")
RESERVATION_USER = _define(15094, "Requestor not authorized to make reservations")
BAD_RULE = _define(15133, "Undefined iCalendar syntax")
ENDLESS_RULE = _define(15134, "Undefined iCalendar syntax. A valid COUNT or UNTIL is required")
BAD_TIME_ZONE = _define(15135, "Unrecognized PBS_TZID environment variable")
RESERVATION_MISMATCH = _define(15156, "job and reservation have conflicting specification")
SHRINKING_RESERVATION = _define(
    15164, '"min_walltime" and "max_walltime" are not valid resources for a reservation'
)
RESERVATION_NOT_EMPTY = _define(15178, "Reservation not empty")
OCCURRENCES_OVERLAP = _define(15179, "Requested time(s) will interfere with a later occurrence")
RESERVATION_FROM_RESERVED_JOB = _define(
    15181, "Reservation may not be created from a job already within a reservation"
)
RESERVATION_FROM_ARRAY = _define(15182, "Reservation may not be created from an array job")
SELECT_NOT_SUBSET = _define(15183, "New select must be made up of a subset of the original chunks")
UNKNOWN_SCHEDULER = _define(15213, "Unknown Scheduler")
NOT_AN_ARRAY = _define(15231, "Attribute has to be set on an array job")


class PbsError(Exception):
    """A refused request. `text` is PBS's line; `hint` gives the cause or the way on."""

    def __init__(self, code: int, text: str | None = None, *, hint: str = "") -> None:
        self.code = code
        self.text = TEXTS.get(code, "") if text is None else text
        self.hint = hint
        super().__init__(self.text)

    def about(self, subject: str, separator: str = " ") -> "PbsError":
        """The same refusal, naming the attribute or resource at fault."""
        return PbsError(self.code, f"{self.text}{separator}{subject}", hint=self.hint)


class BadValue(PbsError):
    """Text that does not spell a value of its type."""

    def __init__(self, hint: str) -> None:
        super().__init__(BAD_VALUE, hint=hint)
