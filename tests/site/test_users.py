"""What one account cannot do to another, or make root do. The head node is the only node here."""

import json

from tests.site.hosts import PBS_HOME, USERS
from tests.support.waiting import until

POSE_AS_ALICE = """
from pbspy.ifl import connect
with connect() as client:
    client.connection.user = "alice"
    client.delete_job("{job}")
"""
POSE_AS_ALICE_TO_MUNGE = """
from pbspy.ifl import connect
with connect() as client:
    client.close()
    client.connection.user = "alice"
    client.delete_job("{job}")
"""
MAKE_CREDENTIAL = "from pbspy.ifl import munge; print(munge.encode(b'root:root').decode())"
LIST_HOOKS_OVER_TCP = """
from pbspy.ifl import connect, connection, munge, protocol
from pbspy.ifl.conf import load_conf
munge.encode = lambda *_: b"{credential}"
connection.user_name = lambda: "root"
with connect(conf=load_conf() | dict(PBS_HOME="/nonexistent")) as client:
    print(client.status(protocol.STATUS_HOOK) is not None)
"""
LEAVE_LINKS = f"""cd {PBS_HOME}
for folder in spool aux tmp undelivered mom_priv; do
    ln -s /run/victim/file $folder/link 2>/dev/null && echo $folder
done
ln -sf /run/victim/file spool/$PBS_JOBID.OU 2>/dev/null && echo replaced
ln -s /run/victim $TMPDIR/link
echo done"""


def job(host, job_id, user="root"):
    return json.loads(host.run(f"qstat -xf -F json {job_id}", user))["Jobs"][job_id]


def finished(host, job_id):
    return until(lambda: (found := job(host, job_id))["job_state"] == "F" and found, f"{job_id} to finish")


def set_up(network):
    head, login = network.hosts.values()
    network.start_munge(head, login)
    head.run("pbspy init")
    head.start("server", "sched")
    until(lambda: head.attempt("qstat -B").returncode == 0, "the server")
    token = head.run("pbspy invite head")
    head.run("pbspy join", input=token)
    head.start("mom")
    login.run("cat > /etc/pbs.conf", input=head.run("cat /etc/pbs.conf"))
    settings = "create resource cost type = long, flag = i\nset node head resources_available.ncpus = 8\n"
    head.run("qmgr", input=f"{settings}set server query_other_jobs = true, resources_default.cost = 12345\n")
    return head, login, token


def bob_cannot_see_or_touch(head, login, job_id):
    assert job(head, job_id)["Resource_List"]["cost"] == 12345
    assert job(head, job_id, "alice")["Variable_List"]["WORD"] == "swordfish"
    for host in head, login:
        seen = host.run(f"qstat -f {job_id}; qstat -f -F json {job_id}", "bob")
        assert "alice" in seen
        assert not [hidden for hidden in ("swordfish", "12345") if hidden in seen]
        for command in "qdel", "qalter -N mine", "qsig -s KILL", "qhold", "qrerun", "qmsg hello":
            assert "Unauthorized" in host.refusal(f"{command} {job_id}", "bob")
    for path in (
        f"mom_priv/jobs/{job_id}.SC",
        f"spool/{job_id}.OU",
        "trust/mom.pem",
        "trust/ca.key",
        "server_priv/pbspy.db",
    ):
        assert "Permission denied" in head.refusal(f"cat {PBS_HOME}/{path}", "bob")


def bob_cannot_pose(head, login, job_id):
    assert "Bad UID" in login.refusal("qsub -u alice -- /bin/true", "bob")
    for host, script, reason in (
        (head, POSE_AS_ALICE, "Unauthorized"),
        (login, POSE_AS_ALICE, "Invalid credential"),
        (login, POSE_AS_ALICE_TO_MUNGE, "cannot connect"),
    ):
        assert reason in host.attempt("python -", "bob", script.format(job=job_id)).stderr.splitlines()[-1]
    login.refusal("PBS_AUTH_METHOD=resvport qstat -B")
    assert "Bad UID" in login.refusal("qsub -- /bin/true")
    assert "run this as root" in head.refusal("pbspy invite mine", "bob")
    head.run("qmgr -c 'set server managers = bob@*'")
    assert "only root" in head.refusal("pbspy revoke head", "bob")
    for setting in "acl_roots = root@login", "mailer = /home/bob/mine", "resvport_hosts = login":
        assert "Unauthorized" in head.refusal(f"qmgr -c 'set server {setting}'", "bob")
    head.run("qmgr -c 'unset server managers'")


def bob_cannot_borrow_root_from_another_host(head, login):
    def list_hooks(maker, user):
        script = LIST_HOOKS_OVER_TCP.format(credential=maker.run("python -", input=MAKE_CREDENTIAL))
        return head.attempt("python -", user, script)

    assert (done := list_hooks(head, "root")).stdout == "True\n", done.stderr
    assert "nauthorized" in list_hooks(login, "bob").stderr.splitlines()[-1]


