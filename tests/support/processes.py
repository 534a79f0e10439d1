"""Starts the built programs, and ends whatever a test leaves running."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import threading
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PSD_BUILD", ROOT / "build"))
SANITIZED = BUILD.name in ("build-address", "build-thread")
_OPTIONS = json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
HIDES_GRPC = next(option["value"] for option in _OPTIONS if option["name"] == "hide_grpc")
TIMEOUT = int(os.environ.get("PSD_TEST_TIMEOUT", 900 if SANITIZED else 180))  # turns a hang into a failure
BRIEFLY = 5 if SANITIZED else 2  # the timeout of a call that never ends, after others that must succeed


def slow(*values):
    """A case of a test that only the slow suite runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


def environment(**variables):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("PS_")}
    return clean | {name: str(value) for name, value in variables.items()}


def run(program, *arguments, status=0, stdin=None, **variables):
    """Runs a built program, which must exit with `status` unless that is None. Capitals are variables."""
    done = subprocess.run(
        [BUILD / program, *map(str, arguments)],
        env=environment(**variables),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    assert status in (None, done.returncode), done.stderr
    return done


def suspend(process):
    """Returns once it stands still. SIGSTOP goes to one thread, and the others go on until that one runs."""
    process.send_signal(signal.SIGSTOP)
    assert os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT).si_code == os.CLD_STOPPED


class Shard:
    """One psd. `log` has its standard error until it was ready, and all of it once it is stopped."""

    def __init__(self, processes, flags, address="127.0.0.1:0", program="psd", **variables):
        self.processes, self.flags, self.address, self.program = processes, flags, address, program
        self.placeholder = None
        self.start(**variables)

    def start(self, **variables):
        """Also starts it again after stop(), at the same address."""
        self.process = self.processes.start(self.program, "--listen", self.address, *self.flags, **variables)
        self.log = ""
        for line in self.process.stderr:
            self.log += line
            if line.startswith("listening on "):
                self.address = line.removeprefix("listening on ").strip()
                self.give_up_port()
                return
        raise AssertionError(f"psd did not start: {self.log}")

    def keep_port(self):
        """Keeps other sockets off the port while psd is down. It does not listen, so psd can bind too."""
        host, _, port = self.address.rpartition(":")
        if host == "127.0.0.1" and not self.placeholder:
            self.placeholder = socket.socket()
            self.placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            with contextlib.suppress(OSError):  # the test may have started another server there
                self.placeholder.bind((host, int(port)))

    def give_up_port(self):
        if self.placeholder:
            self.placeholder.close()
        self.placeholder = None

    def await_log(self, words):
        while words not in self.log:
            self.log += (line := self.process.stderr.readline())
            assert line, self.log

    def await_exit(self):
        """Returns the exit status."""
        overdue = threading.Timer(TIMEOUT, self.process.kill)
        overdue.start()
        self.log += self.process.stderr.read()
        overdue.cancel()
        status = self.process.wait(TIMEOUT)
        self.keep_port()
        return status

    def stop(self, how=signal.SIGTERM):
        # SIGCONT goes first, or it could cancel the stop that LeakSanitizer needs.
        self.process.send_signal(signal.SIGCONT)
        self.process.send_signal(how)
        status = self.await_exit()
        assert how != signal.SIGTERM or status == 0, self.log


class Cluster:
    def __init__(self, shards):
        self.shards = shards
        self.servers = ",".join(shard.address for shard in shards)

    def psctl(self, *arguments, **options):
        return run("psctl", "--servers", self.servers, *arguments, **options)

    def json(self, *arguments, **options):
        return json.loads(self.psctl("--json", *arguments, **options).stdout)


class Processes:
    """At its end, each psd that still runs must stop cleanly, which brings out what a sanitizer found."""

    def __init__(self, directory):
        self.directory, self.started, self.shards = directory, [], []
        self.psds = []  # of pairs
        self.kept = contextlib.ExitStack()  # until all have ended

    def start(self, program, *arguments, **variables):
        process = subprocess.Popen(
            [BUILD / program, *map(str, arguments)],
            env=environment(**variables),
            cwd=self.directory,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.started.append(process)
        return process

    def shard(self, *flags, **options):
        self.shards.append(Shard(self, flags, **options))
        return self.shards[-1]

    def cluster(self, n_shards=1, *flags):
        """In a flag, {} stands for the shard's number."""
        return Cluster(
            [
                self.shard("--shard", f"{i}/{n_shards}", *(str(flag).replace("{}", str(i)) for flag in flags))
                for i in range(n_shards)
            ]
        )

    def followers(self, cluster, *flags, shares=1, every=0.02):
        """As cluster(), for the followers that have one copy of the model between them."""
        return self.cluster(shares, "--follow", cluster.servers, "--follow-every", every, *flags)

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        try:
            for shard in self.shards + self.psds:
                if shard.process and shard.process.poll() is None:
                    shard.stop()
        finally:
            for shard in self.shards:
                shard.give_up_port()
            for process in self.started:
                process.kill()
                with process:
                    pass
            self.kept.close()
