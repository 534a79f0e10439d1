"""What psctl does to a job as a whole. Each follows the client's earlier calls, and returns when it is
done."""

import os
from collections.abc import Callable, Iterable, Mapping, Set

from psclient import _native, _warnings
from psclient._arrays import Array
from psclient._ids import Ids, integers
from psclient._structs import Checkpoint, Path

Directories = Path | Iterable[Path]
CheckpointName = str | int | Checkpoint


def _name_of(checkpoint: CheckpointName | None) -> str | None:
    if checkpoint is None:
        return None
    return str(checkpoint.id if isinstance(checkpoint, Checkpoint) else checkpoint)


def _paths_of(directories: Directories) -> tuple[bytes, ...]:
    listed = [directories] if isinstance(directories, str | os.PathLike) else directories
    return tuple(os.fsencode(directory) for directory in listed)


def _listed(ids: "Ids | Set[int]") -> "Array":
    return integers(list(ids) if isinstance(ids, Set) else ids)


def erase_from(
    directories: Directories, table: str, ids: "Ids | Set[int]", *, job: str | None = None
) -> None:
    """Erases rows from every checkpoint in a backup, or in the data directories of shards that are
    stopped."""
    with _warnings.passed_on():
        _native.erase_from((None, _paths_of(directories), job), table, _listed(ids))


def export_from(
    directories: Directories, path: Path, *, checkpoint: CheckpointName | None = None, job: str | None = None
) -> None:
    """Writes a checkpoint, by default the newest, as a safetensors file. It needs no server."""
    with _warnings.passed_on():
        _native.export_from(os.fsencode(path), (_name_of(checkpoint), _paths_of(directories), job))


class Managing:
    """A part of Client."""

    _connection: _native.Connection
    recover: Callable[..., None]

    def erase(self, table: str, ids: "Ids | Set[int]") -> None:
        """Removes rows for good: from the table, which may have been dropped, and from every checkpoint."""
        with _warnings.passed_on():
            self._connection.erase(table, _listed(ids))

    def checkpoints(self) -> list[Checkpoint]:
        """Those that all shards hold, the oldest first."""
        return [Checkpoint(**fields) for fields in self._connection.checkpoints()]

    def backup(self, directory: Path, checkpoint: CheckpointName | None = None) -> None:
        """Copies a checkpoint, by default the newest, from the shards into a new directory."""
        with _warnings.passed_on():
            self._connection.backup(os.fsencode(directory), _name_of(checkpoint))

    def restore(
        self,
        checkpoint: CheckpointName | None = None,
        *,
        directories: Directories | None = None,
        job: str | None = None,
    ) -> None:
        """Replaces the job with a checkpoint, by default the newest, from the shards or from `directories`.

        Another `job`'s is a warm start, at step 0. This client then recovers, and the others have to.
        """
        paths = None if directories is None else _paths_of(directories)
        with _warnings.passed_on():
            self._connection.restore((_name_of(checkpoint), paths, job))
        self.recover()

    def drop(self, variable: str) -> None:
        """Removes a variable. Checkpoints keep it."""
        self._connection.drop(variable)

    def drop_checkpoint(self, checkpoint: CheckpointName) -> None:
        self._connection.drop_checkpoint(_name_of(checkpoint) or "")

    def drop_job(self) -> None:
        """Removes the job with all its checkpoints. This client then recovers, into a job that starts
        anew."""
        self._connection.drop_job()
        self.recover()

    def export_model(self, path: Path, *, checkpoint: CheckpointName | None = None) -> None:
        """Writes the model's values as a safetensors file: those of a checkpoint's one step, or the live
        ones."""
        with _warnings.passed_on():
            self._connection.export_model(os.fsencode(path), _name_of(checkpoint))

    def import_model(
        self,
        path: Path,
        *,
        optimizer: str | None = None,
        ties: Mapping[str, str] | None = None,
        as_is: bool = False,
    ) -> None:
        """Sets variables from a safetensors file or an index of several, and creates those that are missing.

        `optimizer` is for the new floats. `ties` maps a variable that the file lacks to one of its tensors.
        """
        pairs = tuple(f"{name}={tensor}".encode() for name, tensor in (ties or {}).items())
        with _warnings.passed_on():
            self._connection.import_model(os.fsencode(path), optimizer, pairs, as_is)
