"""Names, rendezvous, messages, calls and collectives, through the binding."""

import gc
import queue
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal as assert_equal
from support.processes import TIMEOUT
from support.waiting import until

import psclient
from psclient import PeerInfo


def test_trainers_know_each_other_by_rank_and_name(connect):
    first = connect(rank=0, trainers=2, name="left")
    assert first.peers() == [PeerInfo(0, "connected", "left"), PeerInfo(1, "expected", "")]
    with pytest.raises(psclient.TimeoutError):
        first.wait_for_peers(0.05)
    second = connect(rank=1, trainers=2)
    first.wait_for_peers()
    assert second.name == "trainer-1"
    assert first.find_peer("trainer-1") == first.find_peer(1) == PeerInfo(1, "connected", "trainer-1")


def test_a_message_keeps_its_contents_and_its_arrays_outlive_everything(pair):
    tensors = [np.arange(6, dtype=np.int16).reshape(2, 3), np.array(2.5), np.zeros((0, 4), bool)]
    before = time.time()
    pair[0].post("right", b"a\0b", tensors, type=-3).result()
    message = pair[1].receive().result()
    assert (message.type, message.data, message.sender, message.sender_name) == (-3, b"a\0b", 0, "left")
    assert message.dtypes == ("int16", "float64", "bool") and before - 1 <= message.sent_at <= time.time()
    assert (pair[1].peer_stats(0).parcels_received, pair[1].peer_stats(0).bytes_received) == (1, 3 + 12 + 8)
    arrived = message.tensors
    pair[1].close()
    del message
    gc.collect()
    for got, sent in zip(arrived, tensors, strict=True):
        assert_equal(got, sent, strict=True)


def test_a_handler_gets_messages_in_order_until_it_is_removed(pair):
    seen = queue.Queue()
    pair[1].on_message(seen.put)
    for number in range(50):
        pair[0].post(1, type=number)
    assert [seen.get(timeout=TIMEOUT).type for _ in range(50)] == list(range(50))
    pair[1].on_message(None)
    pair[0].post(1, b"last").result()
    assert pair[1].receive().result().data == b"last"


def test_a_tensor_is_taken_before_or_after_it_is_put(pair):
    early = pair[1].take("k", 1)
    pair[0].put("k", 1, np.float32([1, 2]))
    pair[0].put("k", 2, None).result()
    assert early.result().tensors[0].tolist() == [1, 2] and not early.result().dead
    assert early.result() is early.result()
    assert pair[1].take("k", 2).result().dead


def test_aborting_a_step_fails_its_takes(pair):
    taken = pair[1].take("k", 5)
    pair[0].abort_step(5, "no data")
    with pytest.raises(psclient.AbortedError, match="no data"):
        taken.result()


def test_closing_cancels_a_receive(client):
    future = client.receive()
    client.close()
    assert isinstance(future.exception(0), psclient.CancelledError)


def test_a_call_runs_the_peers_handler(pair):
    pair[1].on_call(
        "double", lambda request: request.answer(b"ok", [request.arguments.tensors[0] * 2], type=1)
    )
    results = pair[0].call("right", "double", tensors=[np.arange(3)]).result()
    assert (results.data, results.type, results.tensors[0].tolist()) == (b"ok", 1, [0, 2, 4])


def test_a_request_is_answered_later_and_only_once(pair):
    requests = queue.Queue()
    pair[1].on_call("later", requests.put)
    future = pair[0].call(1, "later", b"question")
    request = requests.get(timeout=TIMEOUT)
    until(lambda: pair[1].stats().calls_deferred)
    with pytest.raises(psclient.InvalidError, match="contiguous"):
        request.answer(tensors=[np.zeros(4)[::2]])
    request.answer(request.arguments.data)
    with pytest.raises(psclient.MisuseError, match="already"):
        request.refuse("too late")
    assert future.result().data == b"question"


@pytest.mark.parametrize(
    ("handler", "words"),
    [
        (lambda request: request.refuse("not today"), "not today"),
        (lambda request: 1 / 0, "ZeroDivisionError"),
        (lambda request: None, "without an answer"),
    ],
)
def test_the_caller_learns_why_there_is_no_answer(pair, handler, words):
    pair[1].on_call("f", handler)
    with pytest.raises(psclient.HandlerFailedError, match=words):
        pair[0].call(1, "f").result()


def test_a_request_may_outlive_its_client(pair):
    requests = queue.Queue()
    pair[1].on_call("f", requests.put)
    future = pair[0].call(1, "f", b"kept")
    request = requests.get(timeout=TIMEOUT)
    with pair[1]:
        pass
    with pytest.raises(psclient.MisuseError, match="closed"):
        request.answer()
    assert request.arguments.data == b"kept" and isinstance(future.exception(), psclient.PeerGoneError)


@pytest.mark.parametrize(
    ("combine", "wanted"), [("sum", [4, 6]), ("mean", [2, 3]), ("min", [1, 2]), ("max", [3, 4])]
)
def test_all_reduce_combines_in_place(pair, combine, wanted):
    values = np.array([[1.0, 4.0], [3.0, 2.0]])
    for future in [trainer.all_reduce(values[trainer.rank], combine) for trainer in pair]:
        future.result()
    assert values.tolist() == [wanted, wanted]


def test_broadcast_copies_the_roots_values(pair):
    futures = [trainer.broadcast(np.int32([trainer.rank + 7]), root=1) for trainer in pair]
    assert [future.result().tolist() for future in futures] == [[8], [8]]


def test_join_waits_for_the_work_that_handlers_start(pair):
    seen = []

    def bounce(trainer, message):
        seen.append(message.type)
        if message.type < 20:
            trainer.post(message.sender, type=message.type + 1)

    for trainer in pair:
        trainer.on_message(lambda message, trainer=trainer: bounce(trainer, message))
    pair[0].post(1)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(psclient.Client.join, pair))
    assert seen == list(range(21))
