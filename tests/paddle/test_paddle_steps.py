"""The call sequences of Paddle's trainers. Every variable has sgd(lr=1), so a step subtracts its gradient."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from support.players import Message, selected, tensor, values_of
from support.processes import TIMEOUT
from support.scraping import Page
from support.stock import refusal
from support.waiting import until

both_eras = pytest.mark.parametrize("era", ["2018", "1.x"])


def assert_waits(server, future, n_parked=1):
    until(lambda: Page(server.shard)("psd_parked_calls") >= n_parked)
    with pytest.raises(grpc.FutureTimeoutError):
        future.result(timeout=0.15)


@both_eras
def test_one_trainer_takes_steps_on_a_block_of_a_sliced_variable(serve, era):
    server = serve(era, 1)
    server.declare("w.block1", "--shape", "2,2", "--init", "constant(val=10)")
    (player,) = server.players
    if era == "1.x":
        assert player.get("w.block1") == [[10, 10], [10, 10]]
        player.fetch_barrier()
    for expected in ([[9, 8], [7, 6]], [[8, 6], [4, 2]]):
        player.send("w.block1", tensor([[1, 2], [3, 4]]))
        assert server.finish_step([player], "w.block1") == expected
    player.complete()
    assert "the run ended after step 2" in server.log()


@both_eras
@pytest.mark.parametrize(
    "leaves", ["while the others fetch", "before the others send", "while the others wait"]
)
def test_three_trainers_average_and_go_on_dividing_by_three_when_one_completes_early(serve, era, leaves):
    server = serve(era, 3)
    server.declare("w", "--shape", "2")
    server.start_up()
    first, leaver, last = server.players
    for player, gradient in zip(server.players, ([3, 0], [6, 3], [9, -9]), strict=True):
        player.send("w", tensor(gradient))
        player.batch_barrier()
    assert leaver.get("w") == [-6, 2]
    leaver.fetch_barrier()
    if leaves == "while the others fetch":
        leaver.complete()
    for player in (first, last):
        assert player.get("w") == [-6, 2]
        player.fetch_barrier()

    if leaves == "before the others send":
        leaver.complete()
    for player, gradient in ((last, [3, 3]), (first, [0, 6])):
        player.send("w", tensor(gradient))
        player.batch_barrier()
    reads = [player.start_get("w") for player in (first, last)]
    if leaves == "while the others wait":
        assert_waits(server, reads[0].future, len(reads))
        leaver.complete()
    assert [read() for read in reads] == [[-7, -1]] * 2
    for player in (first, last):
        player.fetch_barrier()
        player.complete()
    assert "the run ended after step 2" in server.log()


@both_eras
def test_trainers_that_run_freely_and_complete_at_different_steps_read_each_steps_values(serve, era):
    server = serve(era, 3)
    server.declare("w", "--shape", "1")

    def train(player, n_steps):
        if era == "1.x":
            player.fetch_barrier()
        seen = []
        for _ in range(n_steps):
            player.send("w", tensor([3]))
            player.batch_barrier()
            seen += player.get("w")
            player.fetch_barrier()
        player.complete()
        return seen

    expected = [*range(-3, -61, -3), *range(-62, -101, -2), *range(-101, -121, -1)]  # 3, 2 and 1 trainers
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(train, server.players, (20, 60, 40))) == [expected[:20], expected, expected[:40]]


def test_a_get_waits_for_a_step_that_a_checkpoint_holds_back(serve, stock):
    server = serve("2018", 1, "--data-dir", "data")
    server.declare("w", "--shape", "1")
    keeper, (player,) = stock(server.shard), server.players
    keeper.call("Checkpoint", phase="PHASE_PREPARE", ticket=1)
    player.send("w", tensor([1]))
    player.batch_barrier()
    read = player.start_get("w")
    assert_waits(server, read.future)
    keeper.call("Checkpoint", phase="PHASE_ABORT", ticket=1)
    assert read() == [-1]


def test_what_async_trainers_sent_after_a_checkpoint_is_saved_when_psd_stops(serve):
    server = serve("1.x", 2, "--data-dir", "data")
    server.declare("w", "--shape", "1", "--on-arrival")
    server.players[0].checkpoint("unused")
    server.players[1].send_named("w@GRAD", tensor([5]))
    assert "psd stopped, and 0 of 2 trainers completed" in server.log()
    server.shard.start()
    assert server.json("get", "w") == [-5]


def test_in_1x_gradients_wait_until_every_trainer_has_fetched_the_starting_values(serve):
    server = serve("1.x", 2)
    server.declare("w", "--shape", "1")
    fast, slow = server.players
    assert fast.get("w") == [0]
    fast.fetch_barrier()
    sending = fast.start_send("w", tensor([4]))
    assert_waits(server, sending)
    assert slow.get("w") == [0]
    slow.fetch_barrier()
    sending.result()
    assert server.finish_step(server.players, "w") == [-2]


def test_in_2018_a_get_waits_for_the_first_step_and_one_without_a_barrier_does_not(serve):
    server = serve("2018", 2)
    server.declare("w", "--shape", "1")
    fast, slow = server.players
    fast.send("w", tensor([4]))
    fast.batch_barrier()
    read = fast.start_get("w")
    assert_waits(server, read.future)
    assert slow.peek("w") == [0]
    slow.send("w", tensor([2]))
    slow.batch_barrier()
    assert read() == [-3]


def test_gradients_are_summed_in_the_order_of_their_trainers_and_not_of_arrival(serve):
    server = serve("2018", 3)
    server.declare("w", "--shape", "1")
    for rank, gradient in ((2, 3), (0, 2**30), (1, -(2**30))):  # 3 + 2**30 rounds to 2**30
        server.players[rank].send("w", tensor([gradient]))
    assert server.finish_step(server.players, "w") == [-1]


def test_a_gradient_that_is_sent_again_counts_once(serve):
    server = serve("2018", 1)
    server.declare("w", "--shape", "1")
    for _ in range(2):
        server.players[0].send("w", tensor([5]))
    assert server.finish_step(server.players, "w") == [-5]


@pytest.mark.parametrize("kind", [("--shape", "3,2"), ("--width", "2")], ids=["dense", "table"])
@pytest.mark.parametrize(
    "era, expected", [("2018", [[-6, 0], [0, 0], [-9, -12]]), ("1.x", [[-2, 0], [0, 0], [-3, -4]])]
)
def test_selected_rows_are_summed_in_2018_and_averaged_in_1x(serve, kind, era, expected):
    server = serve(era, 3)
    server.declare("emb.block0", *kind)
    server.psctl("assign", "emb.block0", *(["--ids", "0,1,2"] if "--width" in kind else []), "[0,0,0,0,0,0]")
    server.start_up()
    server.players[0].send("emb.block0", selected([2, 0, 2], [[1, 2], [6, 0], [2, 4]]))
    server.players[1].send("emb.block0", selected([2], [[6, 6]]))
    server.players[2].send("emb.block0", selected([], np.zeros((0, 2))))
    assert server.finish_step(server.players, "emb.block0") == expected
    assert values_of(server.players[0].prefetch([0, 2], table_name="emb.block0")) == expected[::2]


@both_eras
def test_the_distributed_table_has_global_ids_and_sums_in_both_eras(serve, era):
    server = serve(era, 3)
    server.declare("emb", "--width", "2", "--init", "constant(val=1)")
    server.declare("w", "--shape", "1")
    server.start_up()
    for player in server.players:
        assert values_of(player.prefetch([2**40 + 1])) == [[1, 1]]
        player.send_named(
            f"emb@GRAD.trainer_{player.rank}.pserver_1", selected([2**40 + 1], [[player.rank, 2]])
        )
    server.finish_step(server.players, "w")
    lod = [Message.LodData(lod_data=[0, 1, 3])]
    reply = server.players[0].prefetch([2**40 + 1, 7, 2**40 + 1], lod=lod, lod_level=1)
    assert values_of(reply) == [[-2, -5], [1, 1], [-2, -5]]
    assert list(reply.lod) == lod


def test_among_several_tables_the_distributed_one_is_that_which_sums(serve):
    server = serve("1.x", 1)
    for name, reduce in (("a", "mean"), ("b", "sum"), ("c", "mean")):
        server.declare(name, "--width", "1", "--reduce", reduce, "--init", f"constant(val={ord(name)})")
    assert values_of(server.players[0].prefetch([5])) == [[ord("b")]]


def test_a_prefetch_of_no_ids_is_answered_with_empty_bytes_that_are_present(serve):
    server = serve("2018", 1)
    server.declare("emb", "--width", "3")
    reply = server.players[0].prefetch([])
    assert (list(reply.dims), reply.serialized) == ([0, 3], b"")


def test_tensors_and_rows_may_span_the_engines_blocks(serve):
    server = serve("2018", 1)
    server.declare("w", "--shape", "2000,100")  # row 655 has the elements 65500 to 65599
    gradient = np.arange(200000).reshape(2000, 100)
    server.players[0].send("w", tensor(gradient))
    assert server.finish_step(server.players, "w") == (-gradient).tolist()
    ids = [1999, 655, 0, 1310]
    assert values_of(server.players[0].prefetch(ids, table_name="w")) == (-gradient[ids]).tolist()


def test_plain_storage_is_read_in_its_own_dtype(serve):
    server = serve("1.x", 1)
    server.psctl("declare", "counter", "--shape", "", "--dtype", "int64", "--init", "constant(val=7)")
    assert server.players[0].peek("counter") == [7]


@both_eras
@pytest.mark.parametrize("n_trainers", [1, 3])
def test_async_gradients_are_applied_whole_as_they_come_and_nothing_waits(serve, era, n_trainers):
    server = serve(era, n_trainers)
    server.declare("w.block0", "--shape", "1", "--on-arrival")
    server.declare("emb", "--width", "1", "--on-arrival")
    for player, total in zip(server.players, (-2, -4, -6), strict=False):
        player.fetch_barrier()
        for _ in range(2):
            player.send_named("w@GRAD.block0", tensor([1]))
            player.fetch_barrier()
        player.send_named("emb@GRAD.pserver_0", selected([9], [[1]]))
        player.send_named("emb@GRAD@1@PIECE", selected([9], [[1]]))
        assert (player.get("w.block0"), values_of(player.prefetch([9]))) == ([total], [[total]])
        player.complete()
    assert "the run ended" in server.log()


def test_a_step_that_never_completes_ends_with_the_count_of_barriers_and_the_next_run_starts_afresh(serve):
    server = serve("2018", 3)
    server.declare("w", "--shape", "1")
    for player in server.players[:2]:
        player.send("w", tensor([300]))
        player.batch_barrier()
    patient = server.players[1].start_get("w")
    assert_waits(server, patient.future)
    assert refusal(server.players[0].get, "w", timeout=1)[0] == "DEADLINE_EXCEEDED"
    code, message = refusal(patient)
    assert code == "ABORTED" and "2 of 3 batch barriers came for step 1" in message
    server.players[0].send("w", tensor([3]))
    assert server.finish_step(server.players, "w") == [-1]
    assert "2 of 3 batch barriers came for step 1" in server.log()


def test_the_run_ends_when_a_trainer_dies_while_it_waits(serve):
    server = serve("1.x", 3)
    server.declare("w", "--shape", "1")
    sends = []
    for player in server.players[:2]:
        player.fetch_barrier()
        sends.append(player.start_send("w", tensor([1])))
        assert_waits(server, sends[-1], len(sends))
    sends[0].cancel()
    assert "went away while it waited, and 2 of 3 fetch barriers came" in refusal(sends[1].result)[1]


def test_stopping_ends_a_wait_and_logs_the_count_of_barriers(serve):
    server = serve("2018", 2)
    server.declare("w", "--shape", "1")
    server.players[0].batch_barrier()
    read = server.players[0].start_get("w")
    assert_waits(server, read.future)
    assert "1 of 2 batch barriers came for step 1" in server.log()
    assert refusal(read) == ("UNAVAILABLE", "'w': the server is shutting down")


def test_psd_exits_when_done_once_all_trainers_have_completed(serve):
    server = serve("2018", 2, "--exit-when-done")
    server.declare("w", "--shape", "1")
    server.players[0].complete()
    server.players[1].send("w", tensor([2]))
    assert server.finish_step(server.players[1:], "w") == [-1]
    server.players[1].complete()
    assert server.shard.process.wait(TIMEOUT) == 0
