"""What psd refuses of Paddle's calls, and what CheckpointNotify writes."""

import os

import numpy as np
import pytest
from support.frames import Stream
from support.players import Message, Player, selected, sendrecv, tensor, values_of
from support.preloading import preload
from support.scraping import Page
from support.stock import refusal
from support.waiting import until
from table_files import read_table

W, EMB, GOOD = "w@GRAD.trainer_0", "emb@GRAD.trainer_0", tensor([[1, 2], [3, 4]])
INVALID = "INVALID_ARGUMENT"
BAD_GRADIENTS = [
    ("v@GRAD.trainer_0", GOOD, "NOT_FOUND", "no variable 'v' has been declared"),
    ("w@GRAD.block0.trainer_0", GOOD, "NOT_FOUND", "no variable 'w.block0'"),
    ("w", GOOD, "NOT_FOUND", "a gradient's name is NAME@GRAD"),
    ("w@GRAD.trainer_x", GOOD, "NOT_FOUND", "a gradient's name is NAME@GRAD"),
    ("w@GRAD.trainer_2", GOOD, INVALID, "no trainer 2 with --paddle-trainers 2"),
    ("w@GRAD", GOOD, INVALID, "async trainers need variables that are declared on-arrival"),
    ("", GOOD, INVALID, "needs a name"),
    (W, GOOD | {"dims": [2, 3]}, INVALID, "its dims call for 24 bytes, but 16 came"),
    (W, GOOD | {"dims": [-2, -2]}, INVALID, "its dim -2 is out of range"),
    (W, GOOD | {"dims": [2**62 + 1, 4]}, INVALID, "is out of range"),
    (W, GOOD | {"data_type": Message.FP64, "dims": [2]}, INVALID, "dtype is FP64 (6), and only FP32"),
    (W, GOOD | {"data_type": 19}, INVALID, "dtype is unknown (19)"),
    (W, GOOD | {"type": sendrecv.NCCL_ID}, INVALID, "not of type 2"),
    (W, tensor([1, 2, 3]), INVALID, "of 3 elements does not fit its variable (float32 [2, 2])"),
    (W, selected([0, 2], [[1, 2], [3, 4]]), INVALID, "id 2 is outside the variable's 2 rows"),
    (W, selected([-1], [[1, 2]]), INVALID, "id -1 is outside"),
    (EMB, GOOD, INVALID, "a dense gradient of 4 elements does not fit"),
    (EMB, selected([0], [[1, 2], [3, 4]]), INVALID, "not the number of ids in its 8 bytes of rows"),
    (EMB, selected([0], [[1, 2, 3]]), INVALID, "3 elements in 1 rows does not fit"),
]


def test_a_bad_gradient_gets_a_status_and_a_log_line_and_changes_nothing(serve):
    server = serve("2018", 2)
    server.declare("w", "--shape", "2,2")
    server.declare("emb", "--width", "2")
    player = server.players[0]
    player.send("w", tensor([[2, 4], [6, 8]]))
    for name, gradient, code, words in BAD_GRADIENTS:
        refused = refusal(player.send_named, name, gradient)
        assert refused[0] == code and words in refused[1], (name, refused)
    assert server.finish_step(server.players, "w") == [[-1, -2], [-3, -4]]
    assert values_of(player.prefetch([0])) == [[0, 0]]
    log = server.log()
    assert [words for *_, words in BAD_GRADIENTS if words not in log] == []


def test_a_gradient_that_is_not_finite_reaches_no_weight(serve):
    server = serve("2018", 1)
    server.declare("w", "--shape", "2")
    assert "element 1 is NaN or infinite" in refusal(server.players[0].send, "w", tensor([1, np.nan]))[1]
    assert server.finish_step(server.players, "w") == [0, 0]


def test_a_bad_read_gets_a_status_that_names_the_cause(serve):
    server = serve("1.x", 1, "--max-message", "2M")
    server.declare("w", "--shape", "2,2")
    player = server.players[0]
    assert refusal(player.get, "v") == ("NOT_FOUND", "'v': no variable 'v' has been declared")
    assert (
        "must end with @WITHOUT_BARRIER@RECV" in refusal(player.call, "GetVariableNoBarrier", varname="w")[1]
    )
    assert "names no table" in refusal(player.prefetch, [1])[1]
    assert "id 2 is outside" in refusal(player.prefetch, [2], table_name="w")[1]
    assert "its lod" in refusal(player.prefetch, [1], table_name="w", lod_level=1)[1]
    assert "only INT64" in refusal(player.call, "PrefetchVariable", varname="ids", **tensor([1]))[1]
    assert "does not parse" in refusal(player.call, "GetVariable", request=b"\x0a\x7fw")[1]
    server.declare("emb", "--width", "65536")
    assert refusal(player.prefetch, range(1000))[0] == "RESOURCE_EXHAUSTED"
    server.declare("gaps", "--width", "1")
    server.psctl("assign", "gaps", "--ids", "0,2", "[1,2]")
    assert "only if its ids count up from 0" in refusal(player.peek, "gaps")[1]


