"""Declarations, dense variables, tables and steps, through the binding."""

import array

import numpy as np
import pytest
from numpy.testing import assert_array_equal as assert_equal

import psclient


def floats(*values):
    return np.array(values, np.float32)


def test_a_gradient_moves_the_values_at_the_step(client):
    weights = client.declare_dense("w", (1, 3), values=floats(1, 2, 3), optimizer="sgd(lr=0.5)")
    weights.send(floats(2, 4, 8))
    client.step()
    assert_equal(weights.get().result(), floats([0, 0, -1]), strict=True)
    assert client.steps == 1


def test_a_read_fills_the_callers_own_array(client):
    out = np.zeros(300_000, np.float32)
    values = np.arange(out.size, dtype=np.float32)
    assert client.declare_dense("w", out.size, values=values).get(out).result() is out
    assert_equal(out, values)


@pytest.mark.parametrize("dtype", "float32 float64 float16 int64 int32 int16 int8 uint8 bool".split())
def test_a_variable_takes_the_dtype_of_its_values(client, dtype):
    variable = client.declare_dense("v", [3], values=np.array([1, 0, 5], dtype))
    assert variable.info.dtype == dtype
    assert_equal(variable.get().result(), np.array([1, 0, 5], dtype), strict=True)


def test_numpy_gets_the_bits_of_a_bfloat16(client):
    variable = client.declare_dense("v", 1, dtype="bfloat16")
    variable.assign(np.array([0x3FC0], np.uint16))
    assert_equal(variable.get().result(), np.array([0x3FC0], np.uint16), strict=True)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0)])
def test_a_variable_may_have_no_dimension_or_no_element(client, shape):
    variable = client.declare_dense("v", shape, dtype=np.int64)
    variable.assign(np.full(shape, 7))
    assert_equal(variable.get().result(), np.full(shape, 7), strict=True)


def test_any_object_with_the_buffer_protocol_will_do(client):
    variable = client.declare_dense("v", 2)
    variable.assign(array.array("f", [1, 2]))
    assert variable.get(memoryview(bytearray(8)).cast("f")).result().tolist() == [1, 2]


def test_a_declaration_is_told_back_by_info_open_and_list(client):
    spec = dict(seed=2**63, reduce="sum", scale=0.25, on_arrival=True, storage="bfloat16", admit_after=2)
    spec |= dict(admit_memory=4096, expire_steps=9, max_rows=1000)
    client.declare_table("t", 4, optimizer="adagrad", wire="bfloat16", **spec)
    client.declare_dense("d", (2, 3))
    dense, table = client.list()
    assert (dense.name, dense.shape, dense.n_elements, dense.width, dense.optimizer) == (
        "d",
        (2, 3),
        6,
        0,
        "",
    )
    assert {name: getattr(table, name) for name in spec} == spec
    assert (type(client.open("d")), type(client.open("t"))) == (psclient.Dense, psclient.Table)
    assert (client.open("t").name, client.open("t").width, client.open("t").info.max_rows) == ("t", 4, 1000)


def test_tune_changes_the_rate(client):
    weights = client.declare_dense("w", 1, optimizer="sgd(lr=1)")
    weights.tune("lr=0.25")
    weights.send(floats(8))
    client.step()
    assert weights.get().result() == -2


def test_steps_carry_weights_and_state_and_may_be_skipped(pair):
    variables = [trainer.declare_dense("w", 1, optimizer="sgd(lr=1)") for trainer in pair]
    for skip in (False, True):
        for trainer, variable, gradient, weight in zip(pair, variables, (4, 8), (3, 1), strict=True):
            variable.send(floats(gradient))
            trainer.step(weight=weight, skip=skip, state=b"\0rank %d" % trainer.rank)
        assert variables[0].get().result() == -5
    assert pair[0].progress(1) == psclient.Progress(2, b"\0rank 1")
    assert pair[0].progress().state == b"\0rank 0"


@pytest.fixture
def table(client):
    table = client.declare_table("t", 2, init="constant(val=9)", optimizer="sgd(lr=1)")
    table.assign([1, -5], floats([1, 2], [3, 4]))
    return table


def test_rows_have_the_shape_of_their_ids(table):
    assert table.prefetch(np.array([[1], [-5], [7]])).result().tolist() == [[[1, 2]], [[3, 4]], [[9, 9]]]
    assert table.prefetch([]).result().shape == (0, 2)


def test_a_deleted_row_is_not_found(table):
    found = np.ones(2, bool)
    table.delete([1])
    assert table.prefetch((1, -5), found=found, zeros=True).result().tolist() == [[0, 0], [3, 4]]
    assert found.tolist() == [False, True]


def test_the_gradients_of_a_repeated_id_are_summed(client, table):
    table.send([1, 1], floats([1, 1], [2, 4]))
    client.step()
    assert table.prefetch([1]).result().tolist() == [[-2, -3]]


def test_bags_are_pooled_and_their_gradients_spread(client, table):
    assert table.prefetch_bags([1, -5], [0, 2], pooling="mean").result().tolist() == [[2, 3], [0, 0]]
    assert table.prefetch_bags([1, -5], [0], weights=floats(2, 1)).result().tolist() == [[5, 8]]
    table.send_bags([1, -5], [0], floats([1, 2]), weights=floats(2, 1))
    client.step()
    assert table.prefetch([1, -5]).result().tolist() == [[-1, -2], [2, 2]]


def test_a_scan_yields_every_row_once(client):
    table = client.declare_table("t", 1)
    table.assign(range(100), np.arange(100, dtype=np.float32) / 2).result()
    pages = list(table.scan(page=7))
    assert max(len(ids) for ids, _ in pages) <= 7
    rows = [pair for ids, rows in pages for pair in zip(ids, rows[:, 0], strict=True)]
    assert sorted(rows) == [(i, i / 2) for i in range(100)]
    assert sorted(np.concatenate(list(table.scan_ids()))) == list(range(100))


def test_a_client_knows_its_place(connect, local_servers):
    trainer, observer = (
        connect(rank=1, trainers=3, callback_threads=2, transports="grpc"),
        connect(observer=True),
    )
    assert (trainer.rank, trainer.trainers, trainer.shards, observer.rank) == (1, 3, 2, -1)
    stats = trainer.stats()
    assert (stats.callback_threads, stats.outstanding) == (2, 0)
    assert [(s.address, s.transport) for s in stats.shards] == [
        (a, "grpc") for a in local_servers.servers.split(",")
    ]


def test_a_checkpoint_brings_the_values_back_after_a_crash(processes, connect, tmp_path):
    cluster = processes.cluster(1, "--data-dir", tmp_path / "data")
    client = connect(servers=cluster.servers)
    variable = client.declare_dense("v", 1, values=floats(1))
    client.checkpoint("kept").result()
    variable.assign(floats(2)).result()
    cluster.shards[0].stop(9)
    cluster.shards[0].start()
    with pytest.raises(psclient.RestartedError):
        variable.get().result()
    client.recover("roll-back")
    assert variable.get().result() == 1
