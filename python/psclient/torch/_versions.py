"""Keeps a model's parameters at the version that a forward pass has pinned on a follower."""

import contextlib
import functools
import operator
import threading
from collections.abc import Callable, Iterator
from typing import Any

from torch import nn

from psclient import Client, MisuseError, ProtocolError, TimeoutError, UnpinnedError, Version

_PATIENCE = 60  # seconds, with other threads' passes on an older version
_MAX_ATTEMPTS = 3  # of a forward pass, whose follower may be lost meanwhile


def has_versions(client: Client) -> bool:
    if client.rank >= 0:
        return False
    try:
        with client.pin():
            return True
    except (MisuseError, ProtocolError):  # a training shard, or one that is older than followers
        return False


class Versions:
    """Passes on one version run side by side. One that has another waits for them, and then `load`s it."""

    def __init__(self, client: Client, load: Callable[[], None]) -> None:
        self._client, self._load = client, load
        self._changed = threading.Condition()
        self._n_passes = 0
        self._is_inside = threading.local()
        self.loaded: Version | None = None

    @contextlib.contextmanager
    def pin(self) -> Iterator[Version]:
        with self._client.pin() as version:
            with self._changed:
                if not self._changed.wait_for(lambda: self._has(version) or not self._n_passes, _PATIENCE):
                    raise TimeoutError(
                        f"another thread has kept the model at an older version for {_PATIENCE} s; a pin is "
                        "for one thread, which must not wait for other threads' passes"
                    )
                if not self._has(version):
                    self.loaded = None
                    self._load()
                self.loaded = version
                self._n_passes += 1
                self._changed.notify_all()
            was_inside, self._is_inside.now = getattr(self._is_inside, "now", False), True
            try:
                yield version
            finally:
                self._is_inside.now = was_inside
                with self._changed:
                    self._n_passes -= 1
                    self._changed.notify_all()

    def _has(self, version: Version) -> bool:
        return self.loaded is not None and self.loaded.id == version.id

    def run(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """Calls it under a pin, and again if the version goes, unless the caller has a pin of its own."""
        for _ in range(0 if getattr(self._is_inside, "now", False) else _MAX_ATTEMPTS - 1):
            with contextlib.suppress(UnpinnedError), self.pin():
                return function(*arguments, **keywords)
        with self.pin():
            return function(*arguments, **keywords)

    def wrap_forward(self, model: nn.Module) -> None:
        """An earlier Replica of the model loses it."""
        forward = model.forward
        model.forward = _PinnedForward(
            self, forward.plain if isinstance(forward, _PinnedForward) else forward
        )


class _PinnedForward:
    def __init__(self, versions: Versions, plain: Callable[..., Any]) -> None:
        functools.update_wrapper(self, plain)
        self.versions, self.plain = versions, plain

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.versions.run(self.plain, *arguments, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the model gets the plain method."""
        return operator.getitem, ([self.plain], 0)
