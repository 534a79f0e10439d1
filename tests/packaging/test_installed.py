"""What a user gets from the Debian packages, and from a clone, far from this checkout.

The packages are those that `tools/dev package` built last. They are unpacked, and never installed.
"""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from installing import find, output
from support.processes import ROOT

pytestmark = pytest.mark.slow
PACKAGES = ROOT / "build/package"
BUILD_TIMEOUT = 1800
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def package(name):
    found = list(PACKAGES.glob(f"{name}_*.deb"))
    assert len(found) == 1, "run tools/dev package first"
    return found[0]


class Installation:
    def __init__(self, root, **variables):
        self.root = root
        self.libraries = find(root, "libpsclient.so").parent
        self.variables = variables | {"PKG_CONFIG_PATH": self.libraries / "pkgconfig"}

    def flags(self):
        return output("pkg-config", "--cflags", "--libs", "psclient", **self.variables).split()

    def train(self, trainer, n_shards, **variables):
        psctl = find(self.root, "bin/psctl")
        command = [psctl, "run", "-n", 2, "-s", n_shards, "--", trainer]
        return output(*command, cwd=trainer.parent, LD_LIBRARY_PATH=self.libraries, **variables)


@pytest.fixture(scope="module", params=["packages", "clone"])
def installation(request, tmp_path_factory):
    root = tmp_path_factory.mktemp(request.param)
    if request.param == "packages":
        for name in "psd", "libpsclient0", "libpsclient-dev":
            output("dpkg-deb", "--extract", package(name), root)
        return Installation(root, PKG_CONFIG_SYSROOT_DIR=root)
    clone = tmp_path_factory.mktemp("source")
    output("git", "clone", ROOT.as_uri(), clone)
    output("meson", "setup", "build", "-Dtests=false", f"--prefix={root}", cwd=clone)
    output("meson", "install", "-C", "build", cwd=clone, timeout=BUILD_TIMEOUT)
    shutil.rmtree(clone)
    return Installation(root)


@pytest.mark.parametrize("compiler", ["cc -std=c11", "c++ -std=c++17 -x c++"])
def test_the_tutorial_builds_with_pkg_config_and_trains(installation, tmp_path, compiler):
    source = find(installation.root, "tutorial.c")
    output(*compiler.split(), *STRICT, source, *installation.flags(), "-o", tmp_path / "tutorial")
    assert installation.train(tmp_path / "tutorial", 2) == "weights 2.00 -3.00\n"


def test_a_trainer_with_its_own_grpc_and_protobuf_trains(installation, processes, tmp_path):
    proto = find(installation.root, "ps.proto")
    plugin = f"--plugin=protoc-gen-grpc={shutil.which('grpc_cpp_plugin')}"
    output("protoc", f"-I{proto.parent}", "--cpp_out=.", "--grpc_out=.", plugin, proto, cwd=tmp_path)
    sources = [Path(__file__).with_name("grpc_trainer.cc"), "ps.pb.cc", "ps.grpc.pb.cc"]
    flags = installation.flags() + output("pkg-config", "--cflags", "--libs", "grpc++", "protobuf").split()
    output("c++", "-std=c++17", "-I.", *sources, *flags, "-o", "trainer", cwd=tmp_path, timeout=BUILD_TIMEOUT)
    for transport in "grpc", "shm":
        assert installation.train(tmp_path / "trainer", 1, PS_TRANSPORTS=transport) == "w 3.000\n" * 2

    # The shards of `psctl run` are on Unix sockets, and have no tcp.
    variables = dict(PS_SERVERS=processes.shard().address, PS_TRANSPORTS="tcp", PS_TRAINERS=2)

    def train(rank):
        return output(tmp_path / "trainer", LD_LIBRARY_PATH=installation.libraries, PS_RANK=rank, **variables)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(train, range(2))) == ["w 3.000\n"] * 2


def test_the_packages_have_the_version_of_the_programs():
    version = re.search(r"version: '(.*?)'", (ROOT / "meson.build").read_text())[1]
    assert output("dpkg-deb", "--field", package("psd"), "Version").strip() == version


def test_only_the_mpi_package_depends_on_mpi():
    names = ["psd", "libpsclient0", "libpsclient-dev", "psd-mpi"]
    needs = {name: output("dpkg-deb", "--field", package(name), "Depends", "Recommends") for name in names}
    assert [name for name in names if "mpi" in needs[name]] == ["psd-mpi"]


def test_the_programs_find_the_module_of_the_mpi_package(tmp_path):
    for name in "psd", "libpsclient0", "libpsclient-dev", "psd-mpi":
        output("dpkg-deb", "--extract", package(name), tmp_path)
    unpacked = Installation(tmp_path, PKG_CONFIG_SYSROOT_DIR=tmp_path)
    output("cc", find(tmp_path, "tutorial.c"), *unpacked.flags(), "-o", tmp_path / "tutorial")
    mpirun = "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader"
    job = ["-n", 1, find(tmp_path, "bin/psd"), ":", "-n", 2, tmp_path / "tutorial"]
    log = output(
        *mpirun.split(),
        *job,
        PS_TRANSPORTS="mpi",
        OMPI_MCA_oob_tcp_if_include="lo",
        LD_LIBRARY_PATH=unpacked.libraries,
    )
    assert "weights 2.00 -3.00\n" in log


def calls_of_scripts(directory, *steps):
    """Runs the maintainer scripts as if under systemd, with programs that only write down their arguments."""
    output("dpkg-deb", "--control", package("psd"), directory / "scripts")
    (directory / "bin").mkdir()
    for name in "systemctl", "deb-systemd-invoke", "deb-systemd-helper", "systemd-sysusers", "invoke-rc.d":
        (directory / "bin" / name).write_text(f'#!/bin/sh\necho {name} "$@" >>{directory}/calls\n')
        (directory / "bin" / name).chmod(0o755)
    for step in steps:
        name, *arguments = step.split()
        if (script := directory / "scripts" / name).exists():
            text = script.read_text().replace("/run/systemd/system", str(directory))
            output("/bin/sh", "-c", text, name, *arguments, PATH=directory / "bin")
    return (directory / "calls").read_text()


def test_an_upgrade_leaves_a_running_psd_alone(tmp_path):
    steps = ["prerm upgrade 2", "preinst upgrade 1 2", "postrm upgrade 2", "postinst configure 1"]
    calls = calls_of_scripts(tmp_path, *steps)
    assert re.findall(r"^(?:systemctl|deb-systemd-invoke|invoke-rc.d) .*", calls, re.M) == [
        "systemctl --system daemon-reload"
    ]


def test_installing_makes_the_user_and_starts_nothing(tmp_path):
    calls = calls_of_scripts(tmp_path, "preinst install", "postinst configure")
    assert "systemd-sysusers psd.conf" in calls
    assert "start" not in calls


def test_removing_stops_every_shard(tmp_path):
    calls = calls_of_scripts(tmp_path, "prerm remove", "postrm remove")
    assert (
        "deb-systemd-invoke stop psd-checkpoint*.timer psd.service psd@*.service psd-follower.service\n"
        in calls
    )
