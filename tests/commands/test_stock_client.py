"""The unary methods, through a client that is generated from protos/ and knows nothing else."""

import numpy as np
import pytest
from support.stock import floats, pb, refusal, trainer
from support.waiting import until

BLOCK = 65536


@pytest.fixture
def shard(processes):
    return processes.shard()


def trainers(stock, shard, count, **rules):
    return [stock(shard, trainer=trainer(rank, count, **rules)) for rank in range(count)]


def waits_at_barrier(client, rank):
    members = client.call("Status").job.run.members
    return any(member.rank == rank and member.waits_at_barrier for member in members)


def test_it_declares_sends_and_gets(stock, shard):
    client = stock(shard)
    reply = client.declare("w", shape=[2, 2], init="constant(val=1)", optimizer="sgd(lr=0.5)")
    assert (reply.created, reply.blocks, reply.variable.definition.shape) == (True, [0], [2, 2])
    client.send("w", [1, 2, 3, 4])
    assert client.get("w") == [0.5, 0, -0.5, -1]


def test_it_sends_and_prefetches_rows_and_repeated_ids_are_summed(stock, shard):
    client = stock(shard)
    client.declare("t", width=2, optimizer="sgd(lr=1)")
    client.send("t", [1, 2, 10, 20, 5, 6], ids=[-(2**63), -(2**63), 2**63 - 1])
    assert client.prefetch("t", [2**63 - 1, 0, -(2**63), 2**63 - 1]) == [-5, -6, 0, 0, -11, -22, -5, -6]
    assert client.declare("t", width=2, optimizer="sgd").variable.rows == 2


def test_declaring_again_keeps_the_values(stock, shard):
    client = stock(shard)
    client.declare("w", shape=[2])
    client.send("w", [7, 8], assign=True)
    assert not client.declare("w", shape=[2]).created
    assert client.get("w") == [7, 8]


def test_scalars_empty_tensors_and_calls_without_ids_work(stock, shard):
    client = stock(shard)
    client.declare("scalar", optimizer="add")
    client.declare("empty", shape=[3, 0], optimizer="add")
    client.declare("t", width=2, optimizer="add")
    client.send("scalar", [3])
    client.send("empty", [])
    client.send("t", [])
    assert (client.get("scalar"), client.get("empty"), client.prefetch("t", [])) == ([3], [], [])


def test_named_blocks_travel_in_the_order_given(stock, shard):
    client = stock(shard)
    client.declare("w", shape=[BLOCK + 2], optimizer="add")
    client.send("w", [1, 2] + [3] * BLOCK, blocks=[1, 0])
    assert client.get("w", blocks=[1]) == [1, 2]
    assert client.get("w") == [3] * BLOCK + [1, 2]


def test_jobs_are_apart_and_an_empty_name_is_the_default_job(stock, shard):
    for job, value in ("", 1), ("other", 2):
        stock(shard, job=job).declare("w", init=f"constant(val={value})")
    assert [stock(shard, job=job).get("w") for job in ("default", "other")] == [[1], [2]]
    assert sorted(stock(shard).call("Status").jobs) == ["default", "other"]


def test_a_barrier_holds_until_every_trainer_has_come(stock, shard):
    first, second = trainers(stock, shard, 2)
    for _ in range(2):
        waiting = first.start("Barrier")
        until(lambda: waits_at_barrier(first, 0))
        assert not waiting.done()
        second.call("Barrier")
        assert waiting.result() == pb.BarrierReply()


def test_a_sync_read_waits_for_the_weighted_mean(stock, shard):
    first, second = trainers(stock, shard, 2)
    first.declare("w", optimizer="sgd(lr=1)")
    first.send("w", [4])
    first.step(step=pb.Step(weight=3))
    read = first.start("Get", name="w")
    second.send("w", [8])
    assert stock(shard).get("w") == [0]
    second.step()
    assert read.result().values == floats([-5])


def test_the_others_go_on_when_a_trainer_completes_and_a_new_run_may_follow(stock, shard):
    first, second = trainers(stock, shard, 2)
    first.declare("w", optimizer="sgd(lr=1)")
    second.complete()
    first.send("w", [2])
    first.step()
    assert first.get("w") == [-2]
    first.complete()

    (alone,) = trainers(stock, shard, 1, mode="async")
    alone.send("w", [1])
    alone.step()
    assert (alone.get("w"), alone.call("Status").job.step) == ([-3], 2)


def test_a_refused_gradient_skips_only_that_trainers_step(stock, shard):
    first, second = trainers(stock, shard, 2)
    first.declare("w", optimizer="sgd(lr=1)")
    first.send("w", [100])
    assert refusal(first.send, "w", [1, 2])[0] == "INVALID_ARGUMENT"
    second.send("w", [2])
    first.step()
    second.step()
    assert first.get("w") == [-2]


