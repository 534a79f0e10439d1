"""psctl top, in a pipe and on a terminal."""

import contextlib
import os
import pty
import re
import select
import signal
import subprocess
import termios
import threading

import pytest
from faults.test_who_waits import Puppet
from support.processes import BUILD, TIMEOUT, environment
from support.waiting import until

ENTERS, LEAVES = "\x1b[?1049h", "\x1b[?25h\x1b[?1049l"


@contextlib.contextmanager
def training(trainers, pauses):
    """Each trainer steps, and pauses before each step for so long."""
    done = threading.Event()

    def train(trainer, pause):
        while not done.wait(pause):
            trainer.step()
        trainer.process.communicate(timeout=TIMEOUT)

    threads = [threading.Thread(target=train, args=pair) for pair in zip(trainers, pauses, strict=True)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()


class Terminal:
    """psctl top on a terminal of so many lines."""

    def __init__(self, processes, cluster, lines=24):
        self.ours, self.theirs = pty.openpty()
        termios.tcsetwinsize(self.theirs, (lines, 80))
        self.settings = termios.tcgetattr(self.theirs)
        command = [
            BUILD / "psctl",
            "--servers",
            cluster.servers,
            "--timeout",
            "1",
            "top",
            "--interval",
            "0.05",
        ]
        self.process = subprocess.Popen(
            command, stdin=self.theirs, stdout=self.theirs, env=environment(TERM="xterm"), process_group=0
        )
        processes.started.append(self.process)
        self.unread = ""

    def read_until(self, pattern):
        while not (match := re.search(pattern, self.unread, re.DOTALL)):
            assert select.select([self.ours], [], [], TIMEOUT)[0], self.unread
            self.unread += os.read(self.ours, 65536).decode()
        self.unread = self.unread[match.end() :]
        return match[0]

    def is_as_found(self):
        return termios.tcgetattr(self.theirs) == self.settings

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        os.close(self.ours)
        os.close(self.theirs)


@pytest.mark.parametrize("mode", ["sync", "stale:2", "async"])
def test_top_names_the_trainer_that_is_made_slow(processes, mode):
    cluster = processes.cluster(2)
    trainers = [Puppet(processes, cluster, rank, 3, PS_MODE=mode, PS_TRANSPORTS="shm") for rank in range(3)]
    with training(trainers, [0.002, 0.25, 0.002]):
        picture = cluster.json("top")
    assert picture["stragglers"] == [1]
    assert [(trainer["rank"], trainer["transport"]) for trainer in picture["trainers"]] == [
        (1, "shm"),
        (0, "shm"),
        (2, "shm"),
    ]
    assert picture["steps_per_second"] > 0 and len(picture["shards"]) == 2


def test_in_a_pipe_top_prints_one_plain_picture(processes):
    cluster = processes.cluster()
    trainers = [Puppet(processes, cluster, rank, 2, PS_TRANSPORTS="grpc") for rank in range(2)]
    trainers[0].step()
    lines = cluster.psctl("top", "--interval", "0.05").stdout.splitlines()
    assert [" ".join(line.split()) for line in lines[:-1]] == [
        "job 'default': step 0, 0.0 steps/s; 2 trainers, sync",
        "STRAGGLER: rank 1",
        "",
        "RANK STATE STEP LAG STEPS/S OVER WAITING WAITED FOR",
        "1 active 0 1 0.0 grpc 0% 100% ##########",
        "0 active 1 0 0.0 grpc 100% 0%",
        "",
        "SHARD ADDRESS STEP MEMORY BUDGET",
    ]
    assert lines[-1].split()[:3] == ["0", cluster.servers, "0"]

    trainers[1].step()
    assert "no straggler" in cluster.psctl("top", "--interval", "0.05").stdout


def test_status_and_top_show_the_names_that_trainers_chose(processes):
    cluster = processes.cluster()
    Puppet(processes, cluster, 0, 3)
    Puppet(processes, cluster, 1, 3, PS_NAME="evaluator")
    top = ("top", "--interval", "0.01")
    for command in (("status",), top):
        cells = re.findall(r"^ *(\d.*?) +(?:active|expected) ", cluster.psctl(*command).stdout, re.MULTILINE)
        assert cells == ["0", "1 (evaluator)", "2"]
    for members in (cluster.json("status")[0]["job"]["run"]["members"], cluster.json(*top)["trainers"]):
        assert [member["name"] for member in members] == ["trainer-0", "evaluator", None]


def test_top_creates_no_job_and_refuses_a_bad_interval(processes):
    cluster = processes.cluster()
    assert cluster.psctl("top", "--interval", "0.01").stdout.startswith("no job 'default'")
    for interval in ("0", "-1", "soon", "1e9"):
        assert "--interval" in cluster.psctl("top", f"--interval={interval}", status=2).stderr


@pytest.mark.parametrize("how", [None, signal.SIGINT, signal.SIGTERM], ids=["q", "SIGINT", "SIGTERM"])
def test_top_gives_the_terminal_back(processes, how):
    with Terminal(processes, processes.cluster()) as terminal:
        terminal.read_until(re.escape(ENTERS) + ".*BUDGET")
        assert not terminal.is_as_found()
        if how:
            terminal.process.send_signal(how)
        else:
            os.write(terminal.ours, b"q")
        terminal.read_until(re.escape(LEAVES))
        assert terminal.process.wait(TIMEOUT) == -(how or 0)
        assert terminal.is_as_found()


def test_top_gives_the_terminal_back_while_it_is_suspended(processes):
    with Terminal(processes, processes.cluster()) as terminal:
        terminal.read_until("BUDGET")
        terminal.process.send_signal(signal.SIGTSTP)
        until(lambda: os.waitid(os.P_PID, terminal.process.pid, os.WSTOPPED | os.WNOHANG))
        assert terminal.is_as_found()
        terminal.process.send_signal(signal.SIGCONT)
        terminal.read_until(re.escape(LEAVES) + ".*" + re.escape(ENTERS) + ".*BUDGET")


def test_a_picture_fits_the_terminal(processes):
    cluster = processes.cluster()
    Puppet(processes, cluster, 0, 40)
    with Terminal(processes, cluster, lines=15) as terminal:
        picture = terminal.read_until(r"job 'default'.*?BUDGET\r\n.*?\n")
    assert picture.count("\n") == 14 and "and 34 more" in picture


def test_top_outlasts_a_shard_that_restarts(processes):
    cluster = processes.cluster()
    with Terminal(processes, cluster) as terminal:
        terminal.read_until("BUDGET")
        cluster.shards[0].stop()
        terminal.read_until(r"\x1b\[J(?!no job)[^\n]+\n")
        cluster.shards[0].start()
        cluster.psctl("declare", "w", "--shape", "1")
        terminal.read_until("job 'default': step 0")
