"""The half of a Client that reaches the run's other trainers. A `peer` is a rank or a name."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from psclient._arrays import Array
from psclient._native import Connection, Future
from psclient._parcels import Parcel, Request, outgoing
from psclient._structs import ENUMS, Combine, PeerInfo, PeerStats, dtype_of, number_of
from psclient._variables import Callback


def _info(rank: int, state: int, name: str) -> PeerInfo:
    return PeerInfo(rank, ENUMS["state"][state], name)


def _check_handler(handler: object) -> None:
    if handler is not None and not callable(handler):
        raise TypeError(f"a handler must be callable or None, not {handler!r}")


def _serve(
    connection: Connection, handler: Callable[[Request], object], parcel: Parcel, handle: object
) -> None:
    request = Request(connection, handle, parcel)
    try:
        handler(request)
    except Exception as error:
        if not connection.refuse(handle, repr(error)):
            raise


class Peers:
    _connection: Connection

    def _peer(self, peer: int | str) -> int:
        return self._connection.named(peer) if isinstance(peer, str) else peer

    @property
    def name(self) -> str:
        """This trainer's, unique in the run; "" for an observer."""
        return self._connection.name()

    def peers(self) -> list[PeerInfo]:
        """The run's trainers, by rank."""
        return [_info(*fields) for fields in self._connection.peers()]

    def find_peer(self, peer: int | str) -> PeerInfo:
        return _info(*self._connection.find_peer(self._peer(peer)))

    def wait_for_peers(self, timeout: float | None = None) -> None:
        """Waits until no trainer is still expected. `timeout` is the client's by default."""
        self._connection.wait_for_peers(timeout)

    def peer_stats(self, rank: int) -> PeerStats:
        return PeerStats(**self._connection.peer_stats(rank))

    def put(
        self,
        key: str,
        step: int,
        tensor: "Array | None",
        *,
        timeout: float | None = None,
        callback: Callback = None,
        detached: bool = False,
    ) -> Future[None]:
        """Leaves a tensor on a shard for one trainer to take. None arrives as `dead`."""
        parcel = outgoing(0, b"", [] if tensor is None else [tensor])
        return self._connection.put(key, step, parcel, (timeout, callback, detached))

    def take(
        self, key: str, step: int, *, timeout: float | None = None, callback: Callback = None
    ) -> Future[Parcel]:
        """Gets what is put under that key and step, before or after. It is always detached."""
        return self._connection.take(key, step, (timeout, callback, True))

    def abort_step(
        self,
        step: int,
        reason: str,
        *,
        timeout: float | None = None,
        callback: Callback = None,
        detached: bool = False,
    ) -> Future[None]:
        """Frees the step's tensors. Its puts and takes raise AbortedError for the rest of the run."""
        return self._connection.abort_step(step, reason, (timeout, callback, detached))

    def post(
        self,
        peer: int | str,
        data: Array = b"",
        tensors: Iterable[Array] = (),
        *,
        type: int = 0,
        timeout: float | None = None,
        callback: Callback = None,
        detached: bool = False,
    ) -> Future[None]:
        """Sends a message. Messages arrive once, and in their sender's order."""
        return self._connection.post(
            self._peer(peer), outgoing(type, data, tensors), (timeout, callback, detached)
        )

    def receive(self, *, timeout: float | None = None, callback: Callback = None) -> Future[Parcel]:
        """Gets the next message. It is always detached."""
        return self._connection.receive((timeout, callback, True))

    def on_message(self, handler: Callable[[Parcel], object] | None) -> None:
        """The handler gets the messages that no receive() waits for, one at a time. None removes it."""
        _check_handler(handler)
        self._connection.on_message(handler)

    def call(
        self,
        peer: int | str,
        handler: str,
        data: Array = b"",
        tensors: Iterable[Array] = (),
        *,
        type: int = 0,
        timeout: float | None = None,
        callback: Callback = None,
        detached: bool = False,
    ) -> Future[Parcel]:
        """Runs a peer's handler, at most once, and gets its answer."""
        arguments = outgoing(type, data, tensors)
        return self._connection.call(self._peer(peer), handler, arguments, (timeout, callback, detached))

    def on_call(self, name: str, handler: Callable[[Request], object] | None) -> None:
        """The handler gets the calls to `name`. If it raises, the call is refused. None removes it."""
        _check_handler(handler)
        self._connection.on_call(
            name, None if handler is None else partial(_serve, self._connection, handler)
        )

    def all_reduce(
        self,
        values: Array,
        combine: Combine = "sum",
        *,
        timeout: float | None = None,
        callback: Callback = None,
        detached: bool = False,
    ) -> Future[Any]:
        """Combines all trainers' values, in place. All make their collective calls in the same order."""
        how = (timeout, callback, detached)
        return self._connection.all_reduce(values, dtype_of(values), number_of("combine", combine), how)

    def broadcast(
        self,
        values: Array,
        root: int = 0,
        *,
        timeout: float | None = None,
        callback: Callback = None,
        detached: bool = False,
    ) -> Future[Any]:
        """Overwrites every trainer's values with those of rank `root`."""
        return self._connection.broadcast(values, dtype_of(values), root, (timeout, callback, detached))

    def join(self, timeout: float | None = None) -> None:
        """Returns once all trainers are in it and none has work left, and raises what wait() would."""
        self._connection.join(timeout)
