#!/usr/bin/env python3
"""check_includes.py [ROOT]: prints each include that runs the wrong way or closes a circle.

It exits with 1 if there is any.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path


def stack(parent: str, folders: str, below: set[str]) -> dict[str, set[str]]:
    """Layers for the folders of `parent`, the lowest first. Each may include those before it, and `below`."""
    paths = [f"{parent}/{folder}" for folder in folders.split()]
    return {path: below | set(paths[:index]) for index, path in enumerate(paths)}


COMMON_LAYERS = stack("src/common", "base wire", below=set())
COMMON = set(COMMON_LAYERS)
CLIENT_LAYERS = stack("src/client", "core transport runtime mail api", below=COMMON)
CLIENT = set(CLIENT_LAYERS)
BASE, STORE, FORMAT = (f"src/server/{name}" for name in ("base", "store", "checkpoint/format"))
LOWER_LAYERS = stack("src/server", "base store changes mirror", below=COMMON)
ENGINE_LAYERS = stack("src/server/engine", "mail steps jobs sessions", below={*COMMON, *LOWER_LAYERS})
BELOW_CHECKPOINTS = {FORMAT, *LOWER_LAYERS, *ENGINE_LAYERS}
UPPER_LAYERS = stack(
    "src/server", "checkpoint frontend cluster metrics daemon", below=COMMON | BELOW_CHECKPOINTS
)
UPPER_LAYERS["src/server/cluster"] |= CLIENT  # a follower is its shards' client
BELOW_FRONTEND = {*BELOW_CHECKPOINTS, "src/server/checkpoint"}
SUPPORT, MANAGE = "tools/support", "src/manage"

# What each layer may include beside itself. A file's layer is the nearest of these directories above it.
LAYERS: dict[str, set[str]] = {
    **COMMON_LAYERS,
    **CLIENT_LAYERS,
    "src/client": set(),  # psclient.h
    "src/mpi": COMMON,
    **LOWER_LAYERS,
    **ENGINE_LAYERS,
    **UPPER_LAYERS,
    FORMAT: {*COMMON, BASE},
    SUPPORT: COMMON,
    MANAGE: {*COMMON, *CLIENT, BASE, FORMAT},
    "tools/psctl": {*COMMON, SUPPORT, *CLIENT, BASE, FORMAT, MANAGE},
    "tools/psbench": {*COMMON, SUPPORT, BASE, STORE},  # it measures the kernels, and else has only psclient.h
}

SOCKETS = r"grpc/.*|sys/(socket|un)\.h|(net|netinet|arpa)/.*|netdb\.h|mpi\.h"
NETWORK = "the network", re.compile(SOCKETS + r"|protobuf-c/.*|.*\.pb-c\.h")
THREADS_OR_IO = (
    "threads or I/O",
    re.compile(SOCKETS + r"|(unistd|fcntl|poll|stdio|signal|semaphore)\.h|common/base/(textfile|pem)\.h"),
)

# The headers that a layer must not see, not even through another header.
OUT_OF_REACH = {
    **dict.fromkeys(BELOW_FRONTEND, NETWORK),
    "src/client/core": THREADS_OR_IO,
}

# Every file has pthread.h and glib.h from base.h, so these are found by name and not by their header.
MUST_NOT_CALL = {
    **dict.fromkeys(
        ENGINE_LAYERS, re.compile(r"\b(g_get_(?:monotonic|real)_time|g_usleep|pthread_create|thread_start)\(")
    ),
    "src/client/core": re.compile(
        r"\b(pthread_\w+|LOCK|g_get_(?:monotonic|real)_time|g_getenv|g_file_\w+|g_random_\w+|random_identity)\("
    ),
}

INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)', re.MULTILINE)


def layer_of(root: Path, file: Path) -> str | None:
    return next((str(above) for above in file.relative_to(root).parents if str(above) in LAYERS), None)


def includes_of(root: Path, file: Path) -> Iterator[tuple[str, Path | None]]:
    """Each header as it is written, and its file if it is one of ours."""
    for name in INCLUDE.findall(file.read_text()):
        places = (file.parent / name, root / "src" / name, root / "tools" / name)
        yield name, next((place.resolve() for place in places if place.is_file()), None)


def way_to(wanted: re.Pattern[str], root: Path, file: Path, seen: set[Path]) -> list[str]:
    """The headers through which the file reaches one that is wanted; none if it does not."""
    for name, header in includes_of(root, file):
        if wanted.fullmatch(name):
            return [name]
        if header and header not in seen:
            seen.add(header)
            if rest := way_to(wanted, root, header, seen):
                return [name, *rest]
    return []


def violations_in(root: Path, file: Path) -> Iterator[str]:
    layer = layer_of(root, file)
    if not layer:
        yield f"it is in no layer; add its directory to {Path(__file__).name}"
        return
    for name, header in includes_of(root, file):
        if header and layer_of(root, header) not in LAYERS[layer] | {layer}:
            yield f"{layer} must not include {name}"
    if layer in OUT_OF_REACH:
        what, headers = OUT_OF_REACH[layer]
        if way := way_to(headers, root, file, set()):
            yield f"{layer} must not reach {what}: {' -> '.join(way)}"
    if layer in MUST_NOT_CALL:
        for function in sorted(set(MUST_NOT_CALL[layer].findall(file.read_text()))):
            yield f"{layer} must not call {function}()"


def module_of(root: Path, file: Path) -> str:
    """x.c, x.h and x_private.h are one module."""
    return str(file.relative_to(root).with_suffix("")).removesuffix("_private")


def circles_among(root: Path, files: list[Path]) -> Iterator[str]:
    """A line for each circle, naming one file in it. Without the includes so named, no circle is left."""
    includers: dict[str, dict[str, Path]] = {}  # by module and by the module that it includes
    for file in files:
        module = module_of(root, file)
        for _, header in includes_of(root, file):
            if header and module_of(root, header) != module:
                includers.setdefault(module, {})[module_of(root, header)] = file
    while True:
        try:
            TopologicalSorter(includers).prepare()
            return
        except CycleError as error:
            circle = error.args[1][::-1]
        file = includers[circle[0]].pop(circle[1])
        yield f"{file.relative_to(root)}: it is in a circle of includes: {' -> '.join(circle)}"


def main() -> int:
    root = (Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent).resolve()
    files = sorted(file for top in ("src", "tools") for file in (root / top).rglob("*.[ch]"))
    lines = [f"{file.relative_to(root)}: {words}" for file in files for words in violations_in(root, file)]
    lines += circles_among(root, files)
    for line in lines:
        print(line)
    return 1 if lines else 0


if __name__ == "__main__":
    sys.exit(main())
