"""A truncated, altered or missing file is named, and never half loaded."""

import base64
import json
import shutil

import pytest
import xxhash
from generations import (
    advance,
    contents,
    crash,
    entry,
    expected,
    listed,
    refused_start,
    restart,
    save_generations,
    serve,
    values,
    whole_generation,
)
from support.processes import Processes, run

DATA, MANIFEST = "data.safetensors", "manifest.json"


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


DAMAGE = {
    "data truncated": (DATA, lambda path: path.write_bytes(path.read_bytes()[:-1])),
    "data lengthened": (DATA, lambda path: path.write_bytes(path.read_bytes() + b"\0")),
    "data altered": (DATA, lambda path: flip(path, -4)),
    "header altered": (DATA, lambda path: flip(path, 12)),
    "data missing": (DATA, lambda path: path.unlink()),
    "manifest truncated": (MANIFEST, lambda path: path.write_bytes(path.read_bytes()[:-1])),
    "manifest empty": (MANIFEST, lambda path: path.write_bytes(b"")),
    "manifest altered": (MANIFEST, lambda path: replace(path, "momentum=0.5", "momentum=0.6")),
    "manifest missing": (MANIFEST, lambda path: path.unlink()),
}


def damage(directory, kind):
    name, harm = DAMAGE[kind]
    harm(directory / name)
    return str(directory / name)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    with Processes(directory) as processes:
        cluster = serve(processes, directory / "data", "--full-every", 2, "--keep", 4)
        save_generations(cluster, 1, 2, 3, 4)
        crash(cluster)
    return directory / "data"


@pytest.fixture
def data(template, tmp_path):
    """Checkpoints 1 and 3 are full, and 2 and 4 build on them."""
    return shutil.copytree(template, tmp_path / "data")


@pytest.mark.parametrize("number", [4, 3], ids=["newest", "ancestor"])
@pytest.mark.parametrize("kind", DAMAGE)
def test_every_reader_names_a_damaged_file_and_psd_falls_back_loudly(processes, data, kind, number):
    cluster = serve(processes, data)
    advance(cluster, 5)
    path = damage(entry(data, number), kind)
    before = contents(data)

    assert run("psctl", "verify", data, status=1).stderr.count(path) == 1
    assert path in cluster.psctl("restore", status=1).stderr
    assert path in cluster.psctl("restore", "--from", data, status=1).stderr
    assert values(cluster) == expected(5)

    restart(cluster)
    log = cluster.shards[0].log
    assert path in log and f"warning: job 'default': FELL BACK to the older checkpoint {number - 1}" in log
    assert whole_generation(cluster) == number - 1
    assert contents(data) == before
    crash(cluster)


@pytest.mark.parametrize("kind", DAMAGE)
def test_if_no_checkpoint_loads_psd_refuses_to_start_and_deletes_nothing(data, kind):
    paths = [damage(entry(data, number), kind) for number in (1, 3)]
    shutil.copytree(entry(data, 4), entry(data, 5).with_suffix(".partial"))
    before = contents(data)
    complaint = refused_start(data)
    assert "no checkpoint loads" in complaint and all(path in complaint for path in paths)
    assert contents(data) == before


def test_if_no_manifest_can_be_read_psd_refuses_to_start(data):
    paths = [damage(entry(data, number), "manifest missing") for number in (1, 2, 3, 4)]
    before = contents(data)
    assert paths[-1] in refused_start(data)
    assert contents(data) == before


def test_an_ancestor_that_is_gone_altogether_is_named(processes, data):
    shutil.rmtree(entry(data, 3))
    assert f"{entry(data, 3)} is missing" in run("psctl", "verify", data, status=1).stderr
    cluster = serve(processes, data)
    assert f"{entry(data, 3)} is missing" in cluster.shards[0].log
    assert whole_generation(cluster) == 2


def test_a_change_to_any_byte_of_the_tensors_is_found(data):
    path = entry(data, 4) / DATA
    for offset in range(8 + int.from_bytes(path.read_bytes()[:8], "little"), path.stat().st_size):
        flip(path, offset)
        assert str(path) in run("psctl", "verify", data, status=1).stderr, offset
        flip(path, offset)
    assert json.loads(run("psctl", "--json", "verify", data).stdout)["problems"] == []


def test_a_whole_checkpoint_in_the_place_of_another_is_not_taken_for_it(processes, data):
    shutil.copytree(entry(data, 1), entry(data, 4), dirs_exist_ok=True)
    cluster = serve(processes, data)
    assert "is that of another checkpoint" in cluster.shards[0].log
    assert whole_generation(cluster) == 3


def test_a_newer_format_is_refused_as_such_and_is_no_reason_to_fall_back(processes, data):
    cluster = serve(processes, data)
    path = entry(data, 4) / MANIFEST
    path.write_text(json.dumps({"format": 3, "layout": "unheard of"}))
    complaints = [cluster.psctl("restore", *where, status=1).stderr for where in ([], ["--from", data])]
    crash(cluster)
    before = contents(data)
    for complaint in [*complaints, refused_start(data), run("psctl", "verify", data, status=1).stderr]:
        assert f"{path}: its format version, 3, is newer" in complaint
    assert contents(data) == before


