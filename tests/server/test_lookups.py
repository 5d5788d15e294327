"""A name service that hangs about one user or host delays nobody else."""

import asyncio
import shutil
import socket
import subprocess
import threading

import pytest

from pbspy.ifl import protocol
from pbspy.server.names import host_names
from pbspy.server.names.host_names import HostNames
from pbspy.server.names.lookups import Lookups
from tests.support.accounts import acting_as
from tests.support.machine import unavailable
from tests.support.waiting import until

HANGING_GROUPS = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <grp.h>
#include <string.h>
#include <unistd.h>
int getgrouplist(const char *user, gid_t group, gid_t *groups, int *count) {
    if (!strcmp(user, "nobody"))
        for (close(creat(HERE "/asked", 0644)); access(HERE "/answer", F_OK);) usleep(20000);
    return ((typeof(&getgrouplist))dlsym(RTLD_NEXT, "getgrouplist"))(user, group, groups, count);
}
"""


@pytest.fixture
def answer():
    yield (answer := threading.Event())
    answer.set()


def test_many_who_ask_about_one_name_share_a_lookup_and_a_missing_name_is_asked_again(answer):
    asked = []

    def look_up(name):
        asked.append(name)
        if name == "carol":
            answer.wait()
        return None if name == "new" else name.upper()

    async def story():
        lookups = Lookups(look_up, 3600)
        carols = asyncio.gather(*(lookups.get("carol") for _ in range(1000)))
        with pytest.raises(TimeoutError):
            await lookups.get("carol", 0.01)
        assert [await lookups.get(name) for name in ("bob", "bob", "new", "new")] == [
            "BOB",
            "BOB",
            None,
            None,
        ]
        answer.set()
        assert set(await carols) == {"CAROL"}

    asyncio.run(story())
    assert sorted(asked) == ["bob", "carol", "new", "new"]


def test_hosts_whose_names_hang_delay_no_other_host_and_a_name_must_lead_back(monkeypatch, answer):
    names = {"192.0.2.1": "login", "192.0.2.2": "liar"}

    def by_address(address):
        if address not in names:
            answer.wait()
            raise socket.herror
        return names[address], [], []

    def by_name(name):
        if name == "standby":
            answer.wait()
        return name, [], {"login": ["192.0.2.1"], "standby": ["192.0.2.9"]}.get(name, [])

    monkeypatch.setattr(socket, "gethostbyaddr", by_address)
    monkeypatch.setattr(socket, "gethostbyname_ex", by_name)
    monkeypatch.setattr(host_names, "FIRST_ANSWER_SECONDS", 0.01)

    async def story():
        hosts = HostNames("head", ["head", "standby"])
        addresses = [f"198.51.100.{n}" for n in range(50)]
        hanging = asyncio.gather(*map(hosts.name_of, addresses))
        assert [await hosts.name_of(address) for address in names] == ["login", "192.0.2.2"]
        answer.set()
        assert await hanging == addresses
        while await hosts.name_of("192.0.2.9") != "standby":
            await asyncio.sleep(0.01)

    asyncio.run(story())


def test_the_server_serves_others_while_one_users_groups_hang(make_cluster):
    if not shutil.which("gcc"):
        unavailable("gcc is not installed")
    cluster = make_cluster(start=False)
    library = cluster.work / "hanging.so"
    build = "gcc", "-shared", "-fPIC", f'-DHERE="{cluster.work}"', "-o", library, "-x", "c", "-", "-ldl"
    subprocess.run(build, input=HANGING_GROUPS, text=True, check=True)
    cluster.run("pbspy", "up", "--home", cluster.home, "--port", 0, env={"LD_PRELOAD": str(library)})
    with acting_as("nobody"):
        clients = [cluster.connect() for _ in range(40)]
    try:
        for client in clients:
            client.connection.send(protocol.QUEUE_JOB, ("", "", []))
        until((cluster.work / "asked").exists, "the lookup")
        assert cluster.submit("true", "-h")
    finally:
        (cluster.work / "answer").touch()
        for client in clients:
            client.close()
