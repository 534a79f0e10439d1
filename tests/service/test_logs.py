"""psd's log, as text, as JSON and in the journal."""

import contextlib
import datetime
import json
import os
import socket
import struct
import sys

import pytest
from support.frames import Op, Record, Stream
from support.guarded import Bearer, await_line, isolated
from support.processes import BUILD, TIMEOUT, run
from support.stock import control, pb


def fail_a_run(client, cause, number=1, **hello):
    stream = Stream(client)
    stream.hello(number, **hello)
    stream.do(Op.ATTACH, control.Attach(create=True, rules=pb.Rules(trainers=2)))
    stream.do(Op.LEAVE, control.Leave(cause=cause))
    stream.finish()


def test_a_clients_text_cannot_end_the_line_or_steer_a_terminal(processes, stock):
    shard = processes.shard()
    fail_a_run(stock(shard), "a\nb\x07\x0b\x9b\u202e\u2028 é %n")
    assert await_line(shard, "failed") == (
        "psd: warning: job 'default': the run failed after step 0: a b\\x07\\x0b\\x9b\\u202e\\u2028 é %n\n"
    )


def test_json_has_one_object_a_line(processes, stock):
    shard = processes.shard("--log-format=json")
    fail_a_run(stock(shard), 'a "quoted" \\ cause')
    shard.stop()
    entries = [json.loads(line) for line in shard.log.splitlines() if not line.startswith("listening on ")]
    assert [(entry["level"], entry.get("job")) for entry in entries] == [
        ("info", "default"),
        ("warning", "default"),
        ("info", None),
    ]
    assert entries[1]["message"].endswith('a "quoted" \\ cause')
    age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(entries[0]["time"])
    assert 0 <= age.total_seconds() < TIMEOUT


def test_a_flood_from_one_place_is_rationed_and_silences_no_other(processes, tmp_path):
    (tmp_path / "tokens").write_text("right")
    shard = processes.shard("--train-tokens=tokens")
    with Bearer(shard.address, None, None) as client:
        stream = Stream(client)
        hello = control.Hello(protocol=1, client=1, shards=1, lease=60).SerializeToString()
        stream.write(*[Record(Op.HELLO, payload=hello)] * 500)
        assert len(stream.finish()) == 500
    shard.stop()
    lines = [line for line in shard.log.splitlines() if "is refused" in line]
    assert len(lines) == 100 and "further entries like this are suppressed" in lines[-1]
    assert "psd: stopping" in shard.log


def fill_log(shard):
    pipe = os.open(f"/proc/{shard.process.pid}/fd/2", os.O_WRONLY | os.O_NONBLOCK)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(pipe, b"\n" * 4096)
    os.close(pipe)


def test_a_log_that_is_not_read_holds_up_no_call_and_counts_what_it_lost(processes, tmp_path):
    (tmp_path / "tokens").write_text("right")
    shard = processes.shard("--train-tokens=tokens")
    fill_log(shard)
    with Bearer(shard.address, None, None) as client:
        for number in range(1, 101):  # one entry as the run begins, and one as it fails
            fail_a_run(client, "a test", number, token="right")
        stream = Stream(client)
        hello = control.Hello(protocol=1, client=101, shards=1, lease=60).SerializeToString()
        stream.write(*[Record(Op.HELLO, payload=hello)] * 100)
        assert len(stream.finish()) == 100
    for _ in range(256):
        await_line(shard, "psd: ")
    shard.stop()
    assert "psd: stopping (the log was not being read, and 44 earlier entries are lost)" in shard.log


def test_psd_exits_though_its_log_is_not_read(processes):
    shard = processes.shard()
    fill_log(shard)
    shard.process.terminate()
    assert shard.process.wait(TIMEOUT) == 0
    assert "stopping" not in shard.process.stderr.read()


def fields_of(datagram):
    """systemd's native journal protocol."""
    fields = {}
    while datagram:
        line, datagram = datagram.split(b"\n", 1)
        name, equals, value = line.partition(b"=")
        if not equals:
            (size,) = struct.unpack_from("<Q", datagram)
            value, datagram = datagram[8 : 8 + size], datagram[9 + size :]
        fields[name.decode()] = value.decode()
    return fields


AS_JOURNALD = """
import os, socket, sys
stream = socket.socket(socket.AF_UNIX)
stream.bind("/run/systemd/journal/stdout")
stream.listen()
stream.set_inheritable(True)
errors = socket.socket(socket.AF_UNIX)
errors.connect("/run/systemd/journal/stdout")
os.dup2(errors.fileno(), 2)
os.execv(sys.argv[1], sys.argv[1:])
"""


def test_the_journal_gets_fields(processes, tmp_path):
    directory = tmp_path / "r/systemd/journal"
    directory.mkdir(parents=True)
    address = f"unix:{tmp_path}/s"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as journal:
        with contextlib.chdir(directory):  # the whole path may be too long
            journal.bind("socket")
        journal.settimeout(TIMEOUT)
        process = processes.start(
            *isolated(tmp_path / "r", "/run"),
            sys.executable,
            "-c",
            AS_JOURNALD,
            BUILD / "psd",
            "--listen",
            address,
        )
        run("psctl", "--servers", address, f"--timeout={TIMEOUT}", "status")
        with Bearer(address, None, None) as client:
            fail_a_run(client, "a\x07bell")
        began, failed = (fields_of(journal.recv(65536)) for _ in range(2))
        process.terminate()
        assert process.wait(TIMEOUT) == 0
    assert (began["PRIORITY"], failed["PRIORITY"]) == ("6", "4")
    assert (failed["SYSLOG_IDENTIFIER"], failed["PSD_JOB"]) == ("psd", "default")
    assert failed["MESSAGE"].endswith("a\\x07bell")
