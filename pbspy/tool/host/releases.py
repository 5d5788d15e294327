"""Which release each daemon runs, from the server's health report."""

from pbspy.ifl.calls.admin import HealthAnswer
from pbspy.model.software import RELEASE, Software, release_order


def releases_in(health: HealthAnswer) -> dict[str, str]:
    """By "server", "standby", "scheduler" or a node's name. A node that is down has its last one."""
    # The first release says nothing of itself or of the others.
    releases = {"server": health.get("release", Software().release)}
    if standby := health.get("standby_release"):
        releases["standby"] = standby
    if scheduler := health.get("scheduler_release"):
        releases["scheduler"] = scheduler
    for node, release in health.get("node_releases", {}).items():
        supervisors = health["earlier_supervisors"].get(node, {})
        still = [f"{count} job(s) still under {earlier}" for earlier, count in supervisors.items()]
        releases[node] = ", ".join([release, *still])
    return releases


def upgrade_advice(health: HealthAnswer, *, is_site: bool) -> str | None:
    """What is left to do about an upgrade, if one is under way."""
    release = releases_in(health).get("server", RELEASE)
    how = "" if is_site else "; `pbspy down --keep-jobs` and `pbspy up` restart all daemons"
    if release_order(release) < release_order(RELEASE):
        return f"this is pbspy {RELEASE}, but the server still runs {release}{how}"
    upgrade = health.get("upgrade")
    if upgrade is None:
        return None
    if upgrade["waits_for"]:
        return f"not all daemons run {release} yet: {upgrade['waits_for']}{how}"
    how = "make a backup and run `pbspy finalise`" if is_site else "`pbspy up` makes a backup and does so"
    return f"the upgrade to {release} waits to be finalised; {how}"
