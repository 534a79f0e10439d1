"""psd --follow from outside: its flags, what it refuses, and psctl, health, metrics and unary calls on it."""

import json
import signal

import grpc
import numpy as np
import pytest
from support.following import catch_up, model_of, standing
from support.processes import BRIEFLY, BUILD, Cluster, run
from support.scraping import WITH_METRICS, Page
from support.stock import pb, refusal, trainer
from support.waiting import until


@pytest.fixture
def shards(processes):
    shards = processes.cluster(2, *WITH_METRICS)
    shards.psctl("declare", "w", "--shape=2", "--optimizer=add")
    shards.psctl("declare", "t", "--width=2", "--init=normal", "--optimizer=adam")
    shards.psctl("assign", "t", "--ids=1,2,3", [1, 2, 3, 4, 5, 6])
    return shards


@pytest.fixture
def follower(processes, shards):
    follower = processes.followers(shards, *WITH_METRICS)
    catch_up(follower)
    return follower


def either(*clusters):
    both = Cluster([])
    both.servers = "|".join(cluster.servers for cluster in clusters)
    return both


def is_serving(client):
    check = client.channel.unary_unary("/grpc.health.v1.Health/Check")
    return {b"\x08\x01": True, b"\x08\x02": False}[check(b"")]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--follow=a"], "--follow"),
        (["--follow=a:1", "--follow-every=0"], "0.001 to"),
        (["--follow=a:1", "--follow-storage=float16"], "float32, bfloat16 or int8"),
        (["--follow-job=a"], "need --follow"),
        (["--follow=a:1", "--exit-when-done"], "has no trainers"),
    ],
)
def test_wrong_flags_are_named(flags, words):
    assert words in run("psd", "--check-config", *flags, status=2).stderr


def test_an_absent_row_reads_as_on_the_shards_and_no_optimizer_state_is_kept(shards, follower):
    assert follower.json("prefetch", "t", "--ids=3,99,1") == shards.json("prefetch", "t", "--ids=3,99,1")
    assert follower.json("prefetch", "t", "--ids=99") != [0, 0]
    [table, _] = follower.json("ls")
    assert (table["name"], table["rows"]) == ("t", 3) and table["bytes"] < shards.json("ls")[0]["bytes"] / 2


@pytest.mark.parametrize(
    "command",
    [
        ["send", "w", [1, 1]],
        ["assign", "t", "--ids=1", [1, 1]],
        ["delete", "t", "--ids=1"],
        ["declare", "x", "--shape=1"],
        ["alter", "t", "--max-rows=5"],
        ["tune", "t", "lr=1"],
        ["drop", "t"],
        ["inspect", "t"],
    ],
    ids=lambda command: command[0],
)
def test_what_needs_the_training_shards_is_refused(shards, follower, command, tmp_path):
    assert "follower" in follower.psctl(*command, status=1).stderr
    assert model_of(follower, tmp_path) == model_of(shards, tmp_path)


def test_a_trainer_and_a_second_follower_are_told_what_they_have_reached(processes, follower, stock):
    client = stock(follower.shards[0], trainer=trainer(0, 1))
    assert "follower" in refusal(client.step)[1]
    assert "follower" in refusal(client.send, "w", [1, 1])[1]
    processes.followers(follower).shards[0].await_log("follower")


def test_one_unary_call_reads_several_tables_of_one_version(processes, stock):
    shards = processes.cluster(1)
    writer = stock(shards.shards[0], trainer=trainer(0, 1))
    for name in "ab":
        writer.declare(name, width=1, optimizer="add")
    follower = processes.followers(shards, every=0.002)
    catch_up(follower)
    reader = stock(follower.shards[0])
    tables = [pb.TableIds(name="a", ids=[7, 8]), pb.TableIds(name="b", ids=[7])]
    steps = set()
    while len(steps) < 20:
        writer.send("a", [1], ids=[7])
        writer.send("b", [1], ids=[7])
        writer.step()
        reply = reader.call("PrefetchMany", tables=tables)
        step = reply.version.step
        assert [np.frombuffer(table.values, "f").tolist() for table in reply.tables] == [[step, 0], [step]]
        steps.add(step)
    assert reply.tables[0].found == b"\1\0"
    assert len(writer.call("PrefetchMany", tables=tables).tables) == 2
    assert refusal(reader.call, "PrefetchMany", tables=[pb.TableIds(name="c")])[0] == "NOT_FOUND"


