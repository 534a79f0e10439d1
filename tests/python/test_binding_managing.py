"""What Python can do of psctl: erase, inspect, checkpoints, restores, drops, exports and imports."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import psclient

SIZE = 5 * 65536 + 3  # blocks on every shard


@pytest.fixture
def cluster(processes):
    return processes.cluster(3, "--data-dir=data")


@pytest.fixture
def client(connect, cluster):
    return connect(servers=cluster.servers)


def one(value):
    return np.full(1, value, "f")


def test_a_trainer_saves_lists_restores_and_drops_without_waiting_in_between(client, job, tmp_path):
    w = client.declare_dense("w", 1, optimizer="add")
    for name in "first", None:
        w.send(one(1))
        client.step()
        client.checkpoint(name)
        saved = client.checkpoints()
    assert [(each.id, each.name, each.step) for each in saved] == [(1, "first", 1), (2, "", 2)]
    client.backup(tmp_path / "backup")
    client.restore("first")
    assert (client.steps, w.get().result()) == (1, 1)
    client.drop_checkpoint(saved[0])
    assert [(each.id, each.abandoned) for each in client.checkpoints()] == [(2, True)]

    client.drop("w")
    with pytest.raises(psclient.NotFoundError):
        w.get(detached=True).result()
    for dropping in client.drop, client.drop_checkpoint, client.restore:
        with pytest.raises(psclient.NotFoundError, match="'w'"):
            dropping("w")
    client.restore(directories=tmp_path / "backup")
    assert (client.steps, w.get().result()) == (2, 2)
    client.drop_job()
    assert (client.steps, client.list(), client.checkpoints()) == (0, [], [])


def test_a_warm_start_and_a_restore_to_before_a_change_of_width(connect, cluster, client, job, tmp_path):
    narrow = client.declare_table("t", 1)
    narrow.assign([4], one(9))
    client.checkpoint("narrow")
    client.backup(tmp_path / "backup")
    narrow.alter(width=2)
    wide = client.open("t")
    client.restore("narrow")
    with pytest.raises(psclient.ConflictError, match="width 2"):
        wide.prefetch([4], detached=True).result()
    assert narrow.prefetch([4]).result().tolist() == client.open("t").prefetch([4]).result().tolist() == [[9]]

    other = connect(servers=cluster.servers, job="other")
    other.declare_dense("w", 1)
    other.restore(directories=[tmp_path / "backup"], job=job)
    assert [info.name for info in other.list()] == ["t"]


def test_erasing_follows_the_callers_step_and_reaches_backups_when_asked(client, job, tmp_path):
    table = client.declare_table("t", 1, optimizer="add")
    table.send([1, 2, 2**64 - 1], np.ones(3, "f"))
    client.step()
    client.checkpoint()
    client.backup(tmp_path / "backup")
    table.send([1], one(1))
    client.step()
    table.erase([1, 2**64 - 1])
    assert table.inspect().most_updated == {2: 1}
    psclient.erase_from(tmp_path / "backup", "t", [2], job=job)
    psclient.export_from(tmp_path / "backup", tmp_path / "out", job=job)
    assert sorted(load_file(tmp_path / "out")["t.ids"]) == [-1, 1]
    client.export_model(tmp_path / "out", checkpoint=1)
    assert load_file(tmp_path / "out")["t.ids"].tolist() == [2]
    with pytest.raises(psclient.NotFoundError, match="no table 'u'"):
        client.erase("u", [1])


def test_a_gradient_that_waits_for_its_step_brings_no_erased_row_back(connect, pair):
    tables = [client.declare_table("t", 1, optimizer="add") for client in pair]
    for table in tables:
        table.send([1, 2, 3], np.ones(3, "f")).result()
    pair[0].step()
    connect(observer=True).erase("t", {1, 3})
    pair[1].step()
    assert tables[1].prefetch([1, 2, 3]).result().tolist() == [[0], [2], [0]]
    assert tables[1].inspect().rows == 1


def test_an_inspection(client):
    table = client.declare_table("t", 2, max_rows=100)
    table.assign([1, 2], np.array([[3, 4], [0, 0]], "f"))
    table.prefetch([1, 7, 8, 9]).result()
    found = table.inspect()
    assert (found.rows, found.age_unit, found.miss_rate, found.writes) == (2, "writes", 0.75, 2)
    assert found.norms == psclient.Spread(0, 0, 0, 5, 5, 5) and found.ages.max == 0


def test_an_import_warns_at_the_callers_line_and_leaves_earlier_failures_to_wait(client, tmp_path):
    table = client.declare_table("left out", 1)
    table.send([1], one(1))  # which has no optimizer
    save_file({"a": one(3)}, tmp_path / "in")
    with pytest.warns(UserWarning) as caught:
        client.import_model(tmp_path / "in", optimizer="sgd(lr=1)", ties={"b": "a"})
    assert any("keep their values: 'left out'" in str(each.message) for each in caught)
    assert {each.filename for each in caught} == {__file__}
    with pytest.raises(psclient.InvalidError, match="no optimizer"):
        client.wait()
    client.step()
    client.open("b").send(one(1))
    client.step()
    client.export_model(tmp_path / "out")
    assert {name: each.tolist() for name, each in load_file(tmp_path / "out").items() if len(name) == 1} == {
        "a": [3],
        "b": [2],
    }


def test_an_export_of_a_checkpoint_under_load_has_one_step_in_every_block_and_row(connect, cluster, tmp_path):
    ids, last = np.arange(20000), [10**9]
    trainers = [connect(servers=cluster.servers, rank=rank, trainers=2) for rank in (0, 1)]

    def train(client):
        dense = client.declare_dense("w", SIZE, optimizer="add")
        table = client.declare_table("t", 4, optimizer="add")
        while client.steps < last[0]:
            dense.send(np.full(SIZE, 0.5, "f"))
            table.send(ids, np.full((len(ids), 4), 0.5, "f"))
            client.step()
            client.wait()
        client.complete()

    observer, steps = connect(servers=cluster.servers, observer=True), set()
    with ThreadPoolExecutor(2) as pool:
        running = [pool.submit(train, client) for client in trainers]
        try:
            while len(steps - {0}) < 4 and not any(each.done() for each in running):
                observer.checkpoint()
                saved = observer.checkpoints()[-1]
                observer.export_model(tmp_path / "out", checkpoint=saved)
                tensors = load_file(tmp_path / "out")
                if saved.step:
                    assert tensors["w"].shape == (SIZE,) and sorted(tensors["t.ids"]) == ids.tolist()
                    assert {*np.unique(tensors["w"]), *np.unique(tensors["t.values"])} == {saved.step}
                steps.add(saved.step)
        finally:
            last[0] = 0
        for each in running:
            each.result()
