"""Starting and stopping psd: addresses, flags and signals."""

import re
import signal
import socket
import tempfile
from pathlib import Path

import pytest
from support.processes import Cluster, run


@pytest.fixture
def directory():
    """Short enough for a socket's path, which tmp_path may not be."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@pytest.mark.parametrize("address", ["127.0.0.1:0", "localhost:0", "unix:{}/psd"])
def test_a_second_psd_at_the_same_address_exits_and_harms_nothing(processes, directory, address):
    shard = processes.shard(address=address.format(directory))
    cluster = Cluster([shard])
    cluster.psctl("declare", "w", "--shape", 2, "--init", "constant(val=3)")
    for _ in range(2):
        second = run("psd", "--listen", shard.address, status=1)
        assert second.stderr == f"psd: cannot listen on {shard.address}: address in use\n"
    assert cluster.json("get", "w") == [3, 3]


def test_another_programs_socket_is_left_to_it(directory):
    path = str(directory / "other")
    with socket.socket(socket.AF_UNIX) as other, socket.socket(socket.AF_UNIX) as caller:
        other.bind(path)
        other.listen()
        assert "address in use" in run("psd", "--listen", f"unix:{path}", status=1).stderr
        assert caller.connect_ex(path) == 0


def test_a_file_at_the_sockets_path_is_kept(directory):
    path = directory / "notes"
    path.write_text("precious")
    assert "no socket" in run("psd", "--listen", f"unix:{path}", status=1).stderr
    assert path.read_text() == "precious"


@pytest.mark.parametrize("address", ["127.0.0.1:0", "unix:{}/psd"])
def test_a_killed_psd_can_be_started_again_at_its_address(processes, directory, address):
    shard = processes.shard(address=address.format(directory))
    cluster = Cluster([shard])
    cluster.psctl("declare", "w", "--shape", 2)
    shard.stop(signal.SIGKILL)
    shard.start()
    assert cluster.json("status")[0]["jobs"] == []


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_with_status_0_and_no_file_is_left(processes, directory, how):
    shard = processes.shard(address=f"unix:{directory}/psd")
    shard.stop(how)
    assert (shard.process.returncode, list(directory.iterdir())) == (0, [])


def test_a_socket_may_have_a_relative_path_and_any_characters(processes, directory):
    for name in "données 1", "a%41", "b?c#d":
        shard = processes.shard(address=f"unix:{directory}/{name}")
        assert (directory / name).is_socket()
        assert Cluster([shard]).json("status")[0]["address"] == shard.address
    processes.shard(address="unix:here")
    assert (processes.directory / "here").is_socket()


def test_flags_show_in_the_status(processes, stock):
    status = stock(processes.shard("--shard=2/5", "--memory", "1.5G", "--threads", 1)).call("Status")
    assert (status.shard, status.shards, status.memory_budget) == (2, 5, 3 << 29)


@pytest.mark.parametrize(
    "flags, words",
    [
        (["--shard", "2/2"], "--shard takes I/N, with I from 0 to N-1"),
        (["--shard", "1"], "not '1'"),
        (["--shard", "0/0"], "not '0/0'"),
        (["--memory", "8 gigs"], "--memory takes a size"),
        (["--memory", "8"], "from 1M"),
        (["--memory", "120%"], "not '120%'"),
        (["--listen", "7164"], "--listen takes HOST:PORT"),
        (["--listen", "127.0.0.1:65536"], "--listen takes HOST:PORT"),
        (["--threads", "0"], "--threads takes 1 to 1024"),
        (["--log-level", "loud"], "info or warning"),
        (["--port", "1"], "--port; see psd --help"),
        (["--shard"], "--shard; see psd --help"),
        (["serve"], "unexpected argument 'serve'"),
    ],
)
def test_a_bad_flag_exits_with_2_and_says_what_it_takes(flags, words):
    assert words in run("psd", "--listen", "127.0.0.1:0", *flags, status=2).stderr


@pytest.mark.parametrize(
    "address, words",
    [
        ("unix:", "1 to 107 bytes"),
        ("unix:{}/" + "x" * 108, "1 to 107 bytes"),
        ("unix:{}/missing/psd", "No such file or directory"),
    ],
)
def test_an_address_that_cannot_be_used_is_explained(directory, address, words):
    address = address.format(directory)
    message = run("psd", "--listen", address, status=1, LC_ALL="C").stderr
    assert message.startswith(f"psd: cannot listen on {address}: ") and words in message


@pytest.mark.parametrize("program", ["psd", "psctl"])
def test_help_and_version_go_to_standard_output(program):
    assert re.fullmatch(rf"{program} \d+\.\d+\.\d+\n", run(program, "--version").stdout)
    assert "--version" in run(program, "--help").stdout
