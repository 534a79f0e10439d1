"""A trainer's side of psd, the parameter server.

with psclient.local(shards=2) as servers, servers.connect() as client:
    weights = client.declare_dense("weights", [3], optimizer="sgd(lr=0.1)")
    weights.send(numpy.ones(3, numpy.float32))
    client.step()
    print(weights.get().result())
"""

from psclient._arrays import Array, Ids
from psclient._client import Client, connect
from psclient._errors import (
    BusyError,
    CancelledError,
    ConflictError,
    CorruptError,
    DeniedError,
    Error,
    ExhaustedError,
    ExpelledError,
    InjectedError,
    InvalidError,
    IoError,
    MisuseError,
    NotFiniteError,
    NotFoundError,
    PendingError,
    ProtocolError,
    RestartedError,
    StoppedError,
    TimeoutError,
    TrainerLostError,
    UnauthenticatedError,
    UnavailableError,
)
from psclient._local import Local, local
from psclient._native import ANY_RANK, MAX_DIMS, MAX_STATE, VERSION, Future
from psclient._structs import Info, Options, Progress, ShardStats, Spec, Stats
from psclient._variables import Dense, Table, Variable

__version__ = VERSION
__all__ = [
    "ANY_RANK",
    "Array",
    "BusyError",
    "CancelledError",
    "Client",
    "ConflictError",
    "CorruptError",
    "DeniedError",
    "Dense",
    "Error",
    "ExhaustedError",
    "ExpelledError",
    "Future",
    "Ids",
    "Info",
    "InjectedError",
    "InvalidError",
    "IoError",
    "Local",
    "MAX_DIMS",
    "MAX_STATE",
    "MisuseError",
    "NotFiniteError",
    "NotFoundError",
    "Options",
    "PendingError",
    "Progress",
    "ProtocolError",
    "RestartedError",
    "ShardStats",
    "Spec",
    "Stats",
    "StoppedError",
    "Table",
    "TimeoutError",
    "TrainerLostError",
    "UnauthenticatedError",
    "UnavailableError",
    "Variable",
    "connect",
    "local",
]
