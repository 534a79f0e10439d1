"""psctl declare, send, assign, get, prefetch and tune."""

import json
import subprocess

import numpy as np
import pytest
from support.processes import BUILD, TIMEOUT, environment


@pytest.fixture
def cluster(processes):
    return processes.cluster(2)


@pytest.fixture
def single(processes):
    return processes.cluster(1)


def test_a_gradient_is_applied_with_the_settings_as_last_tuned(cluster):
    cluster.psctl("declare", "w", "--shape", "2,2", "--init", "constant(val=1)", "--optimizer", "sgd(lr=0.5)")
    assert cluster.psctl("send", "w", "[1, 2, 3, 4]").stdout == ""
    assert cluster.psctl("get", "w").stdout == "[0.5, 0, -0.5, -1]\n"
    cluster.psctl("tune", "w", "lr=2", "weight_decay=1")
    cluster.psctl("send", "w", "[1, 1, 1, 1]")
    assert cluster.json("get", "w") == [-2.5, -2, -1.5, -1]


def test_extreme_ids_are_distinct_rows_and_an_unsigned_id_is_its_signed_twin(cluster):
    cluster.psctl("declare", "t", "--width", 2, "--optimizer", "add")
    cluster.psctl("assign", "t", "--ids", f"-1,0,{2**63 - 1},{-(2**63)}", "[1, 2, 3, 4, 5, 6, 7, 8]")
    cluster.psctl("send", "t", "--ids=0, 0", "[10, 10, 20, 20]")
    rows = cluster.json("prefetch", "t", "--ids", f"{2**63},{2**63 - 1},0,{2**64 - 1},5")
    assert rows == [7, 8, 5, 6, 33, 34, 1, 2, 0, 0]


def test_scalars_empty_tensors_and_no_ids_work(cluster):
    cluster.psctl("declare", "scalar", "--shape", "", "--optimizer", "add")
    cluster.psctl("declare", "empty", "--shape", "0,3", "--optimizer", "add")
    cluster.psctl("declare", "t", "--width", 1, "--optimizer", "add")
    cluster.psctl("send", "scalar", "[2]")
    cluster.psctl("send", "empty", "[ ]")
    cluster.psctl("send", "t", "--ids", "", "[]")
    assert (cluster.json("get", "scalar"), cluster.json("get", "empty")) == ([2], [])
    assert cluster.json("prefetch", "t", "--ids", "") == []


@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "float16", "int64", "int32", "int16", "int8", "uint8"]
)
def test_printed_numbers_read_back_to_the_same_bits(single, stock, dtype):
    values = np.frombuffer(np.random.default_rng(1).bytes(16000), dtype)
    if values.dtype.kind == "f":
        limits = np.finfo(dtype)
        edges = [-0.0, 0.1, limits.max, limits.tiny, limits.smallest_subnormal, np.inf, -np.inf]
    else:
        edges = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    values = np.concatenate([values[~np.isnan(values)], np.array(edges, dtype)])
    client = stock(single.shards[0])
    for name in "original", "copy":
        single.psctl("declare", name, "--shape", len(values), "--dtype", dtype)
    client.call("Send", name="original", values=values.tobytes(), assign=True)

    printed = single.psctl("get", "original").stdout
    assert np.array(json.loads(printed), dtype).tobytes() == values.tobytes()
    single.psctl("assign", "copy", "-", stdin=printed)
    assert client.call("Get", name="copy").values == values.tobytes()


@pytest.mark.parametrize(
    "dtype, given, printed",
    [
        ("float32", "[0.1, 1E3, NaN]", "[0.1, 1000, NaN]"),
        ("bfloat16", "[257, 259, -1.5]", "[256, 260, -1.5]"),
        ("bool", "[true, 0, 1]", "[true, false, true]"),
    ],
)
def test_values_are_rounded_to_the_dtype_and_printed_briefly(single, dtype, given, printed):
    single.psctl("declare", "v", "--shape", 3, "--dtype", dtype)
    single.psctl("assign", "v", given)
    assert single.psctl("get", "v").stdout == printed + "\n"


def test_a_variable_of_many_blocks_goes_through_standard_input(cluster):
    values = list(range(300_000))
    cluster.psctl("declare", "w", "--shape", len(values))
    cluster.psctl("assign", "w", "-", stdin=json.dumps(values))
    assert cluster.json("get", "w") == values


def pipe(cluster, *arguments, **streams):
    command = [BUILD / "psctl", "--servers", cluster.servers, *arguments]
    return subprocess.run(command, env=environment(), stderr=subprocess.PIPE, timeout=TIMEOUT, **streams)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_standard_input_may_be_saved_as_windows_does(single, encoding):
    single.psctl("declare", "w", "--shape", 2)
    done = pipe(single, "assign", "w", "-", input="\ufeff[\r\n\t1.5,\r\n\t-2e0\r\n]\r\n\r\n".encode(encoding))
    assert (done.returncode, done.stderr, single.json("get", "w")) == (0, b"", [1.5, -2])


def test_binary_input_is_refused_whole(single):
    single.psctl("declare", "w", "--shape", 2)
    for data in b"\x93NUMPY\x01\x00", b"[1, 2]\0[3]", b"\xff\xfe[":
        done = pipe(single, "assign", "w", "-", input=data)
        assert (done.returncode, b"standard input is not text" in done.stderr) == (1, True)
    assert single.json("get", "w") == [0, 0]


