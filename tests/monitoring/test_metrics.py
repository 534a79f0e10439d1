"""The metrics say what the test did, and their HTTP server keeps its limits."""

import contextlib
import os
import shutil
import socket
import time
import urllib.error

import pytest
from faults.test_who_waits import Puppet
from support.processes import TIMEOUT, run
from support.scraping import WITH_METRICS, Page, fetch, metrics_address
from support.stock import refusal, trainer
from support.waiting import until


def test_unary_calls_are_counted_by_operation_with_their_errors_and_bytes(processes, stock):
    shard = processes.shard(*WITH_METRICS)
    client = stock(shard)
    client.declare("w", shape=[1000], optimizer="sgd(lr=1)")
    for _ in range(3):
        client.send("w", [1] * 1000)
    for _ in range(5):
        client.get("w")
    refusal(client.get, "missing")
    refusal(client.send, "w", [float("nan")] * 1000)
    page = Page(shard)
    calls = {name: n for name, n in page.by("operation", "psd_calls_total").items() if n}
    errors = {name: n for name, n in page.by("operation", "psd_call_errors_total").items() if n}
    assert (calls, errors) == ({"declare": 1, "send": 4, "get": 6}, {"send": 1, "get": 1})
    assert page("psd_call_duration_seconds_bucket", operation="get", le="+Inf") == 6
    assert page("psd_job_refused_gradients_total") == 1
    assert 4 * 4000 <= page("psd_received_bytes_total", transport="grpc") < 5 * 4000
    assert 5 * 4000 <= page("psd_sent_bytes_total", transport="grpc") < 6 * 4000
    assert page("psd_busy_seconds_total") > 0


@pytest.mark.parametrize("transport", ["grpc", "tcp", "shm"])
def test_a_trainer_of_the_library_is_counted_on_its_transport(processes, transport):
    cluster = processes.cluster(1, *WITH_METRICS)
    Puppet(processes, cluster, 0, 1, PS_TRANSPORTS=transport).step(7)
    page = Page(cluster.shards[0])
    assert page("psd_calls_total", operation="step") == page("psd_job_step") == page("psd_trainer_step") == 7
    assert {name: n for name, n in page.by("transport", "psd_clients").items() if n} == {transport: 1}
    assert page("psd_received_bytes_total", transport=transport) > 0


def test_a_call_that_waits_shows_as_parked_and_in_both_trainers_times(processes, stock):
    shard = processes.shard(*WITH_METRICS)
    fast, slow = (stock(shard, trainer=trainer(rank, 2)) for rank in range(2))
    began = time.monotonic()
    fast.declare("w", shape=[1], optimizer="sgd(lr=1)")
    fast.step()
    read = fast.start("Get", name="w")
    until(lambda: Page(shard)("psd_parked_calls") == 1)
    until(lambda: Page(shard)("psd_trainer_waited_seconds_total", rank=0) > 0.3)
    assert Page(shard).by("rank", "psd_trainer_lag_steps") == {"0": 0, "1": 1}
    assert Page(shard).by("state", "psd_job_trainers") == {
        "active": 1,
        "expected": 1,
        "completed": 0,
        "lost": 0,
    }
    slow.step()
    read.result()
    elapsed = time.monotonic() - began

    page = Page(shard)
    assert page("psd_parked_calls") == 0
    assert (
        0.3
        < page("psd_trainer_waited_for_seconds_total", rank=1)
        <= page("psd_trainer_waited_seconds_total", rank=0)
        < elapsed
    )
    assert page("psd_trainer_waited_for_seconds_total", rank=0) == 0
    assert page("psd_call_duration_seconds_bucket", operation="get", le="4e-06") == 0
    assert 0 < page("psd_call_duration_seconds_sum", operation="get") < elapsed


def test_a_wait_of_one_call_is_measured_though_it_is_shorter_than_a_tick(processes, stock):
    shard = processes.shard(*WITH_METRICS)
    first, second = (stock(shard, trainer=trainer(rank, 2)) for rank in range(2))
    waits = []
    for _ in range(5):
        first.step()
        second.step()
        waits.append(Page(shard)("psd_trainer_waited_for_seconds_total", rank=1))
    assert waits == sorted(set(waits)) and waits[0] > 0


def test_a_gradient_that_misses_the_quorum_is_counted(processes, stock):
    shard = processes.shard(*WITH_METRICS)
    fast, slow = (stock(shard, trainer=trainer(rank, 2, quorum=1)) for rank in range(2))
    fast.declare("w", shape=[1], optimizer="sgd(lr=1)")
    slow.send("w", [1])
    fast.step()
    slow.step()
    assert Page(shard)("psd_job_dropped_gradients_total") == 1


def test_a_failed_run_shows(processes):
    cluster = processes.cluster(1, *WITH_METRICS)
    lost = Puppet(processes, cluster, 0, 1, PS_LEASE=2)
    assert Page(cluster.shards[0])("psd_job_failed") == 0
    lost.process.kill()
    until(lambda: Page(cluster.shards[0])("psd_job_failed") == 1)


