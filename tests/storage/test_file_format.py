"""The files as docs/checkpoint-format.md describes them, and the fixture that every version must open."""

import base64
import json
import shutil

import numpy as np
import pytest
import xxhash
from generations import advance, after, entry, restart, save_generations, serve
from safetensors.numpy import load_file
from support.processes import ROOT, run

FIXTURE = ROOT / "tests/fixtures/format-1"


def adam(start, updates):
    """Kingma and Ba's algorithm 1, over (rate, gradient) pairs."""
    value, m, v = np.float64(start), 0, 0
    for t, (rate, gradient) in enumerate(updates, 1):
        m = 0.9 * m + 0.1 * np.array(gradient)
        v = 0.999 * v + 0.001 * np.square(gradient)
        value = value - rate * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    return value


def check_fixture(cluster, data):
    """The gradients are those of tests/fixtures/make_format_1.py."""
    dense = [(0.1, [1, -2, 3, -4]), (0.5, [4, 3, 2, 1])]
    rows = {-1: [[1, 2]], 1: [[3, 4], [-1, -2]], 2: [[5, 6], [-3, -4]], 3: [[7, 8]], 4: [[9, 10]]}
    rows |= {5: [[11, 12]], 2**40: [[-5, -6]], 6: []}
    ids = "--ids=" + ",".join(map(str, rows))

    def compare():
        table = [adam([2, 2], [(0.1, gradient) for gradient in row]) for row in rows.values()]
        assert cluster.json("get", "dense") == pytest.approx(adam(1, dense), abs=1e-5)
        assert cluster.json("prefetch", "table", ids) == pytest.approx(np.ravel(table), abs=1e-5)

    compare()
    assert cluster.json("get", "counter") == [2**60 + 1]
    assert cluster.json("get", "bytes") == [i % 251 for i in range(65540)]

    cluster.psctl("send", "dense", "[-8, 1, 0, 5]")
    cluster.psctl("send", "table", ids, json.dumps([-7, 1] * len(rows)))
    cluster.psctl("send", "scaled", "[2]")
    dense.append((0.5, [-8, 1, 0, 5]))
    for row in rows.values():
        row.append([-7, 1])
    compare()
    assert cluster.json("get", "scaled") == [0.5]

    saved = cluster.json("checkpoint")
    manifest = json.loads((entry(data, saved["id"], 0, len(cluster.shards)) / "manifest.json").read_text())
    assert saved["step"] == 2
    assert manifest["trainers"] == [{"rank": 0, "state": base64.b64encode(b"batch 2").decode()}]


def test_psd_starts_from_format_1(processes, tmp_path):
    data = shutil.copytree(FIXTURE, tmp_path / "data")
    cluster = processes.cluster(2, "--data-dir", data)
    assert [saved["incremental"] for saved in cluster.json("checkpoints")] == [False, True]
    check_fixture(cluster, data)


@pytest.mark.parametrize("n_shards", [1, 3])
def test_format_1_is_restored_onto_any_number_of_shards(processes, tmp_path, n_shards):
    run("psctl", "verify", FIXTURE)
    cluster = processes.cluster(n_shards, "--data-dir", tmp_path / "data")
    cluster.psctl("restore", "--from", FIXTURE)
    restart(cluster)
    check_fixture(cluster, tmp_path / "data")


def test_the_safetensors_library_opens_a_full_and_an_incremental_data_file(processes, tmp_path):
    save_generations(serve(processes, tmp_path), 1, 2)
    for generation in (1, 2):
        tensors = load_file(entry(tmp_path, generation) / "data.safetensors")
        order = np.argsort(tensors["t/keys"])
        tensors |= {name: tensor[order] for name, tensor in tensors.items() if name.startswith("t/")}
        assert {name: tensor.tolist() for name, tensor in tensors.items()} == {
            "w/keys": [0],
            "w/updates": [generation],
            "w/values": [after(generation)] * 2,
            "w/momentum_buffer": [2 - 0.5 ** (generation - 1)] * 2,
            "t/keys": [0, generation],
            "t/updates": [generation, 1],
            "t/values": [[after(generation)], [-1]],
            "t/momentum_buffer": [[2 - 0.5 ** (generation - 1)], [1]],
        }


def test_the_checksums_are_xxh3_of_the_bytes_that_the_docs_name(processes, tmp_path):
    save_generations(serve(processes, tmp_path), 1)
    text, path = (entry(tmp_path, 1) / "manifest.json").read_text(), entry(tmp_path, 1) / "data.safetensors"
    manifest, data = json.loads(text), path.read_bytes()
    digest = xxhash.xxh3_64_hexdigest
    assert (manifest["format"], manifest["file_size"]) == (2, len(data))
    assert manifest["checksum"] == digest(text.replace(manifest["checksum"], "0" * 16, 1).encode())
    assert manifest["header_size"] == 8 + int.from_bytes(data[:8], "little")
    assert manifest["header_checksum"] == digest(data[: manifest["header_size"]])
    assert {
        f"{variable['name']}/{tensor['name']}": tensor["checksum"]
        for variable in manifest["variables"]
        for tensor in variable["tensors"]
    } == {name: digest(tensor.tobytes()) for name, tensor in load_file(path).items()}


def test_awkward_definitions_come_back_as_they_were_declared(processes, tmp_path):
    names = ["w/keys", "__metadata__", 'a "checksum" \\ [{', "é世\U0001f600", "\\u0041", "x" * 255]
    scales = [1e-20, 1e20, 0.1, 1 / 3, 3, 1.2345678901234567e-5]
    flags = ["--width", 3, "--optimizer", "add", "--seed", 2**63 - 1, "--init", "normal", "--on-arrival"]
    cluster = serve(processes, tmp_path)

    def declare_all():
        """Declaring again fails unless the definition is the same."""
        for name, scale in zip(names, scales, strict=True):
            cluster.psctl("declare", name, "--scale", scale, *flags)
        return cluster.psctl("ls").stdout, cluster.json("prefetch", names[0], "--ids", 7)

    advance(cluster, 1)
    cluster.psctl("declare", "empty", "--shape", "0,3")
    before = declare_all()
    cluster.psctl("checkpoint")
    restart(cluster)
    assert declare_all() == before
    cluster.psctl("restore", "--from", tmp_path)
    assert declare_all() == before
    assert {f"{name}/values" for name in names} < load_file(entry(tmp_path, 1) / "data.safetensors").keys()


def test_ls_prints_json_whatever_the_scale(processes):
    cluster = processes.cluster()
    cluster.psctl("declare", "x", "--shape", 1, "--optimizer", "add", "--scale", 1e20)
    assert cluster.json("ls")[0]["scale"] == 1e20
