"""A checkpoint that is whole, but cannot be loaded, stops psd with the reason and is left alone."""

import json
import os
import shutil

import pytest
import xxhash
from generations import (
    contents,
    crash,
    entry,
    refused_start,
    save_generations,
    serve,
    shelf,
    whole_generation,
)
from support.processes import Processes


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    with Processes(directory) as processes:
        cluster = serve(processes, directory / "data")
        save_generations(cluster, 1)
        crash(cluster)
    return directory / "data"


@pytest.fixture
def data(template, tmp_path):
    return shutil.copytree(template, tmp_path / "data")


def rewrite(path, change):
    """As another writer of docs/checkpoint-format.md would. `change` gets the manifest and its table."""
    manifest = json.loads(path.read_text()) | {"checksum": "0" * 16}
    change(manifest, manifest["variables"][0])
    text = json.dumps(manifest)
    path.write_text(text.replace("0" * 16, xxhash.xxh3_64_hexdigest(text.encode()), 1))


def test_a_manifest_may_be_laid_out_otherwise_and_have_unknown_keys(processes, data):
    rewrite(entry(data, 1) / "manifest.json", lambda manifest, table: table.update(colour="blue"))
    assert whole_generation(serve(processes, data)) == 1


CHANGES = {
    "no step": (lambda manifest, table: manifest.pop("step"), "step"),
    "text for a number": (lambda manifest, table: table.update(keys="2"), "keys"),
    "its own parent": (lambda manifest, table: manifest.update(parent=1), "its numbers make no sense"),
    "no tensors": (lambda manifest, table: table.update(tensors=[]), "'t' has 0 tensors"),
    "wide tensor": (lambda manifest, table: table["tensors"][2].update(columns=2), "does not suit it"),
    "more keys": (lambda manifest, table: table.update(keys=3), "does not match its manifest"),
    "other optimizer": (lambda manifest, table: table.update(tuned="adam"), "does not match its optimizer"),
    "long name": (lambda manifest, table: table.update(name="t" * 5000), '"name" is missing or wrong'),
    "long shape": (lambda manifest, table: table.update(shape=[1] * 100), '"shape" is missing or wrong'),
    "vast count": (lambda manifest, table: table.update(keys=2**64), '"keys" is missing or wrong'),
    "vast table": (lambda manifest, table: table.update(keys=2**63 - 1), "does not match its manifest"),
    "many tensors": (lambda manifest, table: table.update(tensors=table["tensors"] * 50), "has 200 tensors"),
    "unknown optimizer": (lambda manifest, table: table.update(optimizer="lion"), "lion"),
}


@pytest.mark.parametrize("kind", CHANGES)
def test_a_manifest_that_contradicts_the_format_is_refused(data, kind):
    change, words = CHANGES[kind]
    rewrite(entry(data, 1) / "manifest.json", change)
    before = contents(shelf(data))
    assert words in refused_start(data)
    assert contents(shelf(data)) == before


MALFORMED = {
    "array": (b"[]", "it is not a JSON object"),
    "two objects": (b"{}{}", "it is not JSON"),
    "not UTF-8": (b'{"job": "\xff"}', "it is not JSON"),
    "deep": (b'{"x":' + b"[" * 100_000, "it is not JSON: it is nested too deeply"),
    "endless string": (b'{"x":"' + b"a" * 2**21, "it has a value or a gap of more than 1048576 bytes"),
    "no checksum": (b'{"format": 1}', "it does not match its checksum"),
}


@pytest.mark.parametrize("kind", MALFORMED)
def test_a_malformed_manifest_is_named_with_its_fault(data, kind):
    text, words = MALFORMED[kind]
    path = entry(data, 1) / "manifest.json"
    path.write_bytes(text)
    assert f"{path}: {words}" in refused_start(data)


def test_a_vast_manifest_is_not_read(data):
    path = entry(data, 1) / "manifest.json"
    os.truncate(path, 1 << 36)
    assert f"{path} is too large" in refused_start(data)


def test_a_file_that_cannot_be_read_is_named_with_the_systems_reason(data):
    path = entry(data, 1) / "manifest.json"
    path.unlink()
    (path / "inside").mkdir(parents=True)
    assert f"cannot read {path}: Is a directory" in refused_start(data)


def test_a_job_whose_directory_was_renamed_is_told_where_it_belongs(data):
    (data / "default").rename(data / "copy")
    assert f"holds job 'default', which belongs in {shelf(data)}" in refused_start(data)


@pytest.mark.parametrize("kind", ["dense", "table"])
def test_too_small_a_budget_is_no_reason_to_fall_back_to_a_smaller_checkpoint(processes, stock, data, kind):
    cluster = serve(processes, data)
    client = stock(cluster.shards[0])
    if kind == "dense":
        client.declare("large", shape=[1 << 19])
    else:
        client.declare("large", width=1024)
        client.call("Send", name="large", ids=range(512), values=bytes(2 << 20), assign=True)
    client.call("Checkpoint")
    crash(cluster)
    message = refused_start(data, "--memory=1M")
    assert "variable 'large'" in message and "--memory" in message
