"""Tables through psctl and the unary methods."""

import numpy as np
from safetensors.numpy import save_file
from support.stock import floats, refusal
from table_jobs import delete, exported, found, memory_used


def test_psctl_declares_policies_deletes_rows_and_lists_the_counts(processes):
    cluster = processes.cluster(2)
    policies = ["--admit-after", 2, "--admit-memory", "64K", "--expire-steps", 9, "--max-rows", 50]
    cluster.psctl("declare", "t", "--width", 1, "--optimizer", "add", "--storage", "bfloat16", *policies)
    for _ in range(2):
        cluster.psctl("send", "t", "--ids", "1,2,3", "[1, 2, 3]")
    cluster.psctl("delete", "t", "--ids", "2,7")
    assert cluster.json("prefetch", "t", "--ids", "1,2,3") == [1, 0, 3]
    expected = dict(storage="bfloat16", admit_after=2, admit_memory=65536, expire_steps=9, max_rows=50)
    expected |= dict(rows=2, unadmitted=3, expired=0, evicted=0)
    assert expected.items() <= cluster.json("ls")[0].items()
    assert "in bfloat16, 2 rows of at most 50" in cluster.psctl("ls").stdout
    assert "needs --ids" in cluster.psctl("delete", "t", status=2).stderr
    assert "negative" in cluster.psctl("declare", "u", "--width", 1, "--max-rows=-1", status=2).stderr


def test_a_stock_client_deletes_rows_and_learns_which_ids_have_one(processes, stock):
    client = stock(processes.shard())
    client.declare("t", width=1, init="constant(val=7)")
    client.declare("w", shape=[1])
    client.send("t", [1, 2, 3], ids=[1, 2, 3], assign=True)
    delete(client, [2, 9, 2])
    delete(client, [])
    assert found(client, [3, 2, 1, 3]) == [3, 1, 3]
    assert client.prefetch("t", [3, 2, 1]) == [3, 7, 1]
    assert client.prefetch("t", [3, 2, 1], zeros=True) == [3, 0, 1]
    for wrong in dict(name="t", values=floats([1])), dict(name="w"):
        assert refusal(client.call, "Send", ids=[1], remove=True, **wrong)[0] == "INVALID_ARGUMENT"
    assert found(client, [1]) == [1]


def test_a_bfloat16_table_is_exported_as_float32_and_imported_with_the_same_values(processes, tmp_path):
    first, second = processes.cluster(2), processes.cluster(1)
    flags = ["--width", 3, "--optimizer", "rowwise_adagrad", "--storage", "bfloat16", "--init", "normal"]
    first.psctl("declare", "t", *flags, "--expire-steps", 5)
    first.psctl("send", "t", "--ids", "1,2,3", str(list(range(9))))
    rows = exported(first, tmp_path)
    assert (
        np.ravel([rows[1], rows[2], rows[3]]).tolist()
        == np.float32(first.json("prefetch", "t", "--ids", "1,2,3")).tolist()
    )
    second.psctl("import", tmp_path / "model.safetensors")
    assert exported(second, tmp_path) == rows
    second.psctl("drop", "t")
    second.psctl("declare", "t", *flags, "--admit-after", 9)
    second.psctl("import", tmp_path / "model.safetensors")
    assert exported(second, tmp_path) == rows


def test_an_import_far_beyond_the_limit_stays_within_it_and_keeps_the_last_rows(processes, stock, tmp_path):
    cluster = processes.cluster(1, "--memory", "8M")
    client = stock(cluster.shards[0])
    client.declare("t", width=32, max_rows=10000)
    save_file({"t": np.ones((150000, 32), "f4")}, tmp_path / "large.safetensors")
    cluster.psctl("import", tmp_path / "large.safetensors")
    assert memory_used(client) < 4 * 2**20
    assert len(found(client, range(147000, 150000))) == 3000
    assert cluster.json("ls")[0]["rows"] == 10000
