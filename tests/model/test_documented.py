from pathlib import Path

from pbspy.model import site_attributes as site
from pbspy.model.job_attributes import JOB_ATTRIBUTES

TABLES = site.SERVER_ATTRIBUTES, site.QUEUE_ATTRIBUTES, site.NODE_ATTRIBUTES, site.SCHEDULER_ATTRIBUTES


def test_the_manual_lists_every_inert_and_refused_attribute():
    manual = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    inert, _, refused = manual.partition("## Stored, but inert")[2].partition("## Refused")
    for table in (*TABLES, JOB_ATTRIBUTES):
        assert [each.name for each in table.attributes if each.inert and f"`{each.name}`" not in inert] == []
        assert [
            each.name for each in table.attributes if each.refused and f"`{each.name}`" not in refused
        ] == []