def test_damage_on_one_shard_leaves_the_other_unrestored_too(processes, tmp_path):
    cluster = processes.cluster(2, "--data-dir", tmp_path / "data")
    save_generations(cluster, 1)
    advance(cluster, 2)
    path = damage(entry(tmp_path / "data", 1, 1, 2), "data altered")
    for command in (["restore"], ["restore", "--from", tmp_path / "data"]):
        assert path in cluster.psctl(*command, status=1).stderr
        assert values(cluster) == expected(2)


def test_a_backup_of_a_damaged_checkpoint_fails_and_cannot_be_restored(processes, data, tmp_path):
    cluster = serve(processes, data)
    damage(entry(data, 3), "data altered")
    assert "does not match its checksum" in cluster.psctl("backup", tmp_path / "backup", status=1).stderr
    complaint = cluster.psctl("restore", "--from", tmp_path / "backup", status=1).stderr
    assert "no committed checkpoint" in complaint


@pytest.mark.parametrize("kind", ["data missing", "data truncated", "manifest altered"])
def test_a_checkpoint_that_would_build_on_a_lost_one_fails_and_the_next_is_full(processes, data, kind):
    cluster = serve(processes, data)
    advance(cluster, 5)
    path = damage(entry(data, 3), kind)
    assert path in cluster.psctl("checkpoint", status=1).stderr
    assert not cluster.json("checkpoint")["incremental"]
    restart(cluster)
    assert whole_generation(cluster) == 5


def test_the_save_at_sigterm_does_without_a_lost_parent(processes, data):
    cluster = serve(processes, data)
    advance(cluster, 5)
    damage(entry(data, 4), "data missing")
    cluster.shards[0].stop()
    assert whole_generation(serve(processes, data)) == 5


def test_no_checkpoint_builds_on_one_that_a_restore_found_damaged(processes, data):
    cluster = serve(processes, data)
    damage(entry(data, 3), "data altered")
    cluster.psctl("restore", status=1)
    save_generations(cluster, 5)
    restart(cluster)
    assert whole_generation(cluster) == 5


def test_after_a_fall_back_checkpoints_go_on_and_the_damaged_one_can_be_dropped(processes, data):
    damage(entry(data, 4), "manifest empty")
    cluster = serve(processes, data)
    save_generations(cluster, 4)
    assert list(zip(listed(cluster), listed(cluster, "damaged")))[-2:] == [(4, True), (5, False)]
    cluster.psctl("drop", 4)
    run("psctl", "verify", data)
    restart(cluster)
    assert "warning" not in cluster.shards[0].log
    assert whole_generation(cluster) == 4


def rewrite(path, change):
    """Changes a manifest as another writer might, with a checksum that holds."""
    manifest = json.loads(path.read_text()) | {"checksum": "0" * 16}
    text = json.dumps(manifest | change(manifest))
    path.write_text(text.replace("0" * 16, xxhash.xxh3_64_hexdigest(text.encode()), 1))


def state(rank, size=1):
    return {"rank": rank, "state": base64.b64encode(bytes(size)).decode()}


def with_one_name(manifest):
    first = manifest["variables"][0]["name"]
    return {"variables": [variable | {"name": first} for variable in manifest["variables"]]}


NONSENSE = {
    "is out of order, or stands twice": with_one_name,
    "is out of order": lambda manifest: {"variables": manifest["variables"][::-1]},
    f"step {2**63 - 1} is out of range": lambda _: {"step": 2**63 - 1},
    f"rank {2**32} is out of range": lambda _: {"trainers": [state(2**32)]},
    "rank 1 is out of range, or stands twice": lambda _: {"trainers": [state(1), state(1)]},
    "at most 4096 bytes, not 4097": lambda _: {"trainers": [state(0, 4097)]},
    "must not have control characters": lambda _: {"name": "two\nlines"},
    "is dense, but has a table's tensors": lambda manifest: {
        "variables": [
            each | {"admission": 1} if each["name"] == "w" else each for each in manifest["variables"]
        ]
    },
}


@pytest.mark.parametrize("complaint", NONSENSE)
def test_a_manifest_whose_checksum_holds_is_refused_if_it_makes_no_sense(processes, data, complaint):
    cluster = serve(processes, data)
    path = entry(data, 4) / MANIFEST
    rewrite(path, NONSENSE[complaint])
    said = cluster.psctl("restore", "--from", data, status=1).stderr
    assert str(path) in said and complaint in said
    assert values(cluster) == expected(4)
    restart(cluster)
    assert whole_generation(cluster) == 3


def test_a_manifest_may_have_the_highest_step_rank_and_state(data):
    rewrite(entry(data, 4) / MANIFEST, lambda _: {"step": 2**60, "trainers": [state(4095, 4096)]})
    assert json.loads(run("psctl", "--json", "verify", data).stdout)["problems"] == []
