"""Real psd processes on free ports, and the built programs, for the tests that drive them from outside."""

import os
import sys

import pytest
from support.hosts import hosts, named_hosts  # noqa: F401 (fixtures)
from support.processes import BUILD, HIDES_GRPC, Processes
from support.stock import stock  # noqa: F401 (a fixture)

# The build's own psclient, also for the Python programs that tests start.
sys.path.insert(0, str(BUILD / "python"))
os.environ["PYTHONPATH"] = str(BUILD / "python")

# A build that does not hide its gRPC, such as one with a sanitizer, cannot share this process with grpcio.
if not HIDES_GRPC:
    collect_ignore = ["python", "pytorch"]


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: outside the default suite")


def pytest_collection_modifyitems(items):
    """The soaks take longest, so each starts at once, on a worker of its own."""
    items.sort(key=lambda item: not (item.path.parent.name == "soak" and item.get_closest_marker("slow")))


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as owned:
        yield owned