def test_it_is_healthy_only_with_a_version_and_says_what_it_waits_for(processes, stock):
    shards = processes.cluster(1)
    shards.shards[0].stop()
    follower = processes.followers(shards, *WITH_METRICS)
    client = stock(follower.shards[0])
    until(lambda: shards.servers in (standing(follower)[0]["trouble"] or ""))
    assert not is_serving(client)
    assert "NO VERSION" in follower.psctl("status").stdout
    assert Page(follower.shards[0])("psd_follower_versions_total") == 0
    assert "no version" in follower.psctl(f"--timeout={BRIEFLY}", "get", "w", status=1).stderr
    with pytest.raises(grpc.RpcError):
        client.start("Get", name="w", timeout=0.3).result()

    shards.shards[0].start()
    shards.psctl("declare", "w", "--shape=1", "--init=constant(val=4)")
    assert follower.json("get", "w") == [4]
    assert is_serving(client)
    shards.shards[0].stop(signal.SIGKILL)
    follower.shards[0].await_log("it gets no new version")
    assert is_serving(client) and client.get("w") == [4]


def test_hold_and_resume_reach_every_alternative(processes, shards, follower):
    both = either(follower, processes.followers(shards))
    catch_up(both)
    assert both.psctl("hold").stdout.count("HELD") == 2
    witness = processes.followers(shards)
    shards.psctl("send", "w", [1, 2])
    catch_up(witness)
    assert (witness.json("get", "w"), both.json("get", "w")) == ([1, 2], [0, 0])
    assert [following["held"] for following in standing(both)] == [True, True]
    assert Page(follower.shards[0])("psd_follower_held") == 1
    assert [following["held"] for following in both.json("resume")] == [False, False]
    catch_up(both)
    assert both.json("get", "w") == [1, 2]
    assert "no follower" in shards.psctl("hold", status=1).stderr
    for command in "shutdown", "checkpoint":
        assert "only one of" in both.psctl(command, status=2).stderr


@pytest.mark.slow
def test_status_top_and_the_metrics_show_both_sides(processes, shards, follower):
    address = follower.servers
    assert f"follower at {address}: step 0" in shards.psctl("status").stdout
    assert f"follows job 'default' of {shards.servers}: step 0" in follower.psctl("status").stdout
    assert [each["follower"] for each in shards.json("status")[1]["job"]["subscribers"]] == [address]
    top = ["top", "--interval=0.01"]
    assert address in shards.psctl(*top).stdout.split("FOLLOWER")[1]
    assert "s old" in follower.psctl(*top).stdout
    assert follower.json(*top)["shards"][0]["following"]["version"]["step"] == 0
    assert Page(shards.shards[0])("psd_job_subscribers") == 1
    page = Page(follower.shards[0])
    assert page("psd_follower_received_bytes_total") == (8 + 2 * 4) * 4  # three rows and a block
    assert (page("psd_follower_start_overs_total"), page("psd_table_rows")) == (2, 3)
    assert not page.by("psd_job", "psd_job_step")

    lost = processes.followers(shards)
    lost.shards[0].stop()
    listed = either(lost, follower).json(f"--timeout={BRIEFLY}", "status", status=1)
    assert [server["error"] is None for server in listed] == [False, True]
    assert "NO ANSWER" in either(lost, follower).psctl(f"--timeout={BRIEFLY}", *top).stdout


def test_it_follows_the_jobs_that_it_is_given_and_no_other(processes, shards):
    for number, job in enumerate(["a b", "c"]):
        shards.psctl("--job", job, "declare", "w", "--shape=1", f"--init=constant(val={number})")
    follower = processes.followers(shards, "--follow-job=a b", "--follow-job=c")
    assert [follower.json("--job", job, "get", "w") for job in ["a b", "c"]] == [[0], [1]]
    assert "--follow-job" in follower.psctl("get", "w", status=1).stderr


