"""pip installs into new environments outside the checkout. `tools/dev wheel` builds the wheel beforehand."""

import re
import shutil
import subprocess
import sys
from importlib.metadata import distribution

import pytest
from support.processes import BUILD, ROOT, environment

pytestmark = pytest.mark.slow
BUILD_TIMEOUT = 1800


class Environment:
    def __init__(self, directory, *requirements):
        self.directory = directory
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
        self.run("pip", "install", "--quiet", "--disable-pip-version-check", *requirements)
        [self.packages] = directory.glob("lib/python*/site-packages")
        # Installing torch again would take gigabytes, so this environment sees the tests', after its own.
        (self.packages / "torch.pth").write_text(str(distribution("torch").locate_file("")))

    def run(self, *command):
        variables = environment()
        del variables["PYTHONPATH"]
        variables["PATH"] = f"{self.directory}/bin:{variables['PATH']}"
        done = subprocess.run(
            command, env=variables, cwd=self.directory, capture_output=True, text=True, timeout=BUILD_TIMEOUT
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    [wheel] = (BUILD / "wheel").glob("*.whl")
    return Environment(tmp_path_factory.mktemp("wheel"), wheel, "grpcio>=1.70")


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("git"), f"git+file://{ROOT}", "grpcio>=1.70")


# Two tests, so that a parallel run builds each environment once.
def test_the_wheel_works_and_carries_its_libraries(from_wheel):
    check(from_wheel)
    allowed = r"lib(c|m|dl|rt|pthread|resolv|z|atomic|stdc\+\+|gcc_s)\.so"
    binaries = [*from_wheel.packages.glob("psclient/bin/*"), *from_wheel.packages.glob("psclient/*.so*")]
    assert len(binaries) == 4
    for binary in [*binaries, *from_wheel.packages.glob("psd_client.libs/*")]:
        for name in from_wheel.run("objdump", "--private-headers", binary).split("NEEDED")[1:]:
            name = name.split()[0]
            assert (
                re.match(allowed, name)
                or name.startswith("ld-")
                or any(from_wheel.packages.glob(f"ps*/{name}"))
            )


def test_an_install_from_a_git_url_works(from_git):
    check(from_git)


BESIDE = """
import importlib, sys
for name in sys.argv[1:]:
    importlib.import_module(name)
import grpc, psclient, torch
assert grpc.__file__.startswith(sys.prefix) and psclient.__file__.startswith(sys.prefix)

with psclient.local(shards=2) as servers, servers.connect(transports="grpc") as client:
    with grpc.insecure_channel(servers.servers.split(",")[0]) as channel:
        health = channel.unary_unary("/grpc.health.v1.Health/Check")
        weights = client.declare_dense("w", 2, optimizer="sgd(lr=1)")
        for _ in range(20):
            weights.send(torch.ones(2))
            client.step()
            assert health(b"") == b"\\x08\\x01"  # SERVING
        print(weights.get(torch.empty(2)).result().tolist())
"""


def check(installed):
    assert (installed.packages / "psclient/py.typed").exists()
    for program in ("psd", "psctl"):
        assert (installed.directory / "bin" / program).exists()
        assert installed.run(program, "--version").startswith(program)
    for order in (["psclient", "torch", "grpc"], ["grpc", "torch", "psclient"]):
        assert installed.run("python", "-c", BESIDE, *order) == "[-20.0, -20.0]\n"
    example = shutil.copy(ROOT / "examples/torch_fashion_mnist.py", installed.directory)
    output = installed.run("psctl", "run", "-n", "2", "-s", "2", "--", "python", example)
    assert float(re.search(r"accuracy (\S+)", output)[1]) >= 0.86
