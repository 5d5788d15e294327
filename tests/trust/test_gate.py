"""Who gets in at the server's port for daemons, and as what."""

import asyncio
from contextlib import closing
from types import SimpleNamespace

import pytest

from pbspy.ifl import protocol
from pbspy.link import channel, network
from pbspy.link.channel import Distrust
from pbspy.link.listener import TlsListener
from pbspy.link.tls import MOM, SCHEDULER, SERVER, Credentials, Peer, client_context
from pbspy.model.decisions import Changes, Query
from pbspy.model.hook import Found, Read
from pbspy.model.orders import Forget, Hello, Order, Report, Start, Welcome
from pbspy.model.run import Phase, RunId
from pbspy.mom.tm.sisters import Answer, Ask, Sisters
from pbspy.trust import certificates, enrolment
from tests.support.waiting import until


async def hello(head, credentials, name):
    link = await head.call(credentials, MOM)
    link.send(Hello(name, "15002", "spool", {"ncpus": 4}, ()))
    return link


async def next_of(link, kind):
    async for order in link.messages(Order):
        if isinstance(order, kind):
            return order
    return None


def is_welcome(head, credentials, name):
    async def ask():
        link = await hello(head, credentials, name)
        try:
            return bool(await next_of(link, Welcome))
        finally:
            link.close()

    return asyncio.run(ask())


def test_a_token_is_for_the_named_hosts_each_once(head):
    token = head.invite("a[1-2]")
    assert is_welcome(head, head.join("a1", token), "a1")
    for name, wrong in ("a1", token), ("a3", token), ("a2", token._replace(secret="0" * 32)), ("a2\n", token):
        with pytest.raises(Distrust, match="the token has expired, has been used, or is not for"):
            head.join(name, wrong)
    with pytest.raises(Distrust):
        head.join("a2", token._replace(role=SERVER))
    assert is_welcome(head, head.join("a2", token), "a2")


def test_a_token_expires(head):
    token = head.invite("--valid", "1", "late")
    asyncio.run(asyncio.sleep(1))
    with pytest.raises(Distrust, match="expired"):
        head.join("late", token)


def test_a_server_that_does_not_fit_the_pin_is_told_nothing(head):
    token = head.invite("pinned")
    with pytest.raises(OSError, match="not the server that made this token"):
        head.join("pinned", token._replace(pin="0" * 40))
    head.join("pinned", token)


def test_a_token_survives_being_pasted(head):
    token = head.invite("pasted")
    text = token.spelled()
    for pasted in f"\ufeff{text}\r\n", f"\n\t{text[:50]}\n{text[50:]} ", text.upper():
        assert enrolment.JoinToken.parse(pasted) == token
    assert not any(map(enrolment.JoinToken.parse, ["", text[:-1], text + text]))


def test_a_node_cannot_pose_as_another_or_as_the_scheduler(head):
    node, _ = head.join("b1"), head.join("b2")
    assert not is_welcome(head, node, "b2")
    with pytest.raises(Distrust, match="the certificate of mom b1 is no good for 'sched'"):
        asyncio.run(head.call(node, SCHEDULER))
    with pytest.raises(Distrust, match="no good for 'mom'"):
        asyncio.run(head.call(Credentials(head.cluster.home, SCHEDULER), MOM))


def test_a_node_cannot_pose_as_the_server(head):
    node, other, heard = head.join("c1"), head.join("c2"), []

    async def serve(link):
        heard.append(link)

    async def call():
        with closing(TlsListener(("127.0.0.1", 0), node.listening, serve)) as listener:
            await network.call_leader(listener.address, other.calling, MOM)

    with pytest.raises(Distrust, match="answers with the certificate of mom c1"):
        asyncio.run(call())
    assert not heard


def test_no_certificate_an_expired_one_and_a_strangers_are_all_shut_out(head, tmp_path):
    holder = certificates.holder_of(head.join("d1").path)
    certificates.create_authority(tmp_path, "head")
    nameless = SimpleNamespace(calling=client_context())
    stranger = head.issue(holder, authority=certificates.Authority(tmp_path))
    nameless.calling.load_verify_locations(head.trust / "ca.crt")
    for credentials in nameless, head.issue(holder, seconds=-60), stranger:
        for purpose in MOM, enrolment.RENEW, SCHEDULER:
            with pytest.raises(ConnectionResetError):
                asyncio.run(head.call(credentials, purpose))
    assert is_welcome(head, head.issue(holder), "d1")


