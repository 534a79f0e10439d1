"""For states that another process reaches without saying so."""

import time

from support.processes import TIMEOUT


def until(probe):
    """Returns the first true value that `probe` gives."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := probe()):
        assert time.monotonic() < deadline, "the awaited state did not come"
        time.sleep(0.01)
    return value
