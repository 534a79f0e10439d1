"""A trainer's side of psd, the parameter server.

with psclient.local(shards=2) as servers, servers.connect() as client:
    weights = client.declare_dense("weights", [3], optimizer="sgd(lr=0.1)")
    weights.send(numpy.ones(3, numpy.float32))
    client.step()
    print(weights.get().result())
"""

from psclient._arrays import Array
from psclient._client import Client, connect
from psclient._errors import (
    AbortedError,
    BusyError,
    CancelledError,
    ConflictError,
    CorruptError,
    DeniedError,
    Error,
    ExhaustedError,
    ExpelledError,
    HandlerFailedError,
    InjectedError,
    InvalidError,
    IoError,
    MisuseError,
    NotFiniteError,
    NotFoundError,
    PeerGoneError,
    PendingError,
    ProtocolError,
    RestartedError,
    StoppedError,
    TimeoutError,
    TrainerLostError,
    UnauthenticatedError,
    UnavailableError,
    UnpinnedError,
)
from psclient._ids import Ids, hash_ids
from psclient._local import Local, local
from psclient._managing import erase_from, export_from
from psclient._native import (
    ANY_RANK,
    MAX_COLLECTIVE,
    MAX_DIMS,
    MAX_PEER_NAME,
    MAX_STATE,
    MAX_TOP,
    VERSION,
    Future,
)
from psclient._parcels import Parcel, Request
from psclient._serving import Change, Feed, Read
from psclient._structs import (
    Alteration,
    Checkpoint,
    Declaration,
    Info,
    Inspection,
    Options,
    PeerInfo,
    PeerStats,
    Progress,
    ShardStats,
    Spec,
    Spread,
    Stats,
    Version,
)
from psclient._variables import Dense, Table, Variable

__version__ = VERSION
__all__ = [
    "ANY_RANK",
    "AbortedError",
    "Alteration",
    "Array",
    "BusyError",
    "CancelledError",
    "Change",
    "Checkpoint",
    "Client",
    "ConflictError",
    "CorruptError",
    "Declaration",
    "DeniedError",
    "Dense",
    "Error",
    "ExhaustedError",
    "ExpelledError",
    "Feed",
    "Future",
    "HandlerFailedError",
    "Ids",
    "Info",
    "InjectedError",
    "Inspection",
    "InvalidError",
    "IoError",
    "Local",
    "MAX_COLLECTIVE",
    "MAX_DIMS",
    "MAX_PEER_NAME",
    "MAX_STATE",
    "MAX_TOP",
    "MisuseError",
    "NotFiniteError",
    "NotFoundError",
    "Options",
    "Parcel",
    "PeerGoneError",
    "PeerInfo",
    "PeerStats",
    "PendingError",
    "Progress",
    "ProtocolError",
    "Read",
    "Request",
    "RestartedError",
    "ShardStats",
    "Spec",
    "Spread",
    "Stats",
    "StoppedError",
    "Table",
    "TimeoutError",
    "TrainerLostError",
    "UnauthenticatedError",
    "UnavailableError",
    "UnpinnedError",
    "Variable",
    "Version",
    "connect",
    "erase_from",
    "export_from",
    "hash_ids",
    "local",
]
