"""The library's warnings, as Python's."""

import contextlib
import warnings
from collections.abc import Iterator

from psclient import _native


@contextlib.contextmanager
def passed_on() -> Iterator[None]:
    """Raises what the library warns of inside, at the line that called the function with this block."""
    try:
        yield
    finally:
        for text in list(iter(_native.take_warning, None)):
            warnings.warn(text, stacklevel=4)
