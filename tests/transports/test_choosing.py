"""Which transport a client takes, how that is forced, and how it is shown."""

import os
import shutil
import subprocess
import tempfile

import adders
import pytest
from support.processes import BUILD, Cluster
from support.waiting import until

NOBODY = 65534


def listening(process):
    return next(line for line in process.stderr if line.startswith("listening on ")).split()[-1]


@pytest.mark.parametrize(
    "asked, served, taken",
    [
        ("", "shm,grpc", "shm"),
        ("grpc", "shm,grpc", "grpc"),
        ("shm", "shm,grpc", "shm"),
        ("grpc,shm", "shm,grpc", "grpc"),
        (" shm , grpc", "shm,grpc", "shm"),
        ("mpi,shm,grpc", "shm,grpc", "shm"),
        ("", "grpc", "grpc"),
        ("shm,grpc", "grpc", "grpc"),
        ("tcp", "shm,tcp", "tcp"),
        ("tcp,shm", "shm,tcp", "tcp"),
        ("tcp,shm", "shm", "shm"),
        ("shm,tcp", "tcp", "tcp"),
        ("grpc,tcp", "tcp", "grpc"),
        ("tcp,shm,grpc", "shm", "shm"),
    ],
)
def test_a_client_takes_the_first_transport_of_its_list_that_works(processes, asked, served, taken):
    adder = adders.start(processes, processes.shard("--transports", served).address, PS_TRANSPORTS=asked)
    assert adders.line(adder) == taken
    adders.train([adder], 2)
    adders.finish([adder])


def test_shm_is_chosen_by_default_also_through_a_unix_socket(processes, tmp_path):
    shards = [processes.shard("--shard", "0/2"), processes.shard("--shard", "1/2", address="unix:socket")]
    adder = adders.start(processes, Cluster(shards).servers)
    assert adders.line(adder) == "shm shm"
    adders.finish([adder])


def test_status_shows_what_each_client_uses(processes):
    cluster = processes.cluster()
    ways = [("shm", 1), ("grpc", 1), ("shm", 1), ("grpc", 4), ("shm", 2)]
    team = [
        adders.start(processes, cluster.servers, PS_RANK=rank, PS_TRAINERS=5, PS_TRANSPORTS=name, PS_LANES=n)
        for rank, (name, n) in enumerate(ways)
    ]
    assert [adders.line(adder) for adder in team] == [name for name, _ in ways]
    adders.train(team, 2)

    (shard,) = cluster.json("status")
    assert [client for client in shard["clients"] if client["rank"] >= 0] == [
        dict(rank=rank, transport=name, lanes=n) for rank, (name, n) in enumerate(ways)
    ]
    lines = [line.strip() for line in cluster.psctl("status", PS_TRANSPORTS="grpc").stdout.splitlines()]
    assert {line for line in lines if line.startswith("over ")} == {
        "over shm: ranks 0 and 2",
        "over grpc: rank 1; 1 observer",
        "over grpc in 4 lanes: rank 3",
        "over shm in 2 lanes: rank 4",
    }
    adders.finish(team)


@pytest.mark.parametrize("asked, name", [("udp", "udp"), ("shm,rdma", "rdma"), ("shm,", "")])
def test_an_unknown_transport_is_refused_by_name(processes, asked, name):
    adder = adders.start(processes, processes.shard().address, PS_TRANSPORTS=asked)
    assert adders.line(adder) == (
        f"PS_INVALID: PS_TRANSPORTS: unknown transport '{name}'; there are grpc, tcp, shm and mpi"
    )


def test_forcing_shm_on_a_shard_without_it_names_the_shard_and_the_flag(processes):
    shards = [processes.shard("--shard", "0/2"), processes.shard("--shard", "1/2", "--transports", "grpc")]
    message = adders.line(adders.start(processes, Cluster(shards).servers, PS_TRANSPORTS="shm"))
    assert message.startswith(f"PS_CONFLICT: shard 1 at {shards[1].address}")
    assert "PS_TRANSPORTS asks for shm, but the server's --transports does not have it" in message


