"""PBS on the wire, and a blocking client for it. docs/python.md lists what is public."""

from pbspy.ifl.channel import Outage
from pbspy.ifl.client import Client, connect
from pbspy.ifl.conf import load_conf
from pbspy.ifl.errors import PbsError
from pbspy.ifl.status import Status

__all__ = ["Client", "Outage", "PbsError", "Status", "connect", "load_conf"]
