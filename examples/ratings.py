"""Reads ratings from a CSV file; docs/tables.md has the forms that it takes."""

import csv
import itertools
import re
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

NAMES = ["userId", "movieId", "rating"]
DELIMITERS = ",;\t"
BLANK = DELIMITERS + ' "\r\n'
WHOLE = re.compile(r"\s*[-+]?[0-9]+\s*")
DECIMAL = re.compile(r"\s*\+?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?\s*")

Line = tuple[int, str]  # its number and its text


class LineError(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


class Layout(NamedTuple):
    delimiter: str
    n_fields: int
    places: list[int]  # of the wanted columns
    first_line: int  # of the ratings


def find_layout(lines: Iterator[Line], wanted: list[str]) -> tuple[Layout, list[str]]:
    """Reads through the header. In a file without one, it reads the first rating's line and returns that too.

    Only a file that begins with a rating may go without a header. Any line before it could be a header with
    other names, and in another order.
    """
    listed, in_order = f"{', '.join(wanted[:-1])} and {wanted[-1]}", list(range(len(wanted)))
    near_misses: list[tuple[int, list[str]]] = []  # lines, and the names that each lacks
    for (line, text), delimiter in ((each, d) for each in lines if each[1].strip(BLANK) for d in DELIMITERS):
        fields = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
        names = [re.sub(r"[\s_]", "", field).lower() for field in fields]
        missing = [name for name in wanted if name.lower() not in names]
        if not missing:
            for name in wanted:
                if names.count(name.lower()) > 1:
                    raise LineError(line, f"more than one column is named {name}")
            return Layout(
                delimiter, len(fields), [names.index(name.lower()) for name in wanted], line + 1
            ), []
        near_misses.append((line, missing))
        if len(fields) >= 3 and all(map(WHOLE.fullmatch, fields[:2])):
            if near_misses[0][0] < line:
                break
            if not len(wanted) <= len(fields) <= 4:
                needs = f"the file needs a header that names {listed}"
                raise LineError(line, f"with {len(fields)} fields, {needs}")
            return Layout(delimiter, len(fields), in_order, line), [text]
    if not near_misses:
        return Layout(",", len(wanted), in_order, 1), []
    line, missing = min(near_misses, key=lambda miss: len(miss[1]))
    needs = f"a header needs {listed}, between commas, semicolons or tabs"
    raise LineError(line, f"no column is named {missing[0]}; {needs}")


def read_id(name: str, text: str) -> int:
    if not WHOLE.fullmatch(text) or not -(2**63) <= int(text) < 2**63:
        raise ValueError(f"{name} is '{text:.40}', not a whole number of 64 bits")
    return int(text)


def read_stars(text: str) -> float:
    """A comma is a decimal comma, since no rating reaches a thousand."""
    if not DECIMAL.fullmatch(text) or (stars := float(text.replace(",", "."))) > 5:
        raise ValueError(f"rating is '{text:.40}', not a number from 0 to 5")
    return stars


def read_time(text: str) -> int:
    if not WHOLE.fullmatch(text) or not 0 <= int(text) < 2**33:
        raise ValueError(f"timestamp is '{text:.40}', not a whole number of seconds since 1970")
    return int(text)


def checked_lines(file: Iterable[str]) -> Iterator[Line]:
    for line, text in enumerate(file, 1):
        if "\0" in text:
            raise LineError(line, "there is a zero byte; save the file as CSV in UTF-8")
        yield line, text


def read(file: Iterable[str], with_times: bool) -> Iterator[tuple[Any, ...]]:
    lines = checked_lines(file)
    layout, first = find_layout(lines, NAMES + ["timestamp"] * with_times)
    texts = itertools.chain(first, (text for _, text in lines))
    rows = csv.reader(texts, delimiter=layout.delimiter, skipinitialspace=True, strict=True)
    line = layout.first_line  # on which the row began
    try:
        for row in rows:
            if any(field.strip(BLANK) for field in row):
                if len(row) != layout.n_fields:
                    raise ValueError(f"expected {layout.n_fields} fields, but found {len(row)}")
                user, film, stars, *time = (row[place] for place in layout.places)
                yield (
                    read_id("userId", user),
                    read_id("movieId", film),
                    read_stars(stars),
                    *map(read_time, time),
                )
            line = layout.first_line + rows.line_num
    except csv.Error as error:
        raise LineError(line, f"a quote is out of place, or is never closed ({error})") from None
    except LineError:
        raise
    except ValueError as error:
        raise LineError(line, str(error)) from None


def load(path: Path, with_times: bool = False) -> list["array[Any]"]:
    """Returns the users, the films, the stars, and on request the times. A ValueError has the path, the line
    and the cause."""
    columns: list[array[Any]] = [array(code) for code in "qqf" + "q" * with_times]
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        try:
            for rating in read(file, with_times):
                for column, value in zip(columns, rating, strict=True):
                    column.append(value)
        except (LineError, csv.Error) as error:
            raise ValueError(f"{path}, {error}") from None
    if len(columns[0]) < 10:
        raise ValueError(f"{path}: too few ratings to hold out every tenth: {len(columns[0])}")
    return columns