def test_other_methods_are_unimplemented_and_so_are_all_without_the_flag(serve, processes):
    server = serve("1.x", 1)
    for method in ("GetMonomerVariable", "GetMonomerBarrier", "DistributeNotify", "SendAndRecvVariable"):
        assert refusal(server.players[0].call, method, varname="w")[0] == "UNIMPLEMENTED"
    server.shard = processes.shard()
    server.players.append(Player(server, 0))
    assert refusal(server.players[-1].batch_barrier)[0] == "UNIMPLEMENTED"


def test_checkpoint_notify_writes_the_table_for_paddle_and_a_checkpoint_that_outlives_a_crash(
    serve, tmp_path
):
    server = serve("2018", 1, "--data-dir", "data")
    server.declare("emb", "--width", "200")
    server.declare("w", "--shape", "1")
    player, ids = server.players[0], range(1, 12000, 2)  # more than is written at once
    rows = np.arange(6000 * 200).reshape(6000, 200)
    player.send_named("emb@GRAD.trainer_0.pserver_1", selected(ids, -rows))
    player.send("w", tensor([3]))
    server.finish_step([player], "w")
    player.checkpoint("model/__lookup_table__/emb_1")
    written = read_table(tmp_path / "data/default/paddle/model/__lookup_table__/emb_1")
    assert written == dict(zip(ids, rows.tolist(), strict=True))
    server.shard.stop(9)
    server.shard.start()
    assert server.json("get", "w") == [-3]
    assert server.json("prefetch", "emb", "--ids", "3") == rows[1].tolist()


def test_checkpoint_notify_writes_only_inside_the_data_directory(serve, tmp_path):
    server = serve("1.x", 1, "--data-dir", "data")
    server.declare("emb", "--width", "2")
    player = server.players[0]
    for path in ("../../../escaped", "a/../../b", "", "a/", "a/.", "a\nb"):
        assert refusal(player.checkpoint, path)[0] == INVALID
    assert not (tmp_path / "data/default/paddle").exists()
    player.checkpoint(f"{tmp_path}/outside/emb_0")
    assert read_table(tmp_path / f"data/default/paddle{tmp_path}/outside/emb_0") == {}
    assert "cannot rename" in refusal(player.checkpoint, f"{tmp_path}/outside")[1]
    assert not list(tmp_path.glob("**/*.partial"))
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


@pytest.mark.slow
def test_a_stop_ends_an_alteration_that_keeps_a_table_file_from_its_cold_rows(serve, stock, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    server = serve("1.x", 1, "--data-dir=data", "--spill-dir=spill", "--drain=0.1")
    server.shard.stop()
    server.shard.start(**preload("service/slow_disk"), DISK_PIPE=pipe, DISK_PATH="/default/paddle/")
    server.declare("emb", "--width=2", "--cache=100K")
    client, ids = stock(server.shard), range(20_000)
    client.send("emb", [1, 2] * len(ids), ids=ids, assign=True)
    until(lambda: Page(server.shard)("psd_table_cold_rows") > len(ids) / 2)
    writing = server.players[0].start("CheckpointNotify", varname="SAVE@CHECKPOINTNOTIFY", out_varname="emb")
    until(lambda: list(tmp_path.glob("data/default/paddle/.*.partial")))
    stream = Stream(client)
    stream.hello(1)
    stream.stage_width("emb", 4, ticket=5)
    with open(pipe, "r+b", buffering=0) as disk:
        disk.write(bytes(1000))
        until(lambda: Page(server.shard)("psd_table_cache_misses_total"))
        assert not writing.done()
        assert "a variable is being altered" in server.log()
    stream.outgoing.put(None)
    server.shard.start()
    assert server.json("prefetch", "emb", "--ids=7") == [1, 2]


def test_checkpoint_notify_needs_a_data_directory(serve):
    server = serve("1.x", 1)
    server.declare("emb", "--width", "2")
    code, message = refusal(server.players[0].checkpoint, "emb_0")
    assert code == "FAILED_PRECONDITION" and "--data-dir" in message
