"""Bad buffers and arguments are refused by name, and a status arrives as its exception."""

import pickle

import numpy as np
import pytest

import psclient


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


@pytest.mark.parametrize(
    ("out", "words"),
    [
        (zeros(4, dtype=np.float64), "out must have the dtype float32, not float64"),
        (zeros(4, dtype=np.int32), "float32, not int32"),
        (zeros(4, dtype=">f4"), "float32, not >f4"),
        (bytearray(16), "float32, not the format 'B'"),
        (zeros(8)[::2], "out must be contiguous"),
        (zeros(2, 2).T, "out must be contiguous"),
        (np.frombuffer(bytes(16), np.float32), "out is read-only"),
        (np.frombuffer(bytearray(17), np.float32, offset=1), "out must be aligned"),
        (zeros(5), "4 elements, not 5"),
    ],
)
def test_an_unfit_output_is_refused(client, out, words):
    with pytest.raises(psclient.InvalidError, match=words):
        client.declare_dense("v", 4).get(out)


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda c, t: t.prefetch(zeros(2, dtype=np.float32)), "ids must have the dtype int64, not float32"),
        (lambda c, t: t.prefetch([1, 2], zeros(5)), "out must have 6 elements, not 5"),
        (lambda c, t: t.prefetch([1, 2], found=zeros(1, dtype=bool)), "found must have 2 elements, not 1"),
        (lambda c, t: t.send([1], zeros(6)[::2]), "the gradient must be contiguous"),
        (lambda c, t: t.assign([1], zeros(2)), "the values must have 3 elements, not 2"),
        (lambda c, t: t.prefetch_bags([1, 2], [0], weights=zeros(1)), "weights must have 2 elements"),
        (lambda c, t: t.send_bags([1, 2], [0], zeros(6)), "must have 3 elements, not 6"),
        (lambda c, t: t.prefetch_bags([1], [0], pooling="max"), "pooling is one of sum, mean, not 'max'"),
        (lambda c, t: t.delete([1], timeout=-1), "a timeout is None or a number of seconds"),
        (lambda c, t: next(t.scan(0)), "at least one row"),
        (lambda c, t: c.wait(float("nan")), "a timeout is None or a number of seconds"),
        (lambda c, t: c.declare_dense("v", 4, values=zeros(3)), "values must have 4 elements, not 3"),
        (lambda c, t: c.declare_dense("v", 4, dtype=np.complex64), "dtype is one of float32"),
        (lambda c, t: c.declare_dense("v", 4, seed=-1), "seed is an integer from 0"),
        (lambda c, t: c.declare_dense("v", [-1, -1], values=zeros(1)), "variable 'v'"),
        (lambda c, t: c.declare_table("v", -1), "width"),
        (lambda c, t: c.step(state=bytes(psclient.MAX_STATE + 1)), "state"),
        (lambda c, t: c.post(0, tensors=[zeros(*[1] * (psclient.MAX_DIMS + 1))]), "at most 8 dimensions"),
        (lambda c, t: c.all_reduce(zeros(1, dtype=np.uint16)), "dtype is one of"),
        (lambda c, t: psclient.connect(rank=2**40), "rank is an integer of 32 bits"),
        (lambda c, t: psclient.connect(job=7), "job is a string"),
    ],
)
def test_a_bad_argument_is_named(client, attempt, words):
    with pytest.raises(psclient.InvalidError, match=words):
        attempt(client, client.declare_table("t", 3, optimizer="sgd"))


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda c: c.declare_dense("v", 1).assign([1.0]), "the values must be an array or a tensor"),
        (lambda c: c.declare_table("t", 1).prefetch(5), "ids must be an array or a tensor"),
        (lambda c: c.declare_dense("v", 1, optimiser="sgd"), "unexpected keyword argument 'optimiser'"),
        (lambda c: c.barrier(callback=1), "callback must be callable"),
        (lambda c: c.on_message(1), "must be callable"),
        (lambda c: c.post(0, tensors=zeros(2, 2)), "a list of arrays"),
        (lambda c: psclient.connect(server="x"), "unexpected keyword argument 'server'"),
    ],
)
def test_an_argument_of_another_kind_is_a_type_error(client, attempt, words):
    with pytest.raises(TypeError, match=words):
        attempt(client)


def test_a_status_arrives_as_its_class_with_the_librarys_words(connect):
    client = connect(faults="get:fail=1", resend=False)
    weights = client.declare_dense("w", 1, optimizer="sgd")
    with pytest.raises(psclient.NotFoundError, match="'absent'"):
        client.open("absent")
    with pytest.raises(psclient.ConflictError, match="'w'"):
        client.declare_dense("w", 2)
    with pytest.raises(psclient.NotFiniteError):
        weights.send(np.float32([np.nan])).result()
    with pytest.raises(psclient.InjectedError):
        weights.get().result()
    with pytest.raises(psclient.MisuseError, match="observer"):
        connect(observer=True).step()


def test_an_exception_crosses_to_another_process_but_a_client_does_not(client):
    error = pickle.loads(pickle.dumps(psclient.TimeoutError("late")))
    assert isinstance(error, psclient.Error) and isinstance(error, TimeoutError) and str(error) == "late"
    with pytest.raises(psclient.MisuseError, match="connect in each process"):
        pickle.dumps(client.declare_dense("v", 1))


def test_everything_of_a_closed_client_says_so(client):
    dense, table = client.declare_dense("v", 1), client.declare_table("t", 1)
    future = dense.get()
    client.close()
    client.close()
    attempts = [dense.get, lambda: dense.info, lambda: table.prefetch([1]), lambda: next(table.scan())]
    attempts += [client.wait, client.step, client.list, client.stats, client.peers, client.receive]
    attempts += [
        lambda: client.rank,
        lambda: client.steps,
        lambda: client.name,
        lambda: client.on_message(print),
    ]
    for attempt in attempts:
        with pytest.raises(psclient.MisuseError, match="the client is closed"):
            attempt()
    future.cancel()
    assert client.closed and future.done() and future.result() == 0
