"""The calls behind `pbspy why`, `history`, `retry`, `logs`, `top` and `printjob -s`."""

import json

from pbspy.ifl.calls import insight
from pbspy.ifl.calls.why import DRY_RUN, WHY
from pbspy.server.requests.insight import history, output, overview, retry, scripts, why
from pbspy.server.requests.serving import JsonPayload, ServedCall, served, verbatim

MAX_PAYLOAD = 1 << 16

# The answers are not written by msgspec: a job's variables may hold bytes that are not UTF-8.
SERVED = (
    served(WHY, JsonPayload(why.WhyPayload, MAX_PAYLOAD), why.why, json.dumps),
    served(DRY_RUN, JsonPayload(why.NoPayload, MAX_PAYLOAD), why.dry_run, json.dumps),
    served(insight.HISTORY, JsonPayload(history.HistoryPayload, MAX_PAYLOAD), history.page, json.dumps),
    served(insight.SUMMARY, JsonPayload(history.SummaryPayload, MAX_PAYLOAD), history.summary, json.dumps),
    served(insight.OUTPUT, JsonPayload(output.OutputPayload, MAX_PAYLOAD), output.excerpt, json.dumps),
    served(
        insight.OVERVIEW, JsonPayload(overview.OverviewPayload, MAX_PAYLOAD), overview.overview, json.dumps
    ),
    served(insight.SHARE, JsonPayload(overview.SharePayload, MAX_PAYLOAD), overview.share, json.dumps),
    # These handlers write their answers themselves, in parts.
    ServedCall(insight.SCRIPT, JsonPayload(scripts.ScriptPayload, MAX_PAYLOAD), scripts.script_of, verbatim),
    ServedCall(
        insight.RESUBMISSION, JsonPayload(retry.RetryPayload, MAX_PAYLOAD), retry.resubmission, verbatim
    ),
)