def test_it_shows_the_shards_its_token(processes, tmp_path):
    for role in "read", "admin":
        (tmp_path / role).write_text(f"{role}-0123456789abcdef\n")
    shards = processes.cluster(1, "--read-tokens=read", "--admin-tokens=admin")
    shards.psctl("declare", "w", "--shape=1", PS_TOKEN_FILE=tmp_path / "admin")
    processes.followers(shards).shards[0].await_log("token")
    follower = processes.shard("--follow", shards.servers, PS_TOKEN_FILE=tmp_path / "read")
    assert Cluster([follower]).json("get", "w") == [0]


def test_a_follower_without_room_keeps_its_version_says_why_and_goes_on_when_there_is(
    processes, shards, tmp_path
):
    follower = processes.followers(shards, "--memory=16M")
    catch_up(follower)
    before = model_of(follower, tmp_path)
    shards.psctl("declare", "huge", "--shape=5000000", "--init=normal")
    follower.shards[0].await_log("variable 'huge'")
    until(lambda: "memory" in (standing(follower)[0]["trouble"] or ""))
    shards.psctl("send", "w", [1, 2])
    assert model_of(follower, tmp_path) == before
    shards.psctl("drop", "huge")
    catch_up(follower)
    assert model_of(follower, tmp_path) == before | {"w": [1, 2]}


def test_a_follower_gives_back_the_memory_of_rows_that_did_not_fit(processes, stock):
    shards = processes.cluster(1)
    writer = stock(shards.shards[0])
    writer.declare("t", width=64)

    def assign(ids):
        writer.call("Send", name="t", ids=ids, values=np.repeat(np.float32(ids), 64).tobytes(), assign=True)

    assign(range(1000))
    follower = processes.followers(shards, "--memory=16M")
    catch_up(follower)
    reader = stock(follower.shards[0])
    assign(range(1000, 100000))
    follower.shards[0].await_log("do not fit")
    writer.call("Send", name="t", ids=range(5000, 100000), remove=True)
    writer.declare("w", shape=[2000000])  # half of the budget
    catch_up(follower)
    assert reader.prefetch("t", range(6000))[::64] == [*range(5000), *[0] * 1000]


@pytest.mark.parametrize(("storage", "bits"), [("bfloat16", 8), ("int8", 7)])
def test_narrow_rows_are_as_near_as_their_bits_allow(processes, stock, storage, bits, tmp_path):
    shards = processes.cluster(1)
    writer = stock(shards.shards[0])
    writer.declare("t", width=64, init="normal")
    writer.declare("w", shape=[100], init="normal")
    dice = np.random.default_rng(20)
    rows = (dice.normal(size=(100, 64)) * 10.0 ** dice.integers(-20, 20, (100, 1))).astype("f")
    rows[0] = 0
    writer.call("Send", name="t", ids=range(100), values=rows.tobytes(), assign=True)
    follower = processes.followers(shards, "--follow-storage", storage)
    reader = stock(follower.shards[0])
    catch_up(follower)
    read = np.reshape(reader.prefetch("t", range(100)), rows.shape)
    scale = np.abs(rows) if storage == "bfloat16" else np.abs(rows).max(1, keepdims=True) * 128 / 127 / 2
    assert (np.abs(read - rows) <= scale * 1.001 / 2**bits).all() and (read != rows).any()
    assert reader.prefetch("t", [1000]) == writer.prefetch("t", [1000])
    assert reader.get("w") == writer.get("w")


def test_psctl_run_starts_followers_and_names_them():
    script = f'{BUILD}/psctl declare w --shape=1 --init="constant(val=3)" >&2 && PS_SERVERS=$PS_FOLLOWERS'
    script += f" && {BUILD}/psctl --json get w && {BUILD}/psctl --json status"
    output = run("psctl", "--job=j", "run", "-s", 2, "--followers=2", "--", "sh", "-c", script).stdout
    values, status = output.split("\n", 1)
    assert json.loads(values) == [3]
    assert [server["following"]["servers"].count(",") for server in json.loads(status)] == [1, 1]