@pytest.mark.parametrize("bad", [[float("nan")], [1, 2]], ids=["not finite", "too long"])
def test_a_refused_gradient_that_would_apply_on_arrival_skips_no_step(stock, shard, bad):
    [alone] = trainers(stock, shard, 1)
    alone.declare("w", optimizer="sgd(lr=1)")
    alone.declare("eager", optimizer="sgd(lr=1)", on_arrival=True)
    alone.send("w", [2])
    assert refusal(alone.send, "eager", bad)[0] == "INVALID_ARGUMENT"
    alone.step()
    assert alone.get("w") == [-2]


def test_sync_trainers_work_over_three_shards_and_psctl_reads_the_result(stock, processes):
    cluster = processes.cluster(3)
    blocks = np.arange(6 * BLOCK, dtype="<f4").reshape(6, BLOCK)
    held = []
    for shard in cluster.shards:
        clients = trainers(stock, shard, 2)
        own = list(clients[0].declare("w", shape=[6, BLOCK], optimizer="sgd(lr=1)").blocks)
        for client, factor in zip(clients, (1, -3), strict=True):
            client.send("w", factor * blocks[own])
            client.step()
        assert clients[0].get("w") == blocks[own].ravel().tolist()
        held += own
    assert sorted(held) == list(range(6))
    assert cluster.json("get", "w") == blocks.ravel().tolist()
    assert [shard["job"]["step"] for shard in cluster.json("status")] == [1, 1, 1]


def test_a_repeated_send_is_applied_once(stock, shard):
    client = stock(shard)
    client.declare("n", optimizer="add")
    repeats = [client.start("Send", name="n", values=floats([1]), request_id=f"{i % 5}") for i in range(50)]
    for repeat in repeats:
        repeat.result()
    assert client.get("n") == [5]


def test_a_repeated_step_barrier_or_completion_counts_once(stock, shard):
    (client,) = trainers(stock, shard, 1)
    for _ in range(2):
        client.step(request_id="step")
        client.call("Barrier", request_id="barrier")
    (member,) = client.call("Status").job.run.members
    assert (member.step, member.barriers) == (1, 1)
    for _ in range(2):
        client.complete(request_id="end")
    assert not client.call("Status").job.HasField("run")


def test_a_repeat_gets_the_first_outcome_also_if_that_was_a_failure(stock, shard):
    client = stock(shard)
    client.declare("n", optimizer="add")
    first = refusal(client.send, "n", [np.nan], request_id="x")
    assert refusal(client.send, "n", [1], request_id="x") == first
    assert client.get("n") == [0]


def test_trainers_that_number_their_requests_alike_are_not_taken_for_each_other(stock, shard):
    clients = trainers(stock, shard, 2)
    clients[0].declare("n", optimizer="add")
    for client in clients:
        client.send("n", [1], request_id="1")
        client.step(request_id="1")
    status = stock(shard).call("Status")
    assert (status.job.step, stock(shard).get("n")) == (1, [2])


def test_a_barrier_or_read_that_times_out_names_the_missing_ranks_and_can_be_tried_again(stock, shard):
    clients = trainers(stock, shard, 4)
    clients[0].declare("w")
    for rank in 0, 2:
        clients[rank].step()
    read, barrier = clients[0].start("Get", name="w", timeout=4), clients[2].start("Barrier", timeout=4)
    code, message = refusal(read.result)
    assert code == "DEADLINE_EXCEEDED"
    assert "variable 'w'" in message and "ranks 1 and 3" in message and "take step 1" in message
    code, message = refusal(barrier.result)
    assert code == "DEADLINE_EXCEEDED"
    assert "ranks 0, 1 and 3" in message and "reach the barrier" in message

    for call in [client.start("Barrier") for client in clients]:
        call.result()
    assert [member.barriers for member in clients[0].call("Status").job.run.members] == [1] * 4


def test_a_trainer_that_stops_calling_is_named_to_the_one_that_waits(stock, shard):
    first, second = trainers(stock, shard, 2, lease=2)
    waiting = first.start("Barrier")
    second.step()
    code, message = refusal(waiting.result)
    assert code == "ABORTED"
    assert "rank 1 was lost" in message


def test_a_run_with_other_rules_may_follow_one_that_was_abandoned(stock, shard):
    abandoned, _ = trainers(stock, shard, 2, lease=0.5)
    abandoned.step()
    observer = stock(shard)
    until(lambda: observer.call("Status").job.last_failure)
    (successor,) = trainers(stock, shard, 1)
    successor.step()
    assert successor.call("Status").job.step == 1


def test_psd_stops_cleanly_while_a_call_waits(stock, shard):
    first, _ = trainers(stock, shard, 2)
    waiting = first.start("Barrier")
    until(lambda: waits_at_barrier(first, 0))
    shard.stop()
    assert refusal(waiting.result)[0] == "UNAVAILABLE"
