"""An exception class for each PsStatus."""

import builtins
from typing import ClassVar


class Error(Exception):
    """Any failure that psd or its library reports. `status` is its name in C."""

    status: ClassVar[str]


class PendingError(Error, builtins.TimeoutError):
    """A wait ran out of time. The call is still outstanding."""

    status = "PS_PENDING"


class InvalidError(Error, ValueError):
    """A bad argument or setting."""

    status = "PS_INVALID"


class NotFoundError(Error, LookupError):
    """No such variable, job, checkpoint, peer or handler."""

    status = "PS_NOT_FOUND"


class ConflictError(Error):
    """It disagrees with what exists: a definition, a rank, a run, the shards."""

    status = "PS_CONFLICT"


class NotFiniteError(Error):
    """A NaN or an infinity was refused."""

    status = "PS_NOT_FINITE"


class ExhaustedError(Error):
    """The memory budget or another limit is reached."""

    status = "PS_EXHAUSTED"


class TimeoutError(Error, builtins.TimeoutError):
    """The call's deadline passed. A write may have been applied, at most once."""

    status = "PS_TIMEOUT"


class CancelledError(Error):
    """The call was cancelled. A write may have been applied, at most once."""

    status = "PS_CANCELLED"


class UnavailableError(Error):
    """The link to a server broke, and resends are off."""

    status = "PS_UNAVAILABLE"


class InjectedError(Error):
    """A fault that you asked for."""

    status = "PS_INJECTED"


class TrainerLostError(Error):
    """Another trainer was lost, which ended the run. See Client.recover()."""

    status = "PS_TRAINER_LOST"


class ExpelledError(Error):
    """This client was silent for too long. See Client.recover()."""

    status = "PS_EXPELLED"


class RestartedError(Error):
    """A shard restarted or was restored. See Client.recover()."""

    status = "PS_RESTARTED"


class MisuseError(Error):
    """Not allowed here: in a callback, after fork() or close(), for an observer."""

    status = "PS_MISUSE"


class ProtocolError(Error):
    """The peer sent something malformed, or is no psd."""

    status = "PS_PROTOCOL"


class IoError(Error):
    """The operating system refused: a full disk, a port in use."""

    status = "PS_IO"


class CorruptError(Error):
    """Stored data is damaged."""

    status = "PS_CORRUPT"


class BusyError(Error):
    """A checkpoint found no turn among others, or among declarations."""

    status = "PS_BUSY"


class StoppedError(Error):
    """A shard is stopping, and saves what it has. See Client.recover()."""

    status = "PS_STOPPED"


class UnauthenticatedError(Error):
    """A token or a certificate is missing, unknown or expired."""

    status = "PS_UNAUTHENTICATED"


class DeniedError(Error):
    """The token's role does not allow this."""

    status = "PS_DENIED"


class PeerGoneError(Error):
    """The trainer that was addressed has completed, or left an elastic run."""

    status = "PS_PEER_GONE"


class HandlerFailedError(Error):
    """A peer's handler refused the call, and the message has its words."""

    status = "PS_HANDLER_FAILED"


class AbortedError(Error):
    """By Client.abort_step()."""

    status = "PS_ABORTED"


class UnpinnedError(Error):
    """The version that Client.pin() chose is gone. Leave the `with` block, and pin again."""

    status = "PS_UNPINNED"


_CLASSES = {error.status: error for error in Error.__subclasses__()}
for _error in (Error, *_CLASSES.values()):
    _error.__module__ = "psclient"


def class_of(status: str) -> type[Error]:
    return _CLASSES.get(status, Error)
