"""`pbspy retry JOB`: submit what failed again, from the stored script."""

from base64 import b64decode

from pbspy.ifl import Client, Outage, PbsError, connect
from pbspy.ifl.calls.insight import RESUBMISSION, Resubmission, RetryWish
from pbspy.insight.server import answer_to, failure, parser_for
from pbspy.insight.text import print_json


def main(argv: list[str]) -> int:
    parser = parser_for("retry", "Submit a failed job, or the failed subjobs of an array, as a new job.")
    parser.add_argument("job", metavar="JOB")
    parser.add_argument(
        "--deleted", action="store_true", help="also subjobs that were deleted before they ran"
    )
    options = parser.parse_args(argv)
    with connect() as client:
        again = answer_to(client, RESUBMISSION, RetryWish(job=options.job, deleted=options.deleted))
        job_id = _submit(client, again)
    if options.json:
        print_json({"job": job_id, "retries": again["job"], "indices": again["indices"]})
    else:
        print(job_id)
    return 0


def _submit(client: Client, again: Resubmission) -> str:
    try:
        return client.submit(again["attributes"], b64decode(again["script"]), again["queue"])
    except Outage:
        raise
    except PbsError as error:
        raise failure("; ".join([error.text, *client.hints()]), error.code) from None
