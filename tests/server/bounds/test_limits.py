"""The limits in docs/jobs.md: what is at one is accepted, and what is past it is refused by name."""

import pytest

from pbspy.model.attributes import ADD, REMOVE, SET
from pbspy.model.environment import find_variable, parse_variables
from pbspy.model.record import replace
from pbspy.server.core.jobs import alter, submit
from pbspy.server.core.site import manage
from pbspy.server.core.stored.bounds import why_out_of_bounds
from tests.server.sim import ALICE, ROOT, changes, refusal

MIB = 1 << 20
CHINESE = "\N{CJK UNIFIED IDEOGRAPH-6F22}"  # three bytes


def entries(form, count):
    return ",".join(form.format(n) for n in range(count))


LIMITS = {
    "Job_Name": (CHINESE * 236, "a" * 237),
    "project": ("a" * 1024, CHINESE * 342),
    "Account_Name": ("a" * 65536, CHINESE * 21846),
    "Resource_List.software": ("a" * 65536, CHINESE * 21846),
    "Resource_List.host": ("a" * 255, "a" * 256),
    "Resource_List.walltime": ("1000000:00:00", "1000000:00:01"),
    "Resource_List.cput": ("1000000000:00:00", "1000000000:00:01"),
    "Resource_List.select": ("100000", "100001"),
    "Execution_Time": (str(2**35), str(2**35 + 1)),
    "Output_Path": ("elsewhere:/" + "a" * 4095, "/" + CHINESE * 1366),
    "Mail_Users": (entries("u{}@example.org", 100), entries("u{}@example.org", 101)),
    "stageout": (entries("a{}@h:/b", 5000), entries("a{}@h:/b", 5001)),
    "group_list": ("a@" + "h" * (MIB - 2), "a@" + CHINESE * (MIB // 3)),
    "User_List": ("u@h," * 250_000, "u@h," * 250_001),
    "Variable_List": ("A=" + "a" * (4 * MIB - 2), "A=" + CHINESE * (4 * MIB // 3)),
    "argument_list": ("\udcff" * 4 * MIB, CHINESE * (4 * MIB // 3 + 1)),
}


@pytest.mark.parametrize("name", LIMITS)
def test_a_value_at_its_limit_is_accepted_and_the_next_refused(site, name):
    at, past = LIMITS[name]
    job = site.job(site.submit(f"{name}={at}"))
    assert why_out_of_bounds(job, site.state.catalog) is None

    assert name.rpartition(".")[2] in refusal(site.submit, f"{name}={past}").hint
    assert refusal(site.alter, site.submit(), f"{name}={past}").hint


def test_variables_are_counted_but_not_the_commas_in_them(site):
    for variables in entries("v{}=", 100_000), "A=" + "\\," * 200_000:
        job = site.job(site.submit(f"Variable_List={variables}"))
        assert why_out_of_bounds(job, site.state.catalog) is None
    assert "100000 variables" in refusal(site.submit, f"Variable_List={entries('v{}=', 100_001)}").hint


def test_a_last_backslash_does_not_swallow_the_servers_variables(site):
    variables = site.job(site.submit("Variable_List=PBS_O_QUEUE=express,A=b\\")).variables
    assert parse_variables(variables)[b"A"] == b"b"
    assert find_variable(variables, b"PBS_O_QUEUE") == b"workq"


@pytest.mark.parametrize("address", ["alice", "a.b+c@mail.example.org", "$USER@example.org", "a@[10.0.0.1]"])
def test_mail_addresses_that_people_type(site, address):
    assert site.job(site.submit(f"Mail_Users={address}")).mail_users == (address,)


@pytest.mark.parametrize(
    "address", ["alice@", "@host", "a@b@c", "-oQ/tmp", "/etc/passwd", "a|b", "=?x?q?=0A?="]
)
def test_what_is_no_mail_address_is_refused(site, address):
    assert "mail address" in refusal(site.submit, f"Mail_Users={address}").hint


def test_a_path_is_bounded_after_expansion(site):
    folder = "Variable_List=PBS_O_WORKDIR=/" + "a" * 3000
    assert site.submit(folder, "Output_Path=$PBS_O_WORKDIR/out")
    assert "Output_Path" in refusal(site.submit, folder, "Output_Path=/x" + "$PBS_O_WORKDIR" * 2).hint
    assert "Error_Path" in refusal(site.submit, folder, "Error_Path=" + "b" * 2000).hint


def test_the_default_output_file_has_a_name_that_a_file_system_takes(site):
    job = site.job(site.submit(f"Job_Name={CHINESE * 236}"))
    assert len(job.output_path.partition(":")[2].encode()) <= 255


def test_select_is_bounded_after_expansion(site):
    many = "+".join(["1"] * 1000)
    wide = "a" * 2000
    assert "select is longer" in refusal(site.submit, f"Resource_List.nodes={many}#arch={wide}").hint
    assert (
        "select is longer"
        in refusal(site.submit, f"Resource_List.nodes={many}", f"Resource_List.arch={wide}").hint
    )
    site.set_server(f"default_chunk.arch={wide}")
    assert "select is longer" in refusal(site.submit, f"Resource_List.select={many}").hint


def test_totals_over_chunks_are_bounded(site):
    assert "total of mem" in refusal(site.submit, "Resource_List.select=2:mem=4096pb").hint
    assert "mpiprocs" in refusal(site.submit, "Resource_List.select=2:mpiprocs=5000001").hint


def test_sums_are_bounded(site):
    job = site.submit("Resource_List.walltime=999999:00:00", f"Mail_Users={entries('u{}', 100)}")
    for change in ("Resource_List", "walltime", "2:00:00", ADD), ("Mail_Users", "", "another", ADD):
        assert refusal(site.apply, alter.alter, ALICE, job, [change]).hint
    for change in ("jobscript_max_size", "", "1mb", REMOVE), ("job_history_duration", "", "1", REMOVE):
        assert refusal(site.apply, manage.set_server, ROOT, [change]).hint


def test_a_request_cannot_have_one_list_gone_through_again_and_again(site):
    few = [("acl_users", "", f"u{n}", ADD) for n in range(100)]
    site.apply(manage.set_server, ROOT, few)
    assert len(site.state.server.acl_users) == 100

    long = ("acl_users", "", entries("u{}", 10_000), SET)
    assert "so often" in refusal(site.apply, manage.set_server, ROOT, [long, *few]).hint


def test_a_hook_is_bound_as_a_user_is(site):
    job = site.job(site.submit())
    too_long = changes("Resource_List.walltime=99999999:00:00")
    assert "walltime" in refusal(submit.with_hook_changes, site.state, job, too_long).hint


@pytest.mark.parametrize(
    "setting", ["kill_delay=9999999999", "default_chunk.nchunk=-1", "resources_max.walltime=999999d"]
)
def test_settings_are_bounded(site, setting):
    assert setting.partition("=")[0] in refusal(site.set_queue, "workq", setting).hint


def test_settings_that_an_earlier_release_stored_keep_working(site):
    users = tuple(f"user{n}" for n in range(260_000))
    server = replace(site.state.server, resources_max={"walltime": 2**62}, acl_users=users)
    site.apply(lambda txn: txn.put(server))

    assert site.shown(site.submit())["Resource_List.walltime"] == "1000000:00:00"
    site.apply(manage.set_server, ROOT, [("acl_users", "", "user0", REMOVE)])
    assert site.state.server.acl_users == users[1:]
    site.set_server("acl_users=alice")


@pytest.mark.parametrize(
    ("fields", "attribute", "correction"),
    [
        ({"project": CHINESE * 1000}, "project", "p"),
        ({"mail_users": ("alice@",)}, "Mail_Users", "alice"),
        ({"output_path": "head:/" + "$PBS_JOBID" * 1000}, "Output_Path", "/tmp/out"),
        ({"resources": {"walltime": 2**63 - 1}, "derived": ()}, "Resource_List.walltime", "60"),
    ],
)
def test_a_stored_job_past_a_limit_is_named_and_can_be_corrected(site, fields, attribute, correction):
    job_id = site.submit()
    site.apply(lambda txn: txn.put(replace(site.job(job_id), **fields)))
    assert why_out_of_bounds(site.job(job_id), site.state.catalog).startswith(f"{attribute}: ")

    site.alter(job_id, f"{attribute}={correction}")
    assert why_out_of_bounds(site.job(job_id), site.state.catalog) is None
