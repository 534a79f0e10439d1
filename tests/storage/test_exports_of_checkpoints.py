"""Exports of one step, the policies in an export, and warm starts."""

import json

import numpy as np
import pytest
from checkpoints.counting import Counters
from generations import entry
from safetensors import safe_open
from safetensors.numpy import load_file
from support.processes import ROOT, run
from support.stock import trainer
from support.waiting import until
from tables.table_jobs import exported, spelled, take_steps


def metadata_of(path):
    with safe_open(path, "numpy") as file:
        return file.metadata()


def as_sorted(path):
    tensors = load_file(path)
    for ids in [name for name in tensors if name.endswith(".ids")]:
        order, values = np.argsort(tensors[ids]), ids.removesuffix("ids") + "values"
        tensors |= {ids: tensors[ids][order], values: tensors[values][order]}
    return {name: (str(tensor.dtype), tensor.tolist()) for name, tensor in tensors.items()}


def offline(*arguments, **options):
    return run("psctl", "--servers=unix:/nonexistent", *arguments, **options)


@pytest.mark.slow
def test_a_chain_is_exported_as_the_live_model_was_at_each_of_its_checkpoints(processes, tmp_path):
    cluster, dice = processes.cluster(2, "--data-dir=data/{}", "--keep=100"), np.random.default_rng(3)
    policies = [
        "--admit-after=2",
        "--admit-memory=64K",
        "--expire-steps=2",
        "--expire-seconds=9999",
        "--max-rows=999",
    ]
    cluster.psctl(
        "declare", "t", "--width=2", "--optimizer=adam", "--init=normal", "--storage=bfloat16", *policies
    )
    cluster.psctl("declare", "w", "--shape=3,50000", "--init=normal", "--optimizer=sgd")
    cluster.psctl("declare", "count", "--shape=", "--dtype=int64")
    for number in range(1, 6):
        for _ in range(2):
            cluster.psctl("delete", "t", spelled(dice.choice(60, 15, replace=False)))
            cluster.psctl(
                "send", "t", spelled(dice.choice(60, 30, replace=False)), dice.normal(size=60).tolist()
            )
        cluster.psctl("assign", "count", [number])
        cluster.psctl("tune", "w", f"lr={number}")
        take_steps(cluster, 1)
        assert cluster.json("checkpoint")["incremental"] == (number > 1)
        assert not cluster.psctl("export", tmp_path / f"{number}.live").stderr
    out, directories = tmp_path / "out", [tmp_path / "data/0", tmp_path / "data/1"]
    for number in range(1, 6):
        for export in cluster.psctl, lambda *arguments: offline(*arguments, "--from", *directories):
            export("export", out, "--checkpoint", number)
            assert as_sorted(out) == as_sorted(tmp_path / f"{number}.live")
            assert metadata_of(out) == metadata_of(tmp_path / f"{number}.live") | {"psd.step": str(number)}
    offline("export", "--from", *directories, newest := tmp_path / "newest")
    assert as_sorted(newest) == as_sorted(out) and not list(tmp_path.glob("*partial*"))

    (other := processes.cluster(1)).psctl("import", out)
    kept = "storage", "admit_after", "admit_memory", "expire_steps", "expire_seconds", "max_rows"
    assert [other.json("ls")[1][key] for key in kept] == ["bfloat16", 2, 65536, 2, 9999, 999]
    other.psctl("alter", "t", "--max-rows=5000")
    assert "exported with other policies" in other.psctl("import", out).stderr


def test_format_1_is_exported_with_no_server(tmp_path):
    offline("export", tmp_path / "out", "--from", ROOT / "tests/fixtures/format-1")
    tensors = load_file(tmp_path / "out")
    assert tensors["counter"].ravel().tolist() == [2**60 + 1]
    assert tensors["bytes"].tolist() == [i % 251 for i in range(65540)]
    assert sorted(tensors["table.ids"]) == [-1, 1, 2, 3, 4, 5, 2**40]