def test_output_that_cannot_be_written_is_a_failure(single):
    single.psctl("declare", "w", "--shape", 2)
    with open("/dev/full", "wb") as full:
        done = pipe(single, "get", "w", stdout=full)
    assert (done.returncode, b"cannot write the output" in done.stderr) == (1, True)


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_names_need_not_be_ascii_in_any_locale(cluster, locale):
    job, name = ["--job", "modèle 1"], "重み/été 🙂"
    cluster.psctl(*job, "declare", name, "--shape", 1, LC_ALL=locale)
    cluster.psctl(*job, "assign", name, "[4]", LC_ALL=locale)
    assert cluster.json(*job, "get", name, LC_ALL=locale) == [4]
    assert [variable["name"] for variable in cluster.json(*job, "ls", LC_ALL=locale)] == [name]
    assert "variable 'é'" in cluster.psctl(*job, "get", "é", status=1, LC_ALL=locale).stderr


def test_a_name_may_begin_with_a_dash(single):
    single.psctl("declare", "--shape", 1, "--", "-w")
    single.psctl("assign", "--", "-w", "-", stdin="[1]")
    assert single.json("get", "--", "-w") == [1]


def test_a_failure_exits_with_1_says_why_and_changes_nothing(cluster):
    cluster.psctl("declare", "w", "--shape", 2, "--optimizer", "sgd(lr=1)")
    cluster.psctl("declare", "t", "--width", 2, "--optimizer", "sgd(lr=1)")
    cluster.psctl("declare", "i", "--shape", 1, "--dtype", "int8")
    before = cluster.json("ls")
    for arguments, words in [
        (["get", "nope"], "variable 'nope'"),
        (["get", "t"], "is a table; use prefetch"),
        (["prefetch", "w", "--ids", 1], "is dense; use get"),
        (["send", "w", "[1]"], "2 elements"),
        (["send", "t", "--ids", "1,2", "[1, 2]"], "need 4 values, not 2"),
        (["send", "w", "[1, NaN]"], "element 1 is NaN"),
        (["send", "w", "[1, 1e39]"], "element 1, '1e39', is not a valid float32"),
        (["send", "w", "[1, 2,]"], "element 2, '',"),
        (["send", "w", "[1 2]"], "element 0, '1 2',"),
        (["send", "w", "[[1, 2]]"], "a flat JSON array"),
        (["send", "w", "1,2"], "a flat JSON array"),
        (["send", "w", "-"], "a flat JSON array"),
        (["send", "i", "[0.5]"], "no optimizer"),
        (["assign", "i", "[128]"], "not a valid int8"),
        (["assign", "i", "[1.5]"], "not a valid int8"),
        (["tune", "w", "lr=3", "rate=1"], "sgd has no setting 'rate'"),
        (["tune", "i", "lr=3"], "no optimizer"),
        (["declare", "w", "--shape", 3, "--optimizer", "sgd"], "[3]"),
        (["declare", "new", "--shape", 3, "--optimizer", "adm"], "unknown optimizer 'adm'"),
        (["declare", "new", "--width", 0], "width is 1 to 65536"),
        (["declare", "new", "--width", -1], "width is 1 to 65536, not -1"),
    ]:
        done = cluster.psctl(*arguments, status=1, stdin="")
        assert (done.stdout, done.stderr.count("\n"), words in done.stderr) == ("", 1, True), done.stderr
    assert (cluster.json("ls"), cluster.json("get", "w"), cluster.json("get", "i")) == (before, [0, 0], [0])


def test_wrong_usage_exits_with_2_and_creates_nothing(single):
    for arguments, words in [
        ([], "no command"),
        (["pull"], "unknown command 'pull'"),
        (["get"], "usage: psctl get NAME"),
        (["get", "a", "b"], "usage: psctl get NAME"),
        (["get", "w", "--fast"], "--fast; see psctl get --help"),
        (["tune", "w"], "usage: psctl tune"),
        (["prefetch", "t"], "needs --ids"),
        (["prefetch", "t", "--ids", "1,x"], "64-bit integers between commas, not 'x'"),
        (["prefetch", "t", "--ids", 2**64], "64-bit integers"),
        (["declare", "w"], "either --shape or --width"),
        (["declare", "w", "--shape", 1, "--width", 1], "either --shape or --width"),
        (["declare", "w", "--shape", "2x3"], "not '2x3'"),
        (["declare", "w", "--shape", 1, "--dtype", "float"], "there are float32, "),
        (["declare", "w", "--shape", 1, "--reduce", "max"], "mean or sum"),
        (["--servers", "nowhere", "ls"], "HOST:PORT or unix:PATH, not 'nowhere'"),
        (["--servers", "127.0.0.1:1 127.0.0.1:2", "ls"], "commas separate them"),
        (["--servers", "http://127.0.0.1:1", "ls"], "HOST:PORT or unix:PATH, not 'http"),
        (["--job", "", "ls"], "a job needs a name"),
        (["--timeout", "-3", "ls"], "seconds above 0"),
        (["run"], "usage: psctl run"),
        (["run", "-n", 0, "true"], "1 to 4096 trainers"),
    ]:
        done = single.psctl(*arguments, status=2)
        assert (done.stdout, words in done.stderr) == ("", True), done.stderr
    assert single.json("status")[0]["jobs"] == []


def test_a_typing_mistake_in_the_job_creates_nothing(cluster):
    cluster.psctl("--job", "model", "declare", "w", "--shape", 1, "--optimizer", "sgd")
    for command in "get w", "send w [1]", "assign w [1]", "prefetch w --ids 1", "tune w lr=1", "ls":
        assert "there is no job 'modle'" in cluster.psctl("--job", "modle", *command.split(), status=1).stderr
    assert "no job 'modle'" in cluster.psctl("--job", "modle", "status").stdout
    assert [shard["jobs"] for shard in cluster.json("status")] == [["model"], ["model"]]
