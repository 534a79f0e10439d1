"""libpsclient as a file: what it exports and needs, how it installs, and that it shares a process."""

import ctypes
import gzip
import json
import os
import re
import struct
import subprocess

import pytest
from support.processes import BUILD, ROOT, SANITIZED, TIMEOUT, environment

pytestmark = pytest.mark.skipif(SANITIZED, reason="a sanitized library needs its runtime in the program")
LIBRARY = BUILD / "src/client/libpsclient.so"


def output(*command, **variables):
    done = subprocess.run(
        list(map(str, command)), env=environment(**variables), capture_output=True, text=True, timeout=TIMEOUT
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def dynamic_entries(kind):
    return re.findall(rf"\({kind}\).*\[(.*)\]", output("readelf", "--dynamic", LIBRARY, LC_ALL="C"))


def test_it_exports_the_functions_of_its_header_and_nothing_else():
    declared = re.findall(r"^PS_EXPORT [^(]*\b(ps_\w+)\(", (ROOT / "src/client/psclient.h").read_text(), re.M)
    exported = output("nm", "--dynamic", "--defined-only", "--format=just-symbols", LIBRARY).split()
    assert "ps_connect" in declared
    assert sorted(exported) == sorted(["PSCLIENT_0", *(f"{name}@@PSCLIENT_0" for name in declared)])


def test_it_has_a_soname():
    assert dynamic_entries("SONAME") == ["libpsclient.so.0"]


@pytest.fixture
def hidden_grpc():
    options = json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
    if not next(option["value"] for option in options if option["name"] == "hide_grpc"):
        pytest.skip("this build has hide_grpc=false")


def test_it_takes_no_grpc_from_the_process(hidden_grpc):
    assert [name for name in dynamic_entries("NEEDED") if re.match("lib(grpc|gpr|upb|json)", name)] == []
    assert re.findall(r"\b(?:grpc|gpr|upb)_\w+", output("nm", "--dynamic", "--undefined-only", LIBRARY)) == []


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    root = tmp_path_factory.mktemp("installed")
    output("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", root)
    return root


@pytest.mark.parametrize("compiler", ["cc -std=c11", "c++ -std=c++17 -x c++"])
def test_the_tutorial_builds_against_the_installed_library_and_learns(installed, tmp_path, compiler):
    (description,), (psctl,) = installed.rglob("psclient.pc"), installed.rglob("bin/psctl")
    where = dict(PKG_CONFIG_PATH=description.parent, PKG_CONFIG_SYSROOT_DIR=installed)
    flags = output("pkg-config", "--cflags", "--libs", "psclient", **where).split()
    sources = [ROOT / "examples" / name for name in ("fashion_mnist.c", "images.c", "network.c")]
    strict = ["-Wall", "-Wextra", "-Wno-unused-parameter", "-Wpedantic", "-Werror"]
    output(*compiler.split(), *strict, *sources, *flags, "-lz", "-lm", "-o", tmp_path / "tutorial")

    (tmp_path / "data").mkdir()
    for part in "train", "t10k":
        write_blank_images(tmp_path / "data", part, 128)
    command = [psctl, "run", "--", tmp_path / "tutorial", "--epochs", 20, "--data", tmp_path / "data"]
    assert output(*command, LD_LIBRARY_PATH=description.parents[1]).endswith("\naccuracy 1.0000\n")


def write_blank_images(directory, part, count):
    """All of one class, in the IDX format."""
    images = struct.pack(">4I", 0x803, count, 28, 28) + bytes(count * 28 * 28)
    (directory / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    labels = struct.pack(">2I", 0x801, count) + bytes(count)
    (directory / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))


def test_it_works_through_ctypes_beside_grpcio(hidden_grpc, processes, stock, monkeypatch):
    shard = processes.shard()
    other = stock(shard)
    other.declare("w", shape=[2], optimizer="sgd(lr=1)")
    for name in os.environ.keys() - environment().keys():
        monkeypatch.delenv(name)
    monkeypatch.setenv("PS_SERVERS", shard.address)
    monkeypatch.setenv("PS_OBSERVER", "1")

    library, client, variable = ctypes.CDLL(LIBRARY), ctypes.c_void_p(), ctypes.c_void_p()
    values, count = (ctypes.c_float * 2)(1, 2), ctypes.c_size_t(2)
    assert library.ps_connect(None, ctypes.byref(client)) == 0
    assert library.ps_open(client, b"w", ctypes.byref(variable)) == 0
    assert (library.ps_send(variable, values, count, None), library.ps_wait(client)) == (0, 0)
    other.send("w", [10, 20])
    assert (library.ps_get(variable, values, count, None), library.ps_close(client)) == (0, 0)
    assert list(values) == other.get("w") == [-11, -22]
