"""A real etcd on free ports."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile

import pytest
from support.processes import ROOT, TIMEOUT
from support.waiting import until


def reserve_port(processes):
    """An address that stays free for a server which sets SO_REUSEADDR, until the test ends."""
    placeholder = processes.kept.enter_context(socket.socket())
    placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    placeholder.bind(("127.0.0.1", 0))
    return f"127.0.0.1:{placeholder.getsockname()[1]}"


def program(name):
    places = os.pathsep.join([os.environ["PATH"], f"{ROOT}/build/programs/etcd/usr/bin"])
    return shutil.which(name, path=places) or pytest.skip(f"{name} is not installed")


class Member:
    def __init__(self, etcd, name, address, peer_address):
        self.etcd, self.name, self.address, self.peer_url = etcd, name, address, f"http://{peer_address}"
        self.directory = etcd.directory + "/" + name

    def start(self):
        etcd, url = self.etcd, self.etcd.scheme + self.address
        members = ",".join(f"{member.name}={member.peer_url}" for member in etcd.members)
        command = [
            *etcd.prefix,
            program("etcd"),
            *("--name", self.name, "--data-dir", self.directory, "--initial-cluster", members),
            *("--listen-client-urls", url, "--advertise-client-urls", url),
            *("--listen-peer-urls", self.peer_url, "--initial-advertise-peer-urls", self.peer_url),
            *("--heartbeat-interval", "30", "--election-timeout", "300", *map(str, etcd.flags)),
        ]
        with open(etcd.processes.directory / f"etcd-{self.name}.log", "a") as log:
            self.process = subprocess.Popen(command, env={"PATH": os.environ["PATH"]}, stderr=log)
        etcd.processes.started.append(self.process)

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait(TIMEOUT)


class Etcd:
    """Given a host, it listens there at `address`. `tls` is (ca, cert, key), which clients show too."""

    def __init__(self, processes, n_members=1, host=None, address=None, tls=None):
        self.processes, self.prefix, self.flags, self.client_flags = (
            processes,
            host.prefix if host else [],
            [],
            [],
        )
        # Its disk is not under test, and a busy one would make it slow.
        self.directory = processes.kept.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
        self.scheme = "https://" if tls else "http://"
        if tls:
            ca, cert, key = tls
            self.flags = [
                "--cert-file",
                cert,
                "--key-file",
                key,
                "--trusted-ca-file",
                ca,
                "--client-cert-auth",
            ]
            self.client_flags = ["--cacert", ca, "--cert", cert, "--key", key]
        self.members = [
            Member(self, f"m{i}", address or reserve_port(processes), reserve_port(processes))
            for i in range(n_members)
        ]
        self.addresses = ",".join(member.address for member in self.members)
        self.start()

    def start(self):
        for member in self.members:
            member.start()
        until(lambda: self.ctl("get", "nothing", check=False) is not None)

    def kill(self):
        for member in self.members:
            member.kill()

    def ctl(self, *arguments, check=True):
        endpoints = ",".join(self.scheme + member.address for member in self.members)
        done = subprocess.run(
            [
                *self.prefix,
                program("etcdctl"),
                "--endpoints",
                endpoints,
                *map(str, self.client_flags),
                *arguments,
            ],
            env={"PATH": os.environ["PATH"]},
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
        assert not check or done.returncode == 0, done.stderr
        return done.stdout if done.returncode == 0 else None
