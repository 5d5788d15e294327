"""OpenPBS's `pbs_ifl` module, which mirrors the C library, over `pbspy.ifl`. docs/python.md describes it."""

from pbs_ifl.connections import *  # noqa: F403
from pbs_ifl.constants import *  # noqa: F403
from pbs_ifl.requests import *  # noqa: F403
from pbs_ifl.structures import attrl as attrl
from pbs_ifl.structures import attropl as attropl
from pbs_ifl.structures import batch_deljob_status as batch_deljob_status
from pbs_ifl.structures import batch_status as batch_status
from pbs_ifl.structures import ecl_attrerr as ecl_attrerr
from pbs_ifl.structures import ecl_attribute_errors as ecl_attribute_errors
from pbs_ifl.structures import preempt_job_info as preempt_job_info
