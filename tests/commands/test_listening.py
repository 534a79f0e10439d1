"""psd listens on an interface, by its name, and on IPv6 addresses."""

import itertools
import os
import socket
import subprocess
from pathlib import Path

import pytest
from support.processes import BUILD, TIMEOUT, environment, run

NUMBERS = itertools.count()


def loopback_has_ipv6():
    path = Path("/proc/net/if_inet6")
    return path.exists() and "lo" in path.read_text().split()


needs_ipv6 = pytest.mark.skipif(not loopback_has_ipv6(), reason="this host has no IPv6")


def port_of(address):
    return int(address.rpartition(":")[2])


@needs_ipv6
def test_an_interface_is_served_on_one_port_of_all_its_addresses(processes):
    shard = processes.shard(address="lo:0")
    port = port_of(shard.address)
    assert shard.address == f"127.0.0.1:{port}"
    run("psctl", "--servers", shard.address, "declare", "w", "--shape", 1)
    assert "w" in run("psctl", "--servers", f"[::1]:{port}", "ls", PS_TRANSPORTS="grpc").stdout.split()


@needs_ipv6
def test_an_ipv6_address_is_served(processes):
    shard = processes.shard(address="[::1]:0")
    assert shard.address.startswith("[::1]:")
    run("psctl", "--servers", shard.address, "declare", "w", "--shape", 1, PS_TRANSPORTS="grpc")


@needs_ipv6
@pytest.mark.parametrize("family, host", [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")])
def test_a_port_that_is_taken_on_any_address_of_the_interface_is_refused(family, host):
    with socket.create_server((host, 0), family=family) as other:
        address = f"lo:{other.getsockname()[1]}"
        message = run("psd", "--listen", address, status=1).stderr
    assert message == f"psd: cannot listen on {address}: address in use\n"


class Host:
    """A network namespace."""

    def __init__(self, processes):
        self.processes, self.name = processes, f"psd-listening-{os.getpid()}-{next(NUMBERS)}"

    def ip(self, words):
        subprocess.run(["ip", "-n", self.name, *words.split()], check=True)

    def plug(self, device, *addresses):
        """The device gets these addresses and no others."""
        self.ip(f"link set {device} addrgenmode none")
        for address in addresses:
            self.ip(f"address add {address} dev {device}" + " nodad" * (":" in address))
        self.ip(f"link set {device} up")

    def psd(self, address):
        """Returns the first line that it prints."""
        process = self.processes.start(
            "/usr/bin/env",
            "ip",
            "netns",
            "exec",
            self.name,
            BUILD / "psd",
            "--listen",
            address,
            "--insecure",
            LC_ALL="C",
        )
        return process.stderr.readline().strip()

    def reaches(self, address):
        command = ["ip", "netns", "exec", self.name, BUILD / "psctl", "--servers", address]
        done = subprocess.run(
            [*command, "--timeout", "20", "declare", "w", "--shape", "1"],
            env=environment(),
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
        assert done.returncode == 0, done.stderr
        return True


@pytest.fixture
def hosts(processes):
    """A server and a client, joined by a veth pair whose ends are called `wire` and `cable`."""
    made = []
    try:
        for host in Host(processes), Host(processes):
            if subprocess.run(f"ip netns add {host.name}", shell=True, capture_output=True).returncode:
                pytest.skip("network namespaces cannot be made here; that takes root and iproute2")
            made.append(host)
            host.ip("link set lo up")  # gRPC uses IPv6 only where ::1 exists
        made[0].ip(f"link add wire type veth peer name cable netns {made[1].name}")
        yield made
    finally:
        for host in made:
            subprocess.run(["ip", "netns", "delete", host.name], check=True)


@needs_ipv6
def test_another_host_reaches_every_address_of_the_interface(hosts):
    server, client = hosts
    server.plug("wire", "fe80::1/64", "2001:db8::1/64", "192.0.2.1/24", "192.0.2.3/24", "192.0.2.3/25")
    server.ip("address add 192.0.2.5/24 dev wire label wire:1")
    client.plug("cable", "fe80::2/64", "2001:db8::2/64", "192.0.2.2/24")
    line = server.psd("wire:0")
    assert line.startswith("listening on 192.0.2.")
    for host in "192.0.2.1", "192.0.2.3", "192.0.2.5", "[2001:db8::1]", "[fe80::1%cable]":
        assert client.reaches(f"{host}:{port_of(line)}")


def test_the_addresses_of_other_interfaces_are_left_alone(hosts):
    server, _ = hosts
    server.ip("link add wire2 type veth peer name wire3")
    server.plug("wire", "192.0.2.1/24")
    server.plug("wire2", "198.51.100.1/24")
    assert server.psd("wire:7000") == "listening on 192.0.2.1:7000"
    assert server.psd("wire2:7000") == "listening on 198.51.100.1:7000"


@needs_ipv6
@pytest.mark.parametrize("address", ["wire:7000", "[fe80::1%wire]:7000"])
def test_a_link_local_address_is_announced_with_its_scope(hosts, address):
    server, client = hosts
    server.plug("wire", "fe80::1/64")
    client.plug("cable", "fe80::2/64")
    assert server.psd(address) == "listening on [fe80::1%wire]:7000"
    assert server.reaches("[fe80::1%wire]:7000")
    assert client.reaches("[fe80::1%cable]:7000")


def test_an_interface_without_addresses_and_an_unknown_name_are_explained(hosts):
    server, _ = hosts
    assert server.psd("wire:0") == "psd: cannot listen on wire:0: the interface wire has no address"
    assert server.psd("wire9:0").startswith(
        "psd: cannot listen on wire9:0: wire9 is no interface, and as a host: "
    )
