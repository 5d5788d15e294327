"""Whether two names mean one host, judged without a lookup. Never use it to grant a right."""


def short_name(host: str) -> str:
    """Names of the same host have the same one."""
    return host.partition(".")[0].lower()


def same_host(one: str, other: str) -> bool:
    """Whether they are equal, or one is the other without its domain or the end of that."""
    shorter, longer = sorted((one.lower() + ".", other.lower() + "."), key=len)
    return longer.startswith(shorter)
