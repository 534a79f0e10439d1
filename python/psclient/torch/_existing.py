"""What a trainer does about the variables that a job has already, before it declares its own."""

import warnings
from collections.abc import Mapping
from typing import Literal, get_args

from psclient import Client, ConflictError, Info, InvalidError, Table
from psclient.torch._declaring import TO_START_ANEW, open_variable
from psclient.torch._entries import Entry
from psclient.torch._replica import listed, meet
from psclient.torch._rows import Rows

Existing = Literal["resume", "alter", "overwrite", "error"]


def compare_with_job(
    client: Client, names: set[str], in_use: set[str], stored: Mapping[str, Info], existing: Existing
) -> None:
    """`names` are the model's variables, and `in_use` those of this client's other models."""
    if existing not in get_args(Existing):
        raise InvalidError(f'existing is "resume", "alter", "overwrite" or "error", not {existing!r}')
    if not client.steps:
        return
    job = f"job '{client._place.job}', which has taken {client.steps} steps,"
    if existing == "error" and (known := sorted(names & stored.keys())):
        raise ConflictError(
            f'{job} has {listed(known)} already; use another job, or pass existing="resume" or "overwrite"'
        )
    unused = [
        name for name, info in stored.items() if info.optimizer and not (name in names or name in in_use)
    ]
    new = sorted(names - stored.keys()) if stored and existing != "overwrite" else []
    findings = [f"has trained {listed(unused)}, which this model does not use"] if unused else []
    findings += [f"has no {listed(new)}, which start anew"] if new else []
    if findings:
        warnings.warn(f"{job} {', and '.join(findings)}", stacklevel=5)


def _table_of(rows: Rows) -> Table | None:
    return rows.source if rows.table or rows.is_copy_of_table else None


def _reads_from(rows: Rows, client: Client, name: str) -> bool:
    """Whether the rows are those of that variable of the client's job already."""
    table = _table_of(rows)
    return bool(table and table.name == name and table.client._place.has_job_of(client._place))


def _bring_rows_along(entry: Entry) -> None:
    """A model that comes from another job or prefix brings its rows, as it brings its dense parameters."""
    rows = entry.rows
    if not rows or not (table := _table_of(rows)) or ((local := rows.edits()) and local.is_whole):
        return
    if not table.client.closed:
        rows.load(rows.content())
    else:
        rows.local = None
        warnings.warn(
            f"'{entry.name}' goes on without the rows that it had in job '{table.client._place.job}', whose "
            "client is closed; to keep them, take the model's state_dict() before that, and load it",
            stacklevel=6,
        )


def prepare_tables(client: Client, entries: list[Entry]) -> list[Rows]:
    """Returns those that are new to their variables."""
    newcomers = []
    for entry in entries:
        if entry.rows and not _reads_from(entry.rows, client, entry.names[0]):
            _bring_rows_along(entry)
            newcomers.append(entry.rows)
        elif entry.rows and (local := entry.rows.edits()):
            local.was_loaded = True  # these are no initial values, since it has its table
    return newcomers


def check_overwritable(client: Client, entries: list[Entry], stored: Mapping[str, Info]) -> None:
    """Overwriting changes no variable's shape, and no table's initial values."""
    for name, entry in {name: e for e in entries for name in e.variable_names if name in stored}.items():
        open_variable(client, entry, name)
        if (rows := entry.rows) and len(rows.local.all().ids if rows.local else ()) != rows.count:
            own = rows.seeding_as(name)
            if own.arguments() != own._replace(init=stored[name].init, seed=stored[name].seed).arguments():
                raise ConflictError(
                    f"'{name}' has the init {stored[name].init} and the seed {stored[name].seed}, but "
                    f"{own.init} and {own.seed} here; {TO_START_ANEW}"
                )


def drop_optimizer_state(client: Client, entries: list[Entry], stored: Mapping[str, Info]) -> None:
    """All trainers do so, between two barriers. Declaring then gives the variables their optimizers anew."""
    meet(client)
    for entry in entries:
        for name in entry.variable_names:
            if name in stored and stored[name].optimizer:
                open_variable(client, entry, name).alter(optimizer="")
    meet(client)
