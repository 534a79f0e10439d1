"""What psd reads for a checkpoint does not grow along the chain. The kernel counts the bytes."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from generations import entry, restart, serve
from safetensors.numpy import save_file
from support.processes import SANITIZED

pytestmark = pytest.mark.skipif(SANITIZED, reason="a sanitizer reads files of its own")


def bytes_read(cluster):
    (shard,) = cluster.shards
    return int(re.search(r"rchar: (\d+)", Path(f"/proc/{shard.process.pid}/io").read_text())[1])


@pytest.fixture
def cluster(processes, tmp_path):
    """Its first checkpoint has a manifest and a header of about a megabyte each."""
    cluster = serve(processes, tmp_path / "data")
    save_file({f"{number:0100}": np.float32([number]) for number in range(2000)}, tmp_path / "model")
    cluster.psctl("import", tmp_path / "model")
    cluster.psctl("checkpoint")
    return cluster


@pytest.fixture
def manifest(cluster, tmp_path):
    return entry(tmp_path / "data", 1) / "manifest.json"


@pytest.mark.parametrize("restarted", [False, True], ids=["written", "loaded"])
def test_no_save_or_listing_reads_a_manifest_or_a_header_that_psd_knows(cluster, manifest, restarted):
    size = manifest.stat().st_size
    if restarted:
        restart(cluster)
    before = bytes_read(cluster)
    assert [cluster.json("checkpoint")["incremental"] for _ in range(8)] == [True] * 7 + [False]
    assert len(cluster.json("checkpoints")) == 9
    assert bytes_read(cluster) - before < size / 10


def test_a_manifest_that_was_replaced_is_read_again_once_with_its_header(cluster, manifest):
    size = manifest.with_name("copy").write_bytes(manifest.read_bytes())
    manifest.with_name("copy").replace(manifest)
    size += json.loads(manifest.read_text())["header_size"]
    before = bytes_read(cluster)
    for _ in range(3):
        assert cluster.json("checkpoint")["incremental"]
    assert size <= bytes_read(cluster) - before < 1.1 * size
