"""psbench and the comparison report their figures. How fast anything is, is no matter for a test."""

import json
import math
import re
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from support.processes import BUILD, ROOT, TIMEOUT, environment, run

WORKLOADS = ["ping", "many", "dense", "sparse"]


def figures_of(*arguments, **variables):
    return json.loads(run("psbench", "--json", *arguments, **variables).stdout)


def jobs_of(cluster):
    return set(re.findall(r"psbench-[\d-]+", cluster.psctl("--json", "status").stdout))


def compare(*arguments):
    command = [sys.executable, ROOT / "tools/bench/compare.py", *arguments]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=5 * TIMEOUT)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize("transport", ["floor", "tcp", "shm"])
def test_only_the_chosen_workloads_run(transport):
    assert figures_of("--transport", transport, "--only", "ping").keys() == {"ping"}


@pytest.mark.parametrize("flags", [["--transport", "memory"], ["--buffers"]])
def test_buffers_and_the_arithmetic_alone_are_timed(flags):
    assert figures_of(*flags, "--only", "dense")["dense"] > 0


def test_each_transport_has_a_cost_at_both_ends_and_a_speedup_over_grpc(tmp_path):
    figures = figures_of("links", "--shrink", 64, TMPDIR=tmp_path)
    ways = ["grpc", "tcp", "grpc-tls", "tcp-tls", "shm", "buffers"]
    names = {f"{way}{what}" for way in ways for what in ["", " trainer", " psd", " speedup"]}
    assert figures.keys() == names - {"grpc speedup", "grpc-tls speedup"}
    assert min(figures.values()) > 0 and not any(tmp_path.iterdir())


def test_the_text_has_the_99th_percentile_beside_the_median():
    line = run("psbench", "--transport", "floor", "--only", "ping").stdout
    median, p99 = re.fullmatch(r"ping +(\S+) us a step, p99 (\S+)\n", line).groups()
    assert 0 < float(median) < float(p99)


def test_several_trainers_measure_running_servers_and_leave_them_as_they_were(processes):
    cluster = processes.cluster(2)
    cluster.psctl("declare", "w", "--shape", "2", PS_JOB="mine")
    cluster.psctl("assign", "w", "[1, 2]", PS_JOB="mine")
    flags = "--servers", cluster.servers, "--trainers", 3, "--only", "ping,many", "--p99"
    figures = figures_of(*flags, PS_JOB="mine")
    assert figures.keys() == {"ping", "ping p99", "many", "many p99"}
    assert 0 < figures["ping"] < figures["ping p99"]
    assert not jobs_of(cluster)
    assert cluster.json("get", "w", PS_JOB="mine") == [1, 2]
    assert len(cluster.json("ls", PS_JOB="mine")) == 1


def test_the_skewed_workloads_repeat_ids_as_zipfs_law_has_it():
    figures = figures_of("recommender", "--shrink", 64)
    chances = [math.log(1 + 1 / k, 2**14 + 1) for k in range(1, 2**14 + 1)]
    different = sum(1 - (1 - chance) ** 4096 for chance in chances)
    assert figures["zipf different ids"] == pytest.approx(100 * different / 4096, rel=0.03)
    assert min(figures["zipf"], figures["criteo"]) > 0


@pytest.mark.parametrize(
    "only, names",
    [
        ("overhead", ["overhead", "overhead with limits"]),
        ("bfloat16", ["float32 adagrad", "bfloat16 rowwise_adagrad"]),
        ("growth", ["growing p99.9 call", "growing longest call", "grown longest call"]),
        ("stream", ["stream at 40 times the limit", "stream rate", "stream hot ids"]),
        pytest.param("patterns", ["create sequential ids", "read multiples of 2^32"], marks=pytest.mark.slow),
    ],
)
def test_each_workload_on_tables_gives_its_figures(only, names):
    figures = figures_of("tables", "--only", only, "--shrink", 100)
    assert all(figures[name] > 0 for name in names)


def test_memory_is_measured_with_many_tables_and_through_checkpoints_that_leave_no_files(tmp_path):
    figures = figures_of("memory", "--only", "small-tables,variables", "--shrink", 100, TMPDIR=tmp_path)
    assert figures["small-tables charged"] > 2000 * 2 * 16 * 4 / 2**20  # a row each, and its state
    for workload in ["small-tables", "variables", "restarted"]:
        assert min(figures[f"{workload} {name}"] for name in ["charged", "resident", "peak"]) > 0
    for kind in ["all changed", "nothing changed"]:
        assert figures[f"{kind} costliest increment"] >= figures[f"{kind} eighth checkpoint"] > 0
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_the_crowd_is_measured_at_the_chosen_sizes_and_against_16_trainers():
    figures = figures_of("crowd", "--only", "16,64", "--shrink", 50)
    assert figures.keys() == {"16 trainers", "64 trainers", "64 against 16"}
    assert figures["64 against 16"] == pytest.approx(
        figures["64 trainers"] / figures["16 trainers"], rel=0.01
    )