def test_memory_and_rows_are_told_by_variable(processes, stock):
    shard = processes.shard(*WITH_METRICS, "--memory", "64M")
    client = stock(shard)
    client.declare("w", shape=[100], optimizer="adam")
    client.declare("few", width=2, optimizer="sgd(lr=1)", max_rows=4)
    client.declare("picky", width=2, optimizer="sgd(lr=1)", admit_after=3)
    client.declare("brief", width=2, optimizer="sgd(lr=1)", expire_steps=1)
    for row in range(10):
        client.send("few", [1, 1], ids=[row])
    client.send("picky", [1, 1], ids=[7])
    client.send("brief", [1] * 6, ids=[1, 2, 3])
    for _ in range(3):
        client.step(trainer=trainer(0, 1))
    until(lambda: Page(shard)("psd_table_expired_rows_total", variable="brief") == 3)
    page = Page(shard)
    assert page.by("variable", "psd_table_rows") == {"few": 4, "picky": 0, "brief": 0}
    assert page("psd_table_evicted_rows_total", variable="few") == 6
    assert page("psd_table_unadmitted_gradients_total", variable="picky") == 1
    assert page("psd_variable_bytes", variable="w") == 100 * 4 * 3  # values and two moments
    assert (
        page("psd_job_bytes") <= page("psd_memory_used_bytes") < page("psd_memory_budget_bytes") == 64 << 20
    )


def test_only_the_largest_variables_have_series_but_the_job_sums_all(processes, tmp_path):
    sizes = [i * 7 % 800 + 1 for i in range(800)]
    config = tmp_path / "psd.conf"
    config.write_text("".join(f"[variable v{i}]\nshape = {size}\n" for i, size in enumerate(sizes)))
    page = Page(processes.shard(*WITH_METRICS, "--config", config))
    assert page.by("variable", "psd_variable_bytes") == {
        f"v{i}": 4 * size for i, size in enumerate(sizes) if size > 300
    }
    assert (page("psd_job_variables"), page("psd_job_bytes")) == (800, 4 * sum(sizes))


def test_checkpoints_show_their_step_their_age_and_their_failures(processes, stock, tmp_path):
    shard = processes.shard(*WITH_METRICS, "--data-dir", tmp_path / "data")
    client = stock(shard, trainer=trainer(0, 1))
    client.step()
    assert Page(shard).by("psd_job", "psd_checkpoint_timestamp_seconds") == {}
    began = time.time()
    client.call("Checkpoint")
    client.step()
    page = Page(shard)
    assert (page("psd_checkpoint_step"), page("psd_checkpoint_failures_total")) == (1, 0)
    assert began - 1 <= page("psd_checkpoint_timestamp_seconds") <= time.time()

    directory = tmp_path / "data/default"
    shutil.rmtree(directory)
    directory.touch()
    refusal(client.call, "Checkpoint")
    directory.unlink()
    assert Page(shard)("psd_checkpoint_failures_total") == 1


def test_the_process_metrics_agree_with_proc(processes):
    began = time.time()
    shard = processes.shard(*WITH_METRICS)
    page = Page(shard)
    proc = f"/proc/{shard.process.pid}"
    with open(f"{proc}/statm") as statm:
        resident = int(statm.read().split()[1]) * os.sysconf("SC_PAGESIZE")
    assert page("process_resident_memory_bytes") == pytest.approx(resident, rel=0.25)
    assert page("process_open_fds") == pytest.approx(len(os.listdir(f"{proc}/fd")), abs=2)
    assert began <= page("process_start_time_seconds") <= time.time()


@pytest.mark.parametrize(
    ("path", "body", "code"),
    [("/", None, 404), ("/metrics", b"x", 405), ("/" + "x" * 17000, None, 414)],
    ids=["path", "method", "length"],
)
def test_other_requests_are_refused(processes, path, body, code):
    shard = processes.shard(*WITH_METRICS)
    with pytest.raises(OSError) as caught:
        fetch(f"http://{metrics_address(shard)}{path}", body)
    if isinstance(caught.value, urllib.error.HTTPError):  # or the reset for what was not read came first
        assert caught.value.code == code
    else:
        assert path != "/"
    assert Page(shard)("psd_info") == 1


def connect(shard):
    host, port = metrics_address(shard).split(":")
    return socket.create_connection((host, int(port)), TIMEOUT)


def test_silent_connections_delay_no_scrape_and_a_host_has_only_so_many(processes):
    shard = processes.shard(*WITH_METRICS)
    with contextlib.ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(connect(shard))
        assert Page(shard)("psd_info") == 1
        last = [stack.enter_context(connect(shard)) for _ in range(9)][-1]
        with contextlib.suppress(ConnectionError):
            last.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            assert last.recv(1) == b""


@pytest.mark.slow
def test_a_silent_connection_is_closed(processes):
    with connect(processes.shard(*WITH_METRICS)) as silent:
        assert silent.recv(1) == b""


def test_an_address_that_cannot_be_had_is_an_error(processes, tmp_path):
    taken = metrics_address(processes.shard(*WITH_METRICS))
    for address, cause in [(taken, "address in use"), (f"unix:{tmp_path}/m", "HOST:PORT")]:
        message = run("psd", "--listen", "127.0.0.1:0", "--metrics", address, status=1).stderr
        assert "metrics" in message and cause in message
