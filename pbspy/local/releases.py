"""Which release each daemon runs, from the server's health report."""

from typing import Any

from pbspy.model.software import Software


def releases_in(health: dict[str, Any]) -> dict[str, str]:
    """By "server", "scheduler" or a node's name. A node that is down has the one that it last ran."""
    if "nodes" not in health:
        return {}
    # The first release says nothing of itself or of the others.
    releases = {"server": health.get("release", Software().release)}
    if health.get("scheduler_release"):
        releases["scheduler"] = health["scheduler_release"]
    for node, release in health.get("node_releases", {}).items():
        supervisors = health["earlier_supervisors"].get(node, {})
        still = [f"{count} job(s) still under {earlier}" for earlier, count in supervisors.items()]
        releases[node] = ", ".join([release, *still])
    return releases