@pytest.mark.parametrize("lanes", [1, 3])
def test_trainers_with_one_shard_on_shm_and_one_on_grpc_get_exact_values(processes, lanes):
    shards = [processes.shard("--shard", "0/2"), processes.shard("--shard", "1/2", "--transports", "grpc")]
    team = [
        adders.start(processes, Cluster(shards).servers, PS_RANK=rank, PS_TRAINERS=2, PS_LANES=lanes)
        for rank in range(2)
    ]
    assert [adders.line(adder) for adder in team] == ["shm grpc"] * 2
    adders.train(team, 30)
    adders.finish(team)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start processes as other users")
def test_shm_works_when_psd_and_the_client_are_different_users(processes):
    def as_user(user, *command):
        words = f"/usr/bin/env setpriv --reuid {user} --regid {user} --clear-groups".split()
        return processes.start(*words, *command, PS_TRANSPORTS="shm")

    with tempfile.TemporaryDirectory() as directory:  # the build may lie where they cannot look
        os.chmod(directory, 0o755)
        psd, psctl = (shutil.copy(BUILD / name, directory) for name in ("psd", "psctl"))
        server = as_user(NOBODY, psd, "--listen", "127.0.0.1:0")
        address = listening(server)
        adder = adders.start(processes, address)
        assert adders.line(adder) == "shm"
        adders.train([adder], 2)
        output, errors = as_user(NOBODY - 1, psctl, "--servers", address, "status").communicate()
        assert "over shm: rank 0; 1 observer" in output, errors
        adders.finish([adder])


@pytest.fixture
def hosts():
    """Four network namespaces on one bridge, which is in the first. Host N has the address 192.0.2.N+1.
    Each is given as the words that run a command there."""

    def ip(name, words):
        subprocess.run(["ip", "-n", name, *words.split()], check=True)

    names = []
    try:
        for number in range(4):
            name = f"psd-choosing-{os.getpid()}-{number}"
            if subprocess.run(f"ip netns add {name}", shell=True, capture_output=True).returncode:
                pytest.skip("network namespaces cannot be made here; that takes root and iproute2")
            names.append(name)
            if number:
                ip(names[0], f"link add port{number} type veth peer name wire netns {name}")
                ip(names[0], f"link set port{number} master wire up")
            else:
                ip(name, "link add wire type bridge")
            ip(name, f"address add 192.0.2.{number + 1}/24 dev wire")
            ip(name, "link set wire up")
            ip(name, "link set lo up")
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=True)


@pytest.fixture
def servers(processes, hosts):
    """Two shards, on the first two hosts."""
    shards = [
        processes.start(
            "/usr/bin/env",
            *hosts[i],
            BUILD / "psd",
            "--listen",
            f"192.0.2.{i + 1}:0",
            f"--shard={i}/2",
            "--insecure",
        )
        for i in range(2)
    ]
    return ",".join(map(listening, shards))


@pytest.mark.parametrize(
    "places, taken",
    [((2, 3), ["tcp tcp", "tcp tcp"]), ((0, 1), ["shm tcp", "tcp shm"])],
    ids=["apart", "beside_a_shard"],
)
def test_trainers_take_tcp_to_shards_in_other_network_namespaces(processes, hosts, servers, places, taken):
    team = [
        adders.start(processes, servers, prefix=hosts[place], PS_RANK=rank, PS_TRAINERS=2)
        for rank, place in enumerate(places)
    ]
    assert all(adders.line(adder) for adder in team)
    adders.train(team, 10)
    until(lambda: [adders.transports(adder) for adder in team] == taken)
    adders.train(team, 10)
    adders.finish(team)


def test_forcing_shm_from_another_network_namespace_says_why_it_cannot_work(processes, hosts, servers):
    message = adders.line(adders.start(processes, servers, prefix=hosts[0], PS_TRANSPORTS="shm"))
    assert message.startswith("PS_CONFLICT: shard 1 at 192.0.2.2:")
    assert "asks for shm, but the server is on another host, or in another network namespace" in message
