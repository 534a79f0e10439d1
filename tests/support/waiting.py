"""For states that another process reaches without saying so."""

import time

from support.processes import TIMEOUT


def until(probe):
    """Returns the first true value that `probe` gives. A costly probe, such as psctl, runs less often."""
    began = time.monotonic()
    deadline = began + TIMEOUT
    while not (value := probe()):
        assert time.monotonic() < deadline, "the awaited state did not come"
        time.sleep(min(0.01 + 2 * (time.monotonic() - began), 0.1))
        began = time.monotonic()
    return value
