"""The calls that `pbspy web` and `pbspy token` make."""

from pbspy.ifl.calls import web
from pbspy.server.requests.serving import JsonPayload, no_payload, served, verbatim
from pbspy.server.requests.web import board, events, jobs, metrics, tokens

SERVED = (
    served(web.BEARER, verbatim, tokens.present),
    served(web.ISSUE_TOKEN, JsonPayload(tokens.TokenPayload), tokens.issue),
    served(web.LIST_TOKENS, no_payload, tokens.listed),
    served(web.REVOKE_TOKEN, JsonPayload(str), tokens.revoke),
    served(web.JOB_PAGE, JsonPayload(jobs.JobPagePayload), jobs.page),
    served(web.JOB_SUMMARY, JsonPayload(str), jobs.one),
    served(web.EVENTS, events.position_in, events.follow),
    served(web.BOARD, no_payload, board.snapshot),
    served(web.METRICS, no_payload, metrics.snapshot),
)
