"""Long values, and listings of many jobs or of long ones."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, product
from string import ascii_letters, digits

from benchmarks import rig
from benchmarks.limits.measure import Meter, scenario, until_resting
from benchmarks.limits.scenarios.store import numbered, stored_jobs, waiting
from pbspy.ifl import Client, PbsError, protocol
from pbspy.model.chunks import MAX_SELECT
from pbspy.model.job_attributes import MAX_NAME, MAX_PATH, MAX_PROJECT
from pbspy.model.kinds import MAX_ENTRIES
from pbspy.model.values import MAX_TEXT

HELD = rig.QUIET | {"Hold_Types": "u"}
KIB, MIB = 1 << 10, 1 << 20
OPEN, CLOSE = "<jsdl-hpcpa:Argument>", "</jsdl-hpcpa:Argument>"


def repeated(piece: str, size: int, start: str = "", end: str = "") -> str:
    """As many whole pieces as fit into `size` bytes."""
    room = size - len(start) - len(end)
    return start + piece * (room // len(piece.encode(errors="surrogateescape"))) + end


def joined(pieces: Iterable[str], size: int, mark: str = ",") -> str:
    kept = []
    for piece in pieces:
        size -= len(piece) + 1
        if size < 0:
            break
        kept.append(piece)
    return mark.join(kept)


def names() -> Iterator[str]:
    return (f"u{number:x}" for number in range(MIB))


def list_in_each_form(client: Client, ids: str = "", extension: str = "") -> None:
    """The replies are dropped as they come."""
    for parts in (
        client.job_columns(ids, ("Job_Name", "job_state", "Resource_List.ncpus"), extension),
        client.job_rows(ids, (), extension),
        client.connection.parts(protocol.STATUS_JOB, (ids, ()), extension),
    ):
        for _ in parts:
            pass


def submit_alter_and_list(client: Client, meter: Meter, *requests: dict[str, str]) -> None:
    with meter.running():
        for request in requests:
            job_id = client.submit(HELD | request, rig.SCRIPT)
            list_in_each_form(client, job_id)
            client.alter_job(client.submit(HELD, rig.SCRIPT), request)


def fill(client: Client, count: int) -> list[str]:
    return [client.submit(HELD, rig.SCRIPT) for _ in range(count)]


def add_nodes(client: Client, count: int, settings: dict[str, str]) -> None:
    for number in range(count):
        client.manage(protocol.VERB_CREATE, protocol.OBJECT_NODE, f"v{number}", {"Mom": "node1"} | settings)


@scenario("Bytes of a select, or of nodes=", 64 * KIB)
def long_select(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    submit_alter_and_list(
        client,
        meter,
        {"Resource_List.select": repeated("1+", size, end="1")},
        {"Resource_List.select": joined((f"mem={n}" for n in range(size)), size, "+")},
        {"Resource_List.nodes": joined(names(), size, "+")},
    )


@scenario("Chunks of a job that runs and is listed", 100_000)
def many_chunks(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    with meter.running():
        job_id = client.submit(rig.QUIET | {"Resource_List.select": f"{size}:ncpus=0:mem=1kb"}, b"sleep 600")
        rig.until("the start", lambda: next(client.job_columns(job_id, ["session_id"]))[1], pause=0.2)
        list_in_each_form(client, job_id)
        client.call("board")
        cluster.run("qdel", job_id)
        rig.drain(client, pause=0.2)


@scenario("Bytes of variables and of arguments", 4 * MIB)
def long_variables(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    hostile = (
        (repeated("\\,", size, "A="), repeated(OPEN, size)),
        (repeated("\\\\", size, "A="), repeated("&amp;", size, OPEN, CLOSE)),
        (repeated("\udcff", size, "A="), repeated("\udcff", size, OPEN, CLOSE)),
        (joined((f"{name}={'x' * 36}" for name in names()), size), repeated(OPEN + CLOSE, size)),
    )
    requests = [
        {"Variable_List": variables, "argument_list": arguments, "Output_Path": "$PBS_O_WORKDIR/out"}
        for variables, arguments in hostile
    ]
    submit_alter_and_list(client, meter, *requests)


@scenario("Bytes of a list", MIB)
def long_lists(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    elsewhere = joined((f"{name}@h" for name in names()), size)
    submit_alter_and_list(client, meter, {"User_List": elsewhere}, {"group_list": elsewhere})
    with meter.running():
        for operation in protocol.OP_SET, protocol.OP_ADD, protocol.OP_REMOVE:
            change = "acl_users", "", joined(names(), size), operation
            client.manage(protocol.VERB_SET, protocol.OBJECT_QUEUE, "workq", [change])
            client.status(protocol.STATUS_QUEUE)


@scenario("Entries of a list", MAX_ENTRIES)
def many_entries(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    short = ("".join(letters) for letters in product(ascii_letters + digits + "_", repeat=3))
    change = "acl_users", "", ",".join(islice(short, size)), protocol.OP_SET
    with meter.running():
        client.manage(protocol.VERB_SET, protocol.OBJECT_QUEUE, "workq", [change])
        client.status(protocol.STATUS_QUEUE)


@scenario("Bytes of other attributes, with the longest name, project and paths", MAX_TEXT)
def long_texts(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    request = dict.fromkeys(("Account_Name", "comment", "Resource_List.software"), repeated("é", size))
    request |= {"Job_Name": "n" * MAX_NAME, "project": "p" * MAX_PROJECT}
    request |= dict.fromkeys(("Output_Path", "Error_Path"), repeated("/x", MAX_PATH - 300, "localhost:"))
    submit_alter_and_list(client, meter, request)


@scenario("Bytes of a select once default_chunk is filled in", MAX_SELECT)
def filled_select(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    rig.set_server(client, **{"default_chunk.arch": "a" * 20})
    chunks = size // len("1:ncpus=1:arch=" + "a" * 20 + "+")
    submit_alter_and_list(client, meter, {"Resource_List.select": "+".join("1" * chunks)})


@scenario("Items in a list of indices", 10_000)
def many_indices(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    indices = ",".join(str(n * n) for n in range(size))
    with meter.running():
        array = client.submit(HELD | {"array_indices_submitted": indices}, rig.SCRIPT)
        list_in_each_form(client, array.replace("[]", f"[{indices}]"))
        client.select_jobs(extension="S")


@scenario("Attributes in one request", protocol.MAX_ATTRIBUTES)
def many_attributes(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    job_ids = fill(client, 500)
    changes = [("Resource_List", "WALLTIME", str(n), protocol.OP_SET) for n in range(size)]
    with meter.running():
        client.submit(changes, rig.SCRIPT)
        client.alter_job(job_ids[0], changes)
        list(client.job_columns("", [f"Resource_List.r{n}" for n in range(size)]))
        # Each of these would go through the whole list again.
        with suppress(PbsError):
            added = [("User_List", "", f"u{n}@h," * 400, protocol.OP_ADD) for n in range(size)]
            client.alter_job(job_ids[0], added)


@scenario("Bytes of a script, with the highest jobscript_max_size", 500 * MIB)
def long_script(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    rig.set_server(client, jobscript_max_size=size)
    with meter.running():
        client.submit(HELD, b"#" * size)


@scenario("Jobs that are listed, selected and searched for a resource", 200_000)
def many_jobs(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    client.manage(protocol.VERB_CREATE, protocol.OBJECT_RESOURCE, "spare", {"type": "long"})
    with stored_jobs(cluster, client) as (model, jobs):
        jobs += (numbered(waiting(model), number) for number in range(1, size + 1))
    job_ids = [job.id for job in jobs]
    until_resting(cluster)
    with meter.running():
        list_in_each_form(client)
        list(client.job_columns("", ["job_state"], "x"))
        list(client.job_columns(",".join(job_ids[: size // 4]), ["job_state"]))
        client.select_jobs([("Priority", "", "0", protocol.OP_EQ)] * 10)
        client.call("job_page", '{"limit": 1000}')
        client.manage(protocol.VERB_DELETE, protocol.OBJECT_RESOURCE, "spare")


@scenario("Jobs with the longest values that are listed", 500)
def long_jobs(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    """They are subjobs, which share their values: separate jobs would take 7 GB."""
    text = repeated("\udcff", 4 * MIB, "A=")
    request = dict.fromkeys(("Variable_List", "argument_list", "Submit_arguments"), text)
    request["User_List"] = joined((f"{name}@h" for name in names()), MIB)
    request["Resource_List.select"] = repeated("1+", 64 * KIB, end="1")
    array = client.submit(HELD | request | {"array_indices_submitted": f"1-{size}"}, rig.SCRIPT)
    with meter.running():
        for _ in client.job_rows(array, (), "t"):
            pass
        client.select_jobs([("schedselect", "", "1", protocol.OP_EQ)], "T")


@scenario("Subjobs that are listed", 1_000_000)
def many_subjobs(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    rig.set_server(client, max_array_size=size)
    array = client.submit(HELD | {"array_indices_submitted": f"1-{size}"}, rig.SCRIPT)
    with meter.running():
        for _ in client.job_columns(array, ["job_state"], "t"):
            pass
        client.select_jobs(extension="T")


@scenario("Nodes that are listed, drawn and lose a resource", 20_000)
def many_nodes(cluster: rig.Cluster, client: Client, size: int, meter: Meter) -> None:
    client.manage(protocol.VERB_CREATE, protocol.OBJECT_RESOURCE, "spare", {"type": "long", "flag": "nh"})
    add_nodes(client, size, {"resources_available.ncpus": "4", "resources_available.spare": "1"})
    with meter.running():
        client.status(protocol.STATUS_NODE)
        client.call("board")
        client.manage(protocol.VERB_DELETE, protocol.OBJECT_RESOURCE, "spare")
