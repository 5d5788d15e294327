"""A real server with a TLS port on loopback. It needs no root, so its home is laid out here."""

import asyncio
import json
import subprocess
import time

import pytest

from pbspy.link import network
from pbspy.link.tls import AUTHORITY_FILE, MOM, Credentials, trust_folder
from pbspy.tool.host.home import Home
from pbspy.tool.onehost.port import reserve_port
from pbspy.trust import certificates, enrolment
from tests.support.cluster import SCRIPTS
from tests.support.waiting import until


class Head:
    def __init__(self, cluster, port, link_port):
        self.cluster, self.trust = cluster, trust_folder(cluster.home)
        home = Home(cluster.home)
        home.lay_out()
        home.update_conf(
            {
                "PBS_SERVER": "head",
                "PBS_PRIMARY": "localhost",
                "PBS_HOME": str(home.path),
                "PBSPY_LISTEN": "127.0.0.1",
                "PBS_BATCH_SERVICE_PORT": port,
                "PBSPY_LINK_PORT": link_port,
                "PBS_SUPPORTED_AUTH_METHODS": "resvport,munge",
                "PBSPY_MUNGE_SOCKET": str(home.path / "munge.sock"),
            }
        )
        self.servers = [("localhost", int(link_port))]
        certificates.create_authority(self.trust, "head")
        self.authority = certificates.Authority(self.trust)
        self.authority.equip("localhost")

    def invite(self, *arguments):
        return enrolment.JoinToken.parse(self.cluster.run("pbspy", "invite", *arguments).stdout)

    def token_for(self, name):
        """What `invite` does, without the cost of a command."""
        token = enrolment.JoinToken.new(MOM, self.servers, self.authority.certificate)
        asked = {"role": MOM, "names": [name], "digest": enrolment.digest_of(token.secret), "seconds": 3600}
        with self.cluster.connect() as client:
            client.call("invite", json.dumps(asked))
        return token

    def credentials(self, pem, role=MOM):
        home = self.cluster.folder / f"host{time.monotonic_ns()}"
        home.mkdir()
        certificates.save_secret(trust_folder(home) / AUTHORITY_FILE, self.authority.certificate)
        certificates.save_secret(trust_folder(home) / f"{role}.pem", pem)
        return Credentials(home, role)

    def join(self, name, token=None):
        token, key = token or self.token_for(name), certificates.new_key()
        authority = asyncio.run(enrolment.fetch_authority(token))
        grant = asyncio.run(enrolment.join(token, authority, name, key.public))
        assert not (grant.authority_key or grant.database_url)
        return self.credentials(key.private + grant.certificate)

    def issue(self, holder, seconds=3600, authority=None):
        key = certificates.new_key()
        certificate = (authority or self.authority).issue(holder, key.public, time.time() + seconds)
        return self.credentials(key.private + certificate, holder.role)

    def call(self, credentials, purpose):
        return network.find_leader(self.servers, credentials.calling, purpose)


@pytest.fixture(scope="module")
def ports():
    with (
        reserve_port("127.0.0.1", 0, or_any=False) as one,
        reserve_port("127.0.0.1", 0, or_any=False) as other,
    ):
        yield str(one.getsockname()[1]), str(other.getsockname()[1])


@pytest.fixture(scope="module")
def head(make_module_cluster, ports):
    head = Head(make_module_cluster(start=False), *ports)
    run = head.cluster.run
    # The server's own certificate is old when it starts.
    key, holder = certificates.new_key(), certificates.holder_of(head.trust / "server.pem")
    expired = head.authority.issue(holder, key.public, time.time() - 60)
    certificates.save_secret(head.trust / "server.pem", key.private + expired)
    with subprocess.Popen([SCRIPTS / "pbs_server"], env=head.cluster.env) as server:
        try:
            until(lambda: run("qstat", "-B", check=False).returncode == 0, "the server")
            yield head
        finally:
            server.kill()