def test_a_damaged_or_unknown_checkpoint_leaves_an_earlier_file_alone(processes, tmp_path):
    cluster = processes.cluster(1, "--data-dir=data")
    cluster.psctl("declare", "w", "--shape=100")
    cluster.psctl("checkpoint", "best")
    path = entry(tmp_path / "data", 1) / "data.safetensors"
    path.write_bytes(path.read_bytes()[:-1] + b"\1")
    (out := tmp_path / "out").write_text("earlier")
    assert "damaged" in cluster.psctl("export", out, "--checkpoint=best", status=1).stderr
    assert "damaged" in offline("export", out, "--from", tmp_path / "data", status=1).stderr
    assert "no checkpoint 'worst'" in cluster.psctl("export", out, "--checkpoint=worst", status=1).stderr
    cluster.psctl("export", out, "--from", status=2)
    assert out.read_text() == "earlier" and not list(tmp_path.glob("*partial*"))


def test_a_live_export_warns_during_training_and_one_of_a_checkpoint_has_one_step(processes, stock, tmp_path):
    cluster = processes.cluster(3, "--data-dir=data")
    counters, out = Counters(processes, cluster, "continue"), tmp_path / "out"
    counters.await_steps(stock(cluster.shards[0]))
    until(lambda: "may have values of several steps" in cluster.psctl("export", out).stderr)
    for _ in range(3):
        saved = cluster.json("checkpoint")
        assert not cluster.psctl("export", out, "--checkpoint", saved["id"]).stderr
        assert load_file(out)["counts.values"].tolist() == [[2 * saved["step"]]] * 16
    counters.finish()


def test_a_job_whose_own_backup_is_damaged_gets_no_warm_start_from_another(processes, tmp_path):
    cluster = processes.cluster(1, "--data-dir=data")
    for job in "default", "other":
        cluster.psctl("--job", job, "declare", "w", "--shape=1")
        cluster.psctl("--job", job, "checkpoint")
    (entry(tmp_path / "data", 1) / "manifest.json").write_text("")
    empty = processes.cluster(1)
    assert "manifest.json" in empty.psctl("restore", "--from", tmp_path / "data", status=1).stderr
    assert "there is no job" in empty.psctl("ls", status=1).stderr


def test_another_jobs_backup_is_a_warm_start(processes, stock, tmp_path):
    cluster, backup = processes.cluster(1, "--data-dir=data"), tmp_path / "backup"
    cluster.psctl("declare", "t", "--width=1", "--optimizer=sgd(lr=1, momentum=1)", "--expire-steps=5")
    for id in 1, 2, 3:
        cluster.psctl("send", "t", spelled([id]), [1])
        take_steps(cluster, 2)
    stock(cluster.shards[0], trainer=trainer(0, 1)).step(step={"state": b"the old job's place in its data"})
    cluster.psctl("checkpoint")
    cluster.psctl("backup", backup)

    said = cluster.psctl("--job=new", "restore", "--from", backup)
    assert "a warm start from step 7 of job 'default'" in said.stdout and "warning" in said.stderr
    refusal = cluster.psctl("--job=new", "restore", "--from", backup, status=1).stderr
    assert "only of 'default'" in refusal and "--from-job" in refusal
    assert cluster.json("--job=new", "restore", "--from", backup, "--from-job=default")["step"] == 0
    old, new = (
        json.loads(max((tmp_path / "data" / job).rglob("manifest.json")).read_text())
        for job in ("default", "new")
    )
    assert old["identity"] != new["identity"] and old["trainers"] and not new["trainers"]
    assert exported(cluster, tmp_path, "--job=new") == {2: [-1], 3: [-1]}
    cluster.psctl("--job=new", "send", "t", "--ids=3", [1])
    stock(cluster.shards[0], job="new", trainer=trainer(0, 1)).step()
    assert exported(cluster, tmp_path, "--job=new") == {3: [-3]}  # the ages and the momentum have come along
    assert exported(cluster, tmp_path) == {2: [-1], 3: [-1]}
