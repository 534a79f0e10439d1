"""Altering a table: its policies, checkpoints, memory and other clients."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import save_file
from support.frames import OP_ALTER, OP_HOLD, Op, Stream
from support.processes import Cluster
from support.stock import control
from support.waiting import until
from table_jobs import delete, described, exported, found, memory_used, restart, send, spelled, take_steps

MOMENTUM = "sgd(lr=1, momentum=1)"


@pytest.fixture
def cluster(processes):
    return processes.cluster(1, "--data-dir=data", "--keep=100", "--full-every=100")


@pytest.fixture
def client(cluster, stock):
    return stock(cluster.shards[0])


def alter(cluster, optimizer, **options):
    return cluster.psctl(
        "alter", "t", f"--optimizer={optimizer}" if optimizer else "--no-optimizer", **options
    )


def assign(client, ids, value=1):
    send(client, ids, value, assign=True)


def described_table(cluster):
    (table,) = cluster.json("ls")
    return table


def test_rows_keep_their_ages_and_expired_ones_stay_away(cluster, client):
    client.declare("t", width=1, expire_steps=4, max_rows=100)
    for id in range(6):  # each is used in the step of its number
        assign(client, [id], np.inf if id == 0 else 1)
        take_steps(cluster, 1)
    for first, optimizer in enumerate(["adam", "", "rowwise_adagrad", ""], 2):
        alter(cluster, optimizer)
        assert found(client, range(6)) == list(range(first, 6))
        take_steps(cluster, 1)


def test_an_expired_row_that_is_not_finite_spoils_no_checkpoint(processes, cluster, client, tmp_path):
    client.declare("t", width=1, expire_steps=1)
    assign(client, range(1000))
    assign(client, [5000], np.nan)
    take_steps(cluster, 3)
    alter(cluster, "adam")
    cluster.psctl("checkpoint")
    (other := processes.cluster(1)).psctl("restore", "--from", tmp_path / "data")
    assert described_table(other)["optimizer"].startswith("adam")


def test_the_oldest_rows_are_evicted_first_afterwards(cluster, client):
    client.declare("t", width=1, max_rows=400)
    assign(client, range(400))
    for _ in range(10):
        assign(client, [id for id in range(400) if id % 2])
    alter(cluster, "adam")
    for first in range(400, 500, 10):
        assign(client, range(first, first + 10))
    kept = set(found(client, range(500)))
    assert len(kept) == 400 and kept >= {*range(1, 400, 2), *range(400, 500)}
    alter(cluster, "")
    assert described_table(cluster)["evicted"] == 100


def test_admission_goes_on_counting(cluster, client):
    client.declare("t", width=1, optimizer="adam", admit_after=3)
    send(client, range(100))
    send(client, range(50))
    alter(cluster, "")
    alter(cluster, "add")
    send(client, range(100))
    assert found(client, range(100)) == list(range(50))
    assert described_table(cluster)["unadmitted"] == 100 + 50 + 50


def test_the_places_of_deleted_rows_are_used_afterwards(cluster, client, tmp_path):
    client.declare("t", width=1)
    assign(client, range(20000))
    delete(client, range(0, 20000, 2))
    alter(cluster, "adam")
    before = memory_used(client)
    assign(client, range(0, 20000, 2), 2)
    assert memory_used(client) - before < 10000 * (
        16 + 3 * 4
    )  # the index grows, and no row needs a new place
    assign(client, range(20000, 30000), 3)
    assert exported(cluster, tmp_path) == {id: [3 if id >= 20000 else 2 - id % 2] for id in range(30000)}


def test_checkpoints_from_before_and_after_restore(cluster, client, tmp_path):
    saved = []

    def save(optimizer, whole, rows):
        number = cluster.json("checkpoint")["id"]
        assert described(tmp_path / "data", number)["whole"] == whole
        saved.append((number, optimizer, {id: [value] for id, value in rows.items()}))

    client.declare("t", width=1, expire_steps=100)
    assign(client, [1, 2, 3, 4], 10)
    save("", True, {1: 10, 2: 10, 3: 10, 4: 10})
    delete(client, [4])
    save("", False, {1: 10, 2: 10, 3: 10})
    delete(client, [3])
    alter(cluster, MOMENTUM)
    send(client, [1])
    save("sgd", True, {1: 9, 2: 10})
    send(client, [1, 5])
    delete(client, [2])
    save("sgd", False, {1: 7, 5: -1})
    restart(cluster)
    cluster.psctl("send", "t", "--ids=1", "[1]")
    alter(cluster, "")
    save("", True, {1: 4, 5: -1})
    for number, optimizer, rows in saved:
        cluster.psctl("restore", number)
        table = described_table(cluster)
        assert ((table["optimizer"] or "")[:3], table["expire_steps"]) == (optimizer, 100)
        assert exported(cluster, tmp_path) == rows


def test_declaring_a_higher_limit_warns_and_altering_raises_it(processes, cluster, client):
    cluster.psctl("declare", "t", "--width=1", "--max-rows=10")
    warning = cluster.psctl("declare", "t", "--width=1", "--max-rows=1000").stderr
    assert "warning: table 't' keeps max_rows=10, though it is declared with max_rows=1000" in warning
    assert "psctl alter" in warning and "psctl alter" in client.declare("t", width=1).warning
    assert cluster.json("alter", "t", "--max-rows=1000") == {"changed": True, "step": 0}
    assert cluster.json("alter", "t", "--max-rows=1000") == {"changed": False, "step": 0}
    assign(client, range(100))
    assert found(client, range(100)) == list(range(100))
    assert not cluster.psctl("declare", "t", "--width=1", "--max-rows=1000").stderr
    cluster.shards[0].stop()
    assert cluster.shards[0].log.count("keeps max_rows=10,") == 1


def test_another_optimizer_is_refused_with_the_way_out(cluster):
    cluster.psctl("declare", "t", "--width=1", "--optimizer=sgd")
    for command in (
        ["declare", "t", "--width=1", "--optimizer=adam"],
        ["declare", "t", "--width=2", "--optimizer=sgd"],
        ["tune", "t", "momentum=0.9"],
        ["tune", "t", "adam(lr=1)"],
    ):
        assert "psctl alter" in cluster.psctl(*command, status=1).stderr
    warning = cluster.psctl("declare", "t", "--width=1", f"--optimizer={MOMENTUM}").stderr
    assert "without the state momentum_buffer" in warning and "psctl alter" in warning


def test_a_limit_is_raised_on_a_full_server_and_the_next_checkpoint_is_small(processes, stock, tmp_path):
    cluster = processes.cluster(1, "--memory=16M", "--data-dir=data")
    (client := stock(cluster.shards[0])).declare("t", width=1024, max_rows=3000, expire_steps=5)
    for first in range(0, 3000, 500):
        send(client, range(first, first + 500), width=1024, assign=True)
    cluster.psctl("checkpoint")
    assert "no room for the altered rows" in cluster.psctl("alter", "t", "--max-rows=0", status=1).stderr
    cluster.psctl("alter", "t", "--max-rows=3100", "--expire-steps=50")
    send(client, range(3000, 3100), width=1024, assign=True)
    assert described(tmp_path / "data", cluster.json("checkpoint")["id"])["keys"] == 100
    restart(cluster)
    table = described_table(cluster)
    assert (table["rows"], table["max_rows"], table["expire_steps"]) == (3100, 3100, 50)


@pytest.mark.parametrize("had_limit", [True, False])
def test_a_lower_limit_evicts_at_once_and_spares_the_rows_in_use(cluster, client, had_limit):
    client.declare("t", width=1, optimizer="add", max_rows=5000 * had_limit)
    send(client, range(4000))
    for _ in range(3):
        send(client, range(0, 4000, 10))
    cluster.psctl("alter", "t", "--max-rows=1000")
    kept = set(found(client, range(4000)))
    assert len(kept) == 1000 and kept >= set(range(0, 4000, 10))


@pytest.mark.parametrize("longer", [0, 100])
def test_a_longer_expiry_brings_back_no_row_and_a_new_one_starts_now(cluster, client, longer):
    client.declare("t", width=1, expire_steps=2)
    assign(client, [1])
    cluster.psctl("checkpoint")
    take_steps(cluster, 2)
    assign(client, [2])
    take_steps(cluster, 1)
    cluster.psctl("alter", "t", f"--expire-steps={longer}")
    cluster.psctl("checkpoint")
    take_steps(cluster, 10)
    assert found(client, [1, 2]) == [2]
    cluster.psctl("alter", "t", "--expire-steps=3")
    assert found(client, [1, 2]) == ([] if longer else [2])
    take_steps(cluster, 4)
    assert found(client, [1, 2]) == []
    cluster.psctl("restore", 2)
    assert cluster.json("prefetch", "t", "--ids=1,2") == [0, 1]


def test_admission_is_turned_on_lowered_and_turned_off(cluster, client):
    client.declare("t", width=1, optimizer="add")
    cluster.psctl("alter", "t", "--admit-after=4")
    for _ in range(2):
        send(client, [1])
    cluster.psctl("alter", "t", "--admit-after=3")
    send(client, [1, 2])
    assert found(client, [1, 2, 3]) == [1]
    cluster.psctl("alter", "t", "--admit-after=0")
    send(client, [3])
    assert found(client, [1, 2, 3]) == [1, 3] and described_table(cluster)["admit_memory"] == 0


def test_an_altered_definition_outranks_the_config_files_with_a_warning(processes, tmp_path):
    (tmp_path / "psd.conf").write_text("[variable t]\nwidth = 1\noptimizer = adagrad\nmax-rows = 10\n")
    cluster = processes.cluster(1, "--config=psd.conf", "--data-dir=data")
    cluster.psctl("alter", "t", "--width=2", "--optimizer=adam", "--max-rows=20")
    cluster.psctl("assign", "t", "--ids=1", [3, 4])
    (shard,) = cluster.shards
    shard.stop()
    shard.start()
    assert "has been altered, so it stays table of width 2 with adam" in shard.log
    assert "config file says table of width 1 with adagrad" in shard.log
    assert cluster.json("prefetch", "t", "--ids=1") == [3, 4]
    shard.stop()
    (tmp_path / "psd.conf").write_text("[variable t]\nwidth = 2\noptimizer = adam\nmax-rows = 20\n")
    shard.start()
    assert "altered" not in shard.log


@pytest.mark.parametrize("lagging", [0, 1])
@pytest.mark.parametrize("change", ["--width=2", "--optimizer=adam", "--max-rows=500"])
def test_a_shard_that_lost_an_alteration_is_named_and_psctl_alter_completes_it(
    processes, tmp_path, lagging, change
):
    cluster = processes.cluster(2, "--data-dir=data")
    cluster.psctl("declare", "t", "--width=1", "--optimizer=sgd", "--max-rows=100")
    cluster.psctl("assign", "t", spelled(range(20)), list(range(20)))
    cluster.psctl("checkpoint")
    cluster.psctl("alter", "t", change)
    altered = cluster.json("ls")
    cluster.shards[lagging].stop(signal.SIGKILL)
    cluster.shards[lagging].start()
    is_usable = change.startswith("--max-rows")
    assert (
        "`psctl alter t` completes" in cluster.psctl("prefetch", "t", "--ids=1", status=1 - is_usable).stderr
    )
    assert "`psctl alter t` completes" in cluster.psctl("ls").stderr
    cluster.psctl("checkpoint")
    other = processes.cluster(1)
    for said in [
        cluster.psctl("backup", tmp_path / "backup", status=1 - is_usable),
        cluster.psctl("verify", tmp_path / "backup", status=1 - is_usable),
        other.psctl("restore", "--from", tmp_path / "backup", status=1 - is_usable),
    ]:
        assert "last alteration of variable 't'" in said.stderr
    assert not is_usable or other.json("ls") == altered
    assert cluster.json("alter", "t")["changed"]
    assert cluster.json("ls") == altered
    assert {id: row[0] for id, row in exported(cluster, tmp_path).items()} == {id: id for id in range(20)}


@pytest.mark.parametrize(
    "ending",
    [
        "release",
        pytest.param("stop", marks=pytest.mark.slow),
        pytest.param("silence", marks=pytest.mark.slow),
    ],
)
def test_a_staged_alteration_lets_reads_in_and_is_undone_unless_it_is_committed(cluster, client, ending):
    client.declare("t", width=256, optimizer="add")
    send(client, range(1000), width=256)
    stream = Stream(client)
    stream.hello(1)
    stream.do(Op.ATTACH, control.Attach())
    stream.do(Op.OPEN, control.Open(name="t"))
    before = memory_used(client)
    stream.stage_width("t", 512, ticket=5)
    assert memory_used(client) > before + 1000 * 2048
    assert stream.do(Op.PREFETCH, bytes(8), index=1) == np.ones(256, "f").tobytes()
    writing = client.start("Send", name="t", ids=[0], values=np.ones(256, "f").tobytes())
    if ending == "stop":
        cluster.shards[0].stop()
        cluster.shards[0].start()
    else:
        if ending == "release":
            stream.do(OP_HOLD, control.Hold(ticket=5, phase="PHASE_RELEASE"))
        writing.result()
        until(lambda: memory_used(client) < before + 100000)
        assert b"not staged" in stream.ask(OP_ALTER, control.Alter(ticket=5, commits=True)).payload
        stream.finish()
    assert cluster.json("prefetch", "t", "--ids=0") == [1 if writing.exception() else 2] * 256


def test_a_stop_waits_for_the_commit_of_what_it_has_staged(cluster, client):
    client.declare("t", width=1, optimizer="add")
    stream = Stream(client)
    stream.hello(1)
    stream.stage_width("t", 2, ticket=5)
    (shard,) = cluster.shards
    shard.process.terminate()
    shard.await_log("stopping")
    stream.do(OP_ALTER, control.Alter(ticket=5, commits=True, trial=True))
    stream.do(OP_ALTER, control.Alter(ticket=5, commits=True))
    shard.stop()
    shard.start()
    assert described_table(cluster)["width"] == 2


@pytest.mark.parametrize("storage", ["float32", "bfloat16"])
def test_a_row_that_is_not_finite_changes_no_shard(processes, storage):
    cluster = processes.cluster(2)
    cluster.psctl("declare", "t", "--width=1", "--storage", storage)
    cluster.psctl("assign", "t", spelled(range(20)), [1] * 20)
    for id in range(4):
        cluster.psctl("assign", "t", spelled([id]), "[Infinity]")
        before = cluster.json("ls")
        assert f"id {id} is NaN or infinite" in alter(cluster, "adam", status=1).stderr
        assert cluster.json("ls") == before
        cluster.psctl("delete", "t", spelled([id]))
    alter(cluster, "adam")


@pytest.mark.parametrize("full", [0, 1])
def test_one_full_shard_refuses_and_no_shard_changes(processes, tmp_path, full):
    shards = [processes.shard(f"--shard={i}/2", f"--memory={16 if i == full else 256}M") for i in (0, 1)]
    cluster = Cluster(shards)
    cluster.psctl("declare", "t", "--width=1024")
    save_file({"t": np.ones((2500, 1024), "f")}, tmp_path / "rows.safetensors")  # 5 MiB for each shard
    cluster.psctl("import", tmp_path / "rows.safetensors")
    before = cluster.json("ls")
    assert "budget" in alter(cluster, "adam", status=1).stderr
    assert cluster.json("ls") == before
    for optimizer in ["sgd", ""] * 3:  # two copies fit, so nothing stays charged
        alter(cluster, optimizer)
    assert cluster.json("ls") == before


def test_the_state_is_charged_and_refunded(cluster, client):
    client.declare("t", width=256)
    send(client, range(1000), width=256, assign=True)
    plain, state = memory_used(client), 1000 * 256 * 4 * 2
    alter(cluster, "adam")
    assert memory_used(client) - plain == pytest.approx(state, abs=state / 20)
    alter(cluster, "")
    assert memory_used(client) - plain == pytest.approx(0, abs=state / 20)


def test_no_assignment_or_deletion_is_lost_meanwhile(cluster, client, tmp_path):
    client.declare("t", width=1, max_rows=10**6, admit_after=2)
    assign(client, range(-20000, 0))

    def keep_altering():
        for optimizer in ["adam", ""] * 10:
            alter(cluster, optimizer)

    expected = {id: [1] for id in range(-20000, 0)}
    with ThreadPoolExecutor(1) as pool:
        altering, first = pool.submit(keep_altering), 0
        while not altering.done():
            assign(client, range(first, first + 20), first)
            delete(client, range(first + 10, first + 20))
            assert found(client, range(first, first + 20)) == list(range(first, first + 10))
            expected |= {id: [first] for id in range(first, first + 10)}
            first += 20
        altering.result()
    assert exported(cluster, tmp_path) == expected