def test_a_node_can_neither_report_nor_read_for_another(head):
    honest, nosy = head.join("e1"), head.join("e2")
    job_id = head.cluster.submit("true", "-v", "WORD=swordfish")

    async def story():
        own, other = await hello(head, honest, "e1"), await hello(head, nosy, "e2")
        await asyncio.gather(next_of(own, Welcome), next_of(other, Welcome))
        with head.cluster.connect() as client:
            client.start_job(job_id, "(e1:ncpus=1)")
        run = (await next_of(own, Start)).job.run_id
        other.send(Report(run, Phase.DELIVERED, exit_status=9))
        assert await next_of(other, Forget) == Forget(run)
        answers = []
        for link in own, other:
            link.send(Read("job", job_id, as_text=True))
            answers.append(str(await next_of(link, Found)))
            link.close()
        return answers

    assert ["swordfish" in answer for answer in asyncio.run(story())] == [True, False]
    assert head.cluster.job(job_id)["job_state"] == "R"


def test_an_old_certificate_is_renewed_with_a_new_key_and_revocation_ends_both(head):
    old = head.issue(certificates.holder_of(head.join("f1").path))
    node = head.credentials(old.path.read_bytes())

    async def renew():
        renewing = asyncio.create_task(enrolment.keep_renewed(node, head.servers))
        await asyncio.to_thread(until, lambda: certificates.seconds_left(node.path) > 364 * 86400)
        renewing.cancel()

    async def revoke_while_connected():
        link = await hello(head, node, "f1")
        assert await next_of(link, Welcome)
        head.cluster.run("pbspy", "revoke", "f1")
        assert await next_of(link, Welcome) is None

    asyncio.run(renew())
    assert node.path.read_bytes()[:200] != old.path.read_bytes()[:200]
    asyncio.run(revoke_while_connected())
    assert is_welcome(head, head.join("f1"), "f1")
    for credentials in old, node:
        for purpose in MOM, enrolment.RENEW:
            with pytest.raises(Distrust, match="revoked or replaced"):
                asyncio.run(head.call(credentials, purpose))


def test_the_server_renews_its_own_certificate(head):
    assert certificates.seconds_left(head.trust / "server.pem") > 364 * 86400


def test_only_a_servers_host_may_schedule(head):
    async def first_changes(credentials):
        link = await head.call(credentials, SCHEDULER)
        link.send(Query())
        try:
            return await link.receive(Changes)
        finally:
            link.close()

    assert asyncio.run(first_changes(Credentials(head.cluster.home, SCHEDULER))).server.name == "head"
    with pytest.raises(Distrust, match="neither PBS_PRIMARY nor PBS_SECONDARY"):
        asyncio.run(first_changes(head.issue(Peer(SCHEDULER, "retired", ""))))


def test_a_sister_answers_only_the_moms_of_the_run(head):
    first, sister = Peer(MOM, "g1", "aa"), Peer(MOM, "g2", "bb")
    run_id = RunId("1.head", 1)
    addresses = {peer.name: network.sister_address(peer, 15002) for peer in (first, sister)}
    run = SimpleNamespace(
        stored=SimpleNamespace(order=SimpleNamespace(addresses=addresses)),
        job=SimpleNamespace(run=SimpleNamespace(moms=("g1", "g2"))),
    )

    async def obey(*_):
        return "done"

    async def ask(holder, question, about=run_id):
        serve = Sisters(obey, {run_id: run}, None).serve
        with closing(TlsListener(("127.0.0.1", 0), head.issue(sister).listening, serve)) as listener:
            address = listener.address
            link = await channel.connect_tls(address, head.issue(holder).calling, "sister", lambda _: True)
            link.send(Ask(0, about, question))
            answer = await link.receive(Answer)
            link.close()
            return answer.value

    spawn = '["spawn", "ticket", ["true"], {}, {}]'
    assert asyncio.run(ask(first, spawn)) == asyncio.run(ask(first, '["relay", "g1", 0, 0, "x"]')) == '"done"'
    for refused in (
        ask(Peer(MOM, "g3", "aa"), spawn),
        ask(first._replace(membership="older"), spawn),
        ask(first._replace(role=SCHEDULER), spawn),
        ask(first, spawn, RunId("2.head", 1)),
        ask(first, '["relay", "g2", 0, 0, "x"]'),
    ):
        assert asyncio.run(refused) == "null"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["invite", "a b"], "not a host name"),
        (["invite", "--valid", "25:00:00", "n1"], "1 to 86400 seconds"),
        (["invite", "--server", "n1"], "neither PBS_PRIMARY nor PBS_SECONDARY"),
        (["revoke", "nobody"], "neither joined nor been invited"),
        (["join"], "not a token"),
    ],
)
def test_a_mistake_is_named(head, arguments, cause):
    assert cause in head.cluster.run("pbspy", *arguments, check=False).stderr


def test_a_new_site_has_a_default_queue(head):
    with head.cluster.connect() as client:
        assert client.status(protocol.STATUS_SERVER)[0].as_dict()["default_queue"] == "workq"
