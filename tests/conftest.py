"""Real psd processes on free ports, and the built programs, for the tests that drive them from outside."""

import pytest
from support.processes import Processes
from support.stock import stock  # noqa: F401 (a fixture)


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: outside the default suite")


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as owned:
        yield owned