def root_of_another_host_does_not_own_roots_job(head, login):
    job_id = head.run("qsub -d / -v WORD=marlin -o /dev/null -e /dev/null -- /bin/false")
    assert finished(head, job_id)["Variable_List"]["WORD"] == "marlin"
    assert "marlin" not in login.run(f"qstat -xf {job_id}")
    for command in "logs", "retry":
        assert "belongs to root@" in login.refusal(f"pbspy {command} {job_id}")
    held = head.run("qsub -h -- /bin/true")
    reservation = head.run("pbs_rsub -R 203001010000 -D 60").split()[0]
    for command in f"qrls {held}", f"qdel {held}", f"pbs_rdel {reservation}":
        assert "Unauthorized" in login.refusal(command)
    assert "No such token" in login.refusal(f"pbspy token revoke {head.run('pbspy token').split()[0]}")
    head.run(f"qdel {held}; pbs_rdel {reservation}")


def bob_cannot_make_root_follow_links(network, head):
    home = network.home("bob")
    head.run("mkdir -m 755 /run/victim; cd /run/victim; echo precious > file; chmod 600 file")
    head.run(
        "ln -s /run/victim/file file; ln -s /run/victim folder; ln -s /run/victim/new new; echo x > own",
        "bob",
    )
    options = [
        "-o file -e new",
        "-o file -e folder/ -k oed",
        "-o /dev/null -e /dev/null -W stageout=own@head:/home/bob/file",
        "-o /dev/null -e /dev/null -W stageout=file@head:/home/bob/stolen",
        "-o /dev/null -e /dev/null -W stageout=folder/file@head:/home/bob/stolen",
    ]
    submitted = [
        head.run(f"qsub {each}", "bob", "echo overwritten; echo overwritten >&2") for each in options
    ]
    submitted.append(head.run("qsub -j oe -o links", "bob", LEAVE_LINKS))
    staging_in = [
        head.run(f"qsub -W stagein={each}", "bob", "true")
        for each in ("stolen@head:/home/bob/file", "file@head:/home/bob/own", "folder@head:/home/bob/own")
    ]
    assert [finished(head, job_id)["Stageout_status"] for job_id in submitted] == [0, 0, 0, 0, 0, 1]
    for job_id in staging_in:
        until(lambda job_id=job_id: "cannot stage in" in job(head, job_id).get("comment", ""), "a failure")
    assert head.run("cd /run/victim; stat -c '%n %U %a' *; cat file") == "file root 600\nprecious"
    assert not (home / "stolen").exists()
    assert (home / "links").read_text() == "done\n"


def status_shows_the_site(head, login):
    for host, user, daemons in (head, "root", 3), (head, "bob", 3), (login, "bob", 0):
        rows = dict(line.split(None, 1) for line in host.run("pbspy status", user).splitlines())
        assert "1 R" in rows["jobs"]
        assert "free" in rows["head"].split("; ")
        assert sum("pid" in text or "hidden" in text for text in rows.values()) == daemons


def doctor_names_each_fault(head):
    assert "FIX" not in head.run("pbspy doctor | grep -v permissions")
    head.run(f"chmod 644 {PBS_HOME}/trust/ca.key; chmod 777 {PBS_HOME}/mom_priv; kill $(cat /run/munge/pid)")
    head.run("echo 127.0.0.1 localhost > /etc/hosts")
    head.stop("sched")
    assert "`systemctl start pbspy-sched` starts it" in head.refusal("pbspy status")
    report = head.refusal("pbspy doctor")
    for cure in f"chmod go= {PBS_HOME}/trust/ca.key", f"chmod go-w {PBS_HOME}/mom_priv", "start munged":
        assert cure in report
    for cure in "systemctl start pbspy-sched", "no scheduler is connected", "no address is known for head":
        assert cure in report


def test_accounts_are_kept_apart(make_network):
    network = make_network("head", "login")
    head, login, token = set_up(network)
    script = "id -u > seen; env >> seen; ls -l /proc/$$/fd >> seen; touch running; exec sleep 600"
    job_id = login.run("qsub -v WORD=swordfish", "alice", script)
    until((network.home("alice") / "running").exists, "the job")

    status_shows_the_site(head, login)
    bob_cannot_see_or_touch(head, login, job_id)
    bob_cannot_pose(head, login, job_id)
    bob_cannot_borrow_root_from_another_host(head, login)
    root_of_another_host_does_not_own_roots_job(head, login)
    bob_cannot_make_root_follow_links(network, head)

    assert [job(head, job_id)[name] for name in ("job_state", "Job_Name", "run_count")] == ["R", "STDIN", 1]
    seen = (network.home("alice") / "seen").read_text().replace(f"mom_priv/jobs/{job_id}.SC", "its script")
    assert seen.split()[0] == str(USERS["alice"])
    cookie = seen.partition("PBS_JOBCOOKIE=")[2].split()[0]
    keys = [line for line in head.run(f"cat {PBS_HOME}/trust/*").split() if len(line) == 64]
    assert not [secret for secret in (token[-32:], "socket:", "/trust", "_priv", *keys) if secret in seen]
    logs = head.log() + head.run(f"cat {PBS_HOME}/server_priv/accounting/*")
    assert not [secret for secret in (token[-32:], cookie, "swordfish", "MUNGE:", *keys) if secret in logs]
    doctor_names_each_fault(head)