@pytest.mark.slow
@pytest.mark.parametrize("only", ["adam", "criteo", "criteo-large"])
def test_a_sync_step_is_timed_with_one_worker_and_with_two(only):
    figures = figures_of("workers", "--only", only, "--shrink", 64)
    assert all(figures[f"{only} {name}"] > 0 for name in ["with 1 worker", "with 2 workers", "speedup of 2"])


@pytest.mark.slow
def test_a_checkpoint_is_measured_on_a_full_server():
    figures = figures_of("full", "--shrink", 8)
    assert 90 <= figures["full"] < 95 and figures["steps"] > 0 and figures["failed steps"] == 0


def test_a_suite_that_fails_leaves_no_files(tmp_path):
    done = run("psbench", "full", status=1, PSD=tmp_path / "missing", TMPDIR=tmp_path)
    assert "missing" in done.stderr
    assert not list(tmp_path.iterdir())


def test_an_interrupted_run_removes_its_job(processes):
    cluster = processes.cluster()
    bench = processes.start("psbench", "--servers", cluster.servers, "--trainers", 2)
    while not jobs_of(cluster):
        assert bench.poll() is None
    bench.send_signal(signal.SIGINT)
    assert bench.wait(TIMEOUT) == 1
    assert not jobs_of(cluster)


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["everything"], "unknown suite"),
        (["--transport", "pigeon"], "unknown transport"),
        (["--transport", "floor", "kernels"], "unknown transport"),
        (["--transport", "tcp", "links"], "unknown transport"),
        (["--transport", "memory", "--only", "ping"], "unknown workload"),
        (["--transport", "floor", "--buffers"], "--buffers goes with"),
        (["--only", "ping,pong"], "unknown workload"),
        (["--only", "ping", "idle"], "--only goes with"),
        (["--only", "zipf"], "unknown workload for this suite"),
        (["tables", "--only", "ping"], "unknown workload for this suite"),
        (["tables", "--shrink", 0], "--shrink takes 1 or more"),
        (["--shrink", 2], "--shrink goes with"),
        (["--trainers", 0], "--trainers takes 1 to 4096"),
        (["--trainers", 2, "--transport", "floor"], "go with the workloads on psd"),
    ],
)
def test_wrong_usage_is_named(arguments, message):
    assert message in run("psbench", *arguments, status=2).stderr


def test_saved_figures_give_medians_and_ratios_taken_within_each_round(tmp_path):
    times = {"floor: bare TCP": [10, 20, 40], "psd, gRPC": [50, 20, 1200], "A & B": [12_345]}
    rounds = {system: [dict.fromkeys(WORKLOADS, time) for time in times[system]] for system in times}
    (tmp_path / "saved.json").write_text(json.dumps({"machine": "an abacus", "rounds": rounds}))
    lines = compare("--redraw", tmp_path / "saved.json", "--chart", tmp_path / "chart.svg")
    assert "| psd, gRPC |" + " 50.0 |" * 4 + " 3 |" in lines
    assert "| psd, gRPC |" + " 5.00 (1.0 to 30) |" * 4 in lines
    assert "| A & B |" + " 1,230 |" * 4 in lines
    labels = [text.text for text in ElementTree.parse(tmp_path / "chart.svg").findall(".//{*}text")]
    assert labels.count("A & B") == labels.count("12.3 ms") == 4


@pytest.mark.slow
def test_every_workload_gets_a_time_on_the_floor_and_each_transport(tmp_path):
    files = "--save", tmp_path / "saved.json", "--chart", tmp_path / "chart.svg"
    compare("--no-rivals", "--rounds", "1", "--psbench", BUILD / "psbench", *files)
    rounds = json.loads((tmp_path / "saved.json").read_text())["rounds"]
    assert list(rounds.pop("memory: the arithmetic alone")[0]) == ["dense", "sparse"]
    assert len(rounds) == 5
    for (figures,) in rounds.values():
        assert list(figures) == WORKLOADS
        assert min(figures.values()) > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments, names",
    [
        (["--trainers", 3], WORKLOADS),
        (["kernels"], ["adam", "dense sync"]),
        (["scaling", "--only", "many"], ["many at 10 times the size", "many with 64 trainers"]),
        (["crowd", "--only", "2,16,1000", "--shrink", 3], ["2 trainers", "1000 against 16"]),
        (["workers", "--only", "async", "--shrink", 3], ["async with 1 trainer", "async speedup of 2"]),
        (["recommender"], ["zipf", "criteo"]),
        (["tables", "--only", "sharing"], ["one trainer", "two trainers"]),
        (["memory", "--only", "medium-tables", "--shrink", 10], ["medium-tables charged"]),
        (["resharding", "--shrink", 10], ["sync adding rows", "disks removing longest step"]),
        (
            ["spilling", "--only", "disk,zipf,space,large", "--shrink", 200],
            ["disk random reads", "zipf sync ratio", "space largest", "large loading"],
        ),
        (
            ["spilling", "--only", "budget", "--shrink", 20],
            ["budget follower peak", "budget standby peak"],
        ),
        (["idle"], ["small call memory", "large transfer memory"]),
    ],
)
def test_each_suite_gives_its_figures(arguments, names):
    figures = figures_of(*arguments)
    assert all(figures[name] > 0 for name in names)
