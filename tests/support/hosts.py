"""Test hosts: network namespaces that reach nothing but each other."""

import itertools
import os
import subprocess
from pathlib import Path

import pytest
from support.processes import BUILD, TIMEOUT, environment

NUMBERS = itertools.count()


def loopback_has_ipv6():
    path = Path("/proc/net/if_inet6")
    return path.exists() and "lo" in path.read_text().split()


needs_ipv6 = pytest.mark.skipif(not loopback_has_ipv6(), reason="this host has no IPv6")


def port_of(address):
    return int(address.rpartition(":")[2])


class Host:
    """A network namespace. `prefix` begins a command line that runs in it."""

    def __init__(self, processes):
        self.processes, self.name = processes, f"psd-host-{os.getpid()}-{next(NUMBERS)}"
        self.prefix = ["/usr/bin/env", "nsenter", f"--net=/run/netns/{self.name}", "unshare", "--mount"]

    def ip(self, words):
        subprocess.run(["ip", "-n", self.name, *words.split()], check=True)

    def plug(self, device, *addresses):
        """The device gets these addresses and no others."""
        self.ip(f"link set {device} addrgenmode none")
        for address in addresses:
            self.ip(f"address add {address} dev {device}" + " nodad" * (":" in address))
        self.ip(f"link set {device} up")

    def replace(self, path, text):
        """The programs that are started from now on find `text` in that file."""
        own = self.processes.directory / f"{self.name}-{Path(path).name}"
        own.write_text(text)
        script = 'mount --no-mtab --bind "$1" "$2" && shift 2 && exec "$@"'
        self.prefix += ["sh", "-c", script, "sh", own, path]

    def rename(self, name):
        """The programs that are started from now on find that to be the host's name."""
        self.prefix += ["unshare", "--uts", "sh", "-c", 'hostname "$1" && shift && exec "$@"', "sh", name]

    def start(self, *command, **variables):
        return self.processes.start(*self.prefix, *command, **variables)

    def psd(self, address, *flags):
        """Returns the first line that it prints."""
        process = self.start(BUILD / "psd", "--listen", address, "--insecure", *flags, LC_ALL="C")
        return process.stderr.readline().strip()

    def psctl(self, address, *arguments, status=0, **variables):
        done = subprocess.run(
            [*self.prefix, BUILD / "psctl", "--servers", address, *map(str, arguments)],
            env=environment(**variables),
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
        assert status in (None, done.returncode), done.stderr
        return done

    def reaches(self, address):
        return self.psctl(address, "--timeout", 20, "declare", "w", "--shape", 1)


def make_host(processes):
    host = Host(processes)
    if subprocess.run(f"ip netns add {host.name}", shell=True, capture_output=True).returncode:
        pytest.skip("network namespaces cannot be made here; that takes root and iproute2")
    processes.kept.callback(subprocess.run, ["ip", "netns", "delete", host.name], check=True)
    host.ip("link set lo up")  # gRPC uses IPv6 only where ::1 exists
    return host


@pytest.fixture
def hosts(processes):
    """A server and a client, joined by a veth pair whose ends are called `wire` and `cable`."""
    made = [make_host(processes), make_host(processes)]
    made[0].ip(f"link add wire type veth peer name cable netns {made[1].name}")
    return made


class Mesh:
    """A host for each letter, with a wire between any two. A cut wire loses packets in silence."""

    def __init__(self, processes, letters):
        self.hosts = {letter: make_host(processes) for letter in letters}
        self.addresses = {letter: f"192.0.2.{number}" for number, letter in enumerate(letters, 1)}
        for one, other in itertools.combinations(letters, 2):
            self.hosts[one].ip(
                f"link add to-{other} type veth peer name to-{one} netns {self.hosts[other].name}"
            )
        for one, other in itertools.permutations(letters, 2):
            self.hosts[one].ip(
                f"address add {self.addresses[one]} peer {self.addresses[other]} dev to-{other}"
            )
            self.hosts[one].ip(f"link set to-{other} up")

    def cut(self, wires):
        for one, other in [*wires, *(wire[::-1] for wire in wires)]:
            self.hosts[one].ip(f"neighbour replace {self.addresses[other]} lladdr 2:0:0:0:0:1 dev to-{other}")

    def mend(self, wires):
        for one, other in [*wires, *(wire[::-1] for wire in wires)]:
            self.hosts[one].ip(f"neighbour delete {self.addresses[other]} dev to-{other}")


@pytest.fixture
def named_hosts(hosts):
    """The same two, which know each other as a and b."""
    for host, name, device, number in zip(hosts, "ab", ["wire", "cable"], [1, 2], strict=True):
        host.plug(device, f"192.0.2.{number}/24")
        host.replace("/etc/hosts", "127.0.0.1 localhost\n192.0.2.1 a\n192.0.2.2 b\n")
        host.rename(name)
    return hosts
