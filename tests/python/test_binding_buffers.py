"""Arrays and tensors that the client makes, and declaring many variables."""

import gc

import numpy as np
import pytest

import psclient

LENGTH = 300000


def bytes_moved(client):
    return sum(shard.bytes_sent + shard.bytes_received for shard in client.stats().shards)


def n_regions():
    with open("/proc/self/maps") as maps:
        return maps.read().count("memfd:psd-buffer")


def test_a_clients_arrays_are_used_in_place_and_live_as_long_as_any_view(connect):
    client, before = connect(mode="async"), n_regions()
    w = client.declare_dense("w", LENGTH, optimizer="add")
    gradient, values = client.array(LENGTH), client.array((3, LENGTH // 3), np.float32)
    gradient += 2
    for _ in range(3):
        moved = bytes_moved(client)
        w.send(gradient)
        assert w.get(values).result() is values
    assert bytes_moved(client) - moved < 10000 and n_regions() == before + 2
    client.close()
    last = values[-1]
    del gradient, values, w, client
    gc.collect()
    assert n_regions() == before + 1 and (last == 6).all()
    del last
    assert n_regions() == before


def test_an_array_has_any_shape_and_dtype(connect):
    client = connect()
    assert [client.array(shape).shape for shape in (0, (), [2, 0], np.int64(3))] == [(0,), (), (2, 0), (3,)]
    assert [client.array(1, dtype).dtype for dtype in ("int64", "bfloat16")] == [np.int64, np.uint16]
    with pytest.raises(psclient.InvalidError, match="negative"):
        client.array([-1, -1])
    with pytest.raises(psclient.InvalidError, match="dtype is one of"):
        client.array(1, "complex64")
    with pytest.raises(psclient.ExhaustedError, match="refused"):
        client.array(2**58)


def test_a_tensor_has_the_dtype_that_was_asked_for(connect):
    torch = pytest.importorskip("torch")
    client = connect()
    values = torch.arange(6, dtype=torch.bfloat16).view(2, 3)
    out = client.tensor(values.shape, torch.bfloat16)
    assert torch.equal(client.declare_dense("b", values.shape, values=values).get(out).result(), values)
    assert client.tensor(()).shape == () and client.tensor(2).dtype == torch.float32


def test_many_variables_are_declared_at_once(connect):
    client = connect()
    bias, table, steps = client.declare_many(
        [
            dict(name="bias", shape=[2], values=np.float32([1, 2]), optimizer="add"),
            dict(name="table", width=4, max_rows=10),
            dict(name="steps", shape=(), values=np.array(7)),
        ]
    )
    assert (bias.get().result().tolist(), table.info.max_rows, steps.get().result()) == ([1, 2], 10, 7)
    assert isinstance(table, psclient.Table) and client.declare_many([]) == []
    for bad in dict(name="x"), dict(name="x", shape=1, width=1):
        with pytest.raises(psclient.InvalidError, match="either a shape, or a width"):
            client.declare_many([bad])
    for bad in dict(optimiser="add"), dict(values=np.zeros(2)), dict(reduce="most"):
        with pytest.raises((TypeError, psclient.InvalidError), match=next(iter(bad))) as caught:
            client.declare_many([dict(name="w", shape=1, width=None), dict(name="x", shape=1, **bad)])
        assert caught.value.__notes__ == ["in the declaration of 'x'"]
    for bad in [dict(shape=1)], [("x", 1)], dict(name="x", shape=1):
        with pytest.raises(psclient.InvalidError, match="a dict with a 'name'"):
            client.declare_many(bad)
    with pytest.raises(psclient.ConflictError, match="'bias'"):
        client.declare_many([dict(name="bias", shape=3)])
