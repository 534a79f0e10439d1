"""What psd tells a service manager, heard on a socket of the test's own."""

import os
import re
import signal
import time

import pytest
from support.frames import Op, Record, Stream
from support.guarded import await_line
from support.notifying import PATIENCE, Manager
from support.preloading import preload
from support.processes import TIMEOUT
from support.stock import control, trainer

FETCH = 23


@pytest.fixture
def manager(tmp_path):
    manager = Manager(tmp_path / "n")
    with manager.socket:
        yield manager


def test_it_tells_of_its_start_reloads_and_stop(processes, manager, tmp_path):
    (tmp_path / "psd.conf").touch()
    shard = processes.shard("--config=psd.conf", **manager.variables)
    assert manager.until("READY") == dict(READY="1", STATUS=f"listening on {shard.address}")
    for text, status in [("", "reloaded"), ("[psd]\nkep = 1", "the reload failed")]:
        (tmp_path / "psd.conf").write_text(text)
        before = time.monotonic()
        shard.process.send_signal(signal.SIGHUP)
        message = manager.until("RELOADING")
        assert before - 1e-6 <= int(message["MONOTONIC_USEC"]) / 1e6 <= time.monotonic()
        assert manager.until("READY")["STATUS"].startswith(status)
    shard.stop()
    assert manager.until("STOPPING")["STOPPING"] == "1"


def test_it_asks_for_time_while_it_saves_or_restores_and_is_ready_only_after(
    processes, manager, stock, tmp_path
):
    os.mkfifo(tmp_path / "pipe")
    variables = manager.variables | preload("service/slow_disk") | dict(DISK_PIPE=tmp_path / "pipe")

    def crawl(disk):
        """The disk stands still, but for a read or a write each time that psd is quiet."""
        n_extensions, deadline = 0, time.monotonic() + TIMEOUT
        while n_extensions < 2:
            assert time.monotonic() < deadline
            try:
                message = manager.hear(0.05)
            except TimeoutError:
                disk.write(b"x")
                continue
            assert "READY" not in message
            n_extensions += (
                list(message) == ["EXTEND_TIMEOUT_USEC"] and int(message["EXTEND_TIMEOUT_USEC"]) > 10**7
            )
        disk.write(b"x" * 60000)

    with open(tmp_path / "pipe", "r+b", buffering=0) as disk:
        shard = processes.shard("--data-dir=data", **variables)
        manager.until("READY")
        client = stock(shard)
        for i in range(100):  # too large to be written in one go
            client.declare(f"w{i}", shape=[1 << 16], init="constant(val=3)")
        shard.process.terminate()
        manager.until("STOPPING")
        crawl(disk)
        assert shard.process.wait(TIMEOUT) == 0
    manager.backlog()
    with open(tmp_path / "pipe", "r+b", buffering=0) as disk:
        process = processes.start("psd", "--listen", shard.address, "--data-dir=data", **variables)
        crawl(disk)
        manager.until("READY")
        assert stock(shard).get("w99") == [3] * (1 << 16)
        process.terminate()
        assert process.wait(TIMEOUT) == 0


def test_the_watchdog_is_fed_while_idle_and_while_calls_wait(processes, manager, stock):
    shard = processes.shard(**manager.watching)
    waiting = stock(shard).start("Barrier", trainer=trainer(0, 2))
    manager.until("READY")
    assert [manager.until("WATCHDOG") for _ in range(8)] == [dict(WATCHDOG="1")] * 8
    assert not waiting.done()
    manager.socket.close()


def test_a_read_from_a_disk_that_stands_still_holds_up_no_serving_thread(processes, manager, stock, tmp_path):
    shard = processes.shard("--data-dir=data", "--threads=1", **manager.watching)
    client = stock(shard)
    client.declare("w", shape=[1])
    client.call("Checkpoint")
    (path,) = tmp_path.glob("data/**/data.safetensors")
    path.unlink()
    os.mkfifo(path)
    stream = Stream(client)
    stream.hello(1)
    stream.write(stream.number(Record(FETCH, payload=control.Fetch(id=1).SerializeToString())))
    stream.do(Op.PING)  # its answer comes first
    assert [manager.until("WATCHDOG") for _ in range(8)] == [dict(WATCHDOG="1")] * 8
    assert client.get("w") == [0]
    path.open("w").close()  # which returns only since psd has the other end
    assert stream.read().op == FETCH
    path.unlink()
    stream.finish()
    manager.socket.close()


def hold_up_a_serving_thread(shard, client, tmp_path):
    os.mkfifo(tmp_path / "stuck")
    call = client.start("Barrier", trainer=trainer(0, 1, mode="stale:4242"))
    return tmp_path / "stuck", call.result


def hold_up_the_main_thread(shard, client, tmp_path):
    (tmp_path / "psd.conf").unlink()
    os.mkfifo(tmp_path / "psd.conf")
    shard.process.send_signal(signal.SIGHUP)
    return tmp_path / "psd.conf", lambda: None


def await_stuck(shard, seconds):
    while float(re.search(r"stuck for (\S+)", line := await_line(shard, "stuck for"))[1]) < seconds:
        pass
    return line


@pytest.mark.parametrize("hold_up", [hold_up_a_serving_thread, hold_up_the_main_thread])
def test_the_watchdog_is_not_fed_while_a_thread_is_stuck(processes, manager, stock, tmp_path, hold_up):
    (tmp_path / "psd.conf").touch()
    variables = manager.watching | preload("service/stuck_thread") | dict(STUCK_PIPE=tmp_path / "stuck")
    shard = processes.shard("--config=psd.conf", **variables)
    pipe, finish = hold_up(shard, stock(shard), tmp_path)
    assert "the watchdog is not fed" in await_stuck(shard, 1)
    manager.backlog()
    await_line(shard, "stuck for")
    await_line(shard, "stuck for")
    starved = manager.backlog()
    pipe.open("w").close()
    pipe.unlink()
    finish()
    assert starved == [] and manager.until("WATCHDOG")
    manager.socket.close()


def test_a_manager_that_cannot_be_reached_at_first_is_not_taken_for_none(processes, tmp_path):
    shard = processes.shard(NOTIFY_SOCKET=tmp_path / "late", WATCHDOG_USEC=int(PATIENCE * 1e6))
    assert f"cannot notify the service manager at {tmp_path / 'late'}" in shard.log
    manager = Manager(tmp_path / "late")
    with manager.socket:
        assert manager.until("WATCHDOG") == dict(WATCHDOG="1")
