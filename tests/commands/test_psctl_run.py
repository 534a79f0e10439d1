"""psctl run, with shell scripts as the trainers."""

import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from support.processes import BUILD, TIMEOUT, run

PSCTL = BUILD / "psctl"
# Every rank starts a program and waits for it, as a wrapper does. Rank 0 fails when it is given a line.
WRAPPER = 'sleep 1000 & echo "$!"; if [ "$PS_RANK" = 0 ]; then read -r line; exit 3; fi; wait'


@pytest.fixture
def start(processes):
    """Returns psctl once each of two trainers has printed a line. It must leave no file behind."""
    with tempfile.TemporaryDirectory() as directory:

        def start(script, hangup="default"):
            command = [f"--{hangup}-signal=HUP", PSCTL, "run", "-n", 2, "-s", 2, "--", "sh", "-c", script]
            psctl = processes.start(shutil.which("env"), *command, TMPDIR=directory)
            return psctl, [psctl.stdout.readline().strip() for _ in range(2)]

        yield start
        assert os.listdir(directory) == []


def children(process):
    """The names of a process's children, by their ids."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            head, tail = path.read_text().rsplit(")", 1)
        except OSError:
            continue
        if int(tail.split()[1]) == process.pid:
            found[int(path.parent.name)] = head.split("(", 1)[1]
    return found


def survivors(pids):
    return [pid for pid in pids if Path(f"/proc/{pid}").exists()]


def test_trainers_get_their_ranks_and_share_the_shards():
    script = f"""'{PSCTL}' declare n --shape 1 --optimizer add && '{PSCTL}' send n '[1]' &&
        echo "$PS_RANK of $PS_TRAINERS in $PS_JOB $PS_SERVERS" """
    done = run("psctl", "--job", "mine", "run", "-n", 3, "-s", 2, "--", "sh", "-c", script)
    places, servers = zip(*(line.rsplit(" ", 1) for line in done.stdout.splitlines()), strict=True)
    assert sorted(places) == [f"{rank} of 3 in mine" for rank in range(3)]
    assert len(set(servers)) == 1
    assert [address.split(":")[0] for address in servers[0].split(",")] == ["unix", "unix"]
    assert done.stderr == ""


def test_the_program_keeps_its_own_flags():
    assert len(json.loads(run("psctl", "run", "-s", 3, PSCTL, "--json", "status").stdout)) == 3
    assert run("psctl", "run", "--", "printf", "%s,", "-n", "--", "--help").stdout == "-n,--,--help,"


def test_only_rank_0_reads_standard_input():
    done = run("psctl", "run", "-n", 2, "--", "sh", "-c", 'echo "$PS_RANK:$(cat)"', stdin="data")
    assert sorted(done.stdout.split()) == ["0:data", "1:"]


def test_a_program_that_cannot_start_is_named(tmp_path):
    assert str(tmp_path / "absent") in run("psctl", "run", "--", tmp_path / "absent", status=1).stderr


def test_a_failing_trainer_ends_the_others_what_they_started_and_the_shards(start):
    psctl, programs = start(WRAPPER)
    family = children(psctl)
    assert sorted(family.values()) == ["psd", "psd", "psd-log", "psd-log", "sh", "sh"]
    print(file=psctl.stdin, flush=True)
    assert psctl.wait(TIMEOUT) == 1
    assert survivors([*family, *programs]) == []
    assert psctl.stderr.read() == "psctl: rank 0 exited with status 3\n"


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_everything(start, how):
    psctl, programs = start(WRAPPER)
    family = children(psctl)
    psctl.send_signal(how)
    assert psctl.wait(TIMEOUT) == 1
    assert survivors([*family, *programs]) == []
    assert f"stopped by signal {how.value}" in psctl.stderr.read()


def test_under_nohup_a_hangup_ends_nothing(start):
    psctl, _ = start(WRAPPER, hangup="ignore")
    psctl.send_signal(signal.SIGHUP)
    assert psctl.communicate("\n", TIMEOUT)[1] == "psctl: rank 0 exited with status 3\n"


def test_a_shard_that_dies_ends_everything(start):
    psctl, programs = start(WRAPPER)
    family = children(psctl)
    os.kill(next(pid for pid, name in family.items() if name == "psd"), signal.SIGKILL)
    assert psctl.wait(TIMEOUT) == 1
    assert survivors([*family, *programs]) == []
    assert psctl.stderr.read() in ("psctl: shard 0 ended\n", "psctl: shard 1 ended\n")


@pytest.mark.slow
def test_a_trainer_that_ignores_the_request_to_end_is_killed(start):
    psctl, programs = start(f"trap '' TERM; {WRAPPER}")
    psctl.terminate()
    assert psctl.wait(TIMEOUT) == 1
    assert survivors(programs) == []


def test_in_an_elastic_run_the_others_finish_first(tmp_path):
    script = f"""if [ "$PS_RANK" = 0 ]; then echo $$ > '{tmp_path}/pid'; kill -9 $$; fi
        until [ -s '{tmp_path}/pid' ] && [ ! -e "/proc/$(cat '{tmp_path}/pid')" ]; do sleep 0.01; done
        '{PSCTL}' declare w --shape 1 && echo finished"""
    done = run("psctl", "run", "-n", 2, "--", "sh", "-c", script, status=1, PS_ELASTIC=1)
    assert (done.stdout, done.stderr) == ("finished\n", "psctl: rank 0 was ended by signal 9\n")


def test_starting_shards_starts_no_thread_which_would_make_a_fork_unsafe(start):
    """psbench starts its psd by the same code, and then forks its trainers."""
    psctl, _ = start(WRAPPER)
    assert os.listdir(f"/proc/{psctl.pid}/task") == [str(psctl.pid)]
    psctl.terminate()
    assert psctl.wait(TIMEOUT) == 1
