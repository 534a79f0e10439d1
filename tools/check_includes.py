#!/usr/bin/env python3
"""check_includes.py [ROOT]: prints each include that runs the wrong way, and exits with 1 if there is any."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

COMMON, CLIENT, SERVER = "src/common", "src/client", "src/server"
BASE, STORE, ENGINE, CHECKPOINT, FRONTEND, METRICS, DAEMON = (
    f"{SERVER}/{name}" for name in ("base", "store", "engine", "checkpoint", "frontend", "metrics", "daemon")
)
SUPPORT = "tools/support"

# What each layer may include beside itself. A file's layer is the nearest of these directories above it.
LAYERS: dict[str, set[str]] = {
    COMMON: set(),
    CLIENT: {COMMON},
    "src/mpi": {COMMON},
    BASE: {COMMON},
    STORE: {COMMON, BASE},
    ENGINE: {COMMON, BASE, STORE, CHECKPOINT},
    CHECKPOINT: {COMMON, BASE, STORE, ENGINE},
    FRONTEND: {COMMON, BASE, CHECKPOINT, STORE, ENGINE},
    METRICS: {COMMON, BASE, CHECKPOINT, STORE, ENGINE, FRONTEND},
    DAEMON: {COMMON, BASE, CHECKPOINT, STORE, ENGINE, FRONTEND, METRICS},
    SUPPORT: {COMMON},
    "tools/psctl": {COMMON, SUPPORT, CLIENT, BASE, CHECKPOINT},
    "tools/psbench": {COMMON, SUPPORT, BASE, STORE},  # it measures the kernels, and else has only psclient.h
}

# These layers see no gRPC, protobuf or socket header, not even through another header.
OFFLINE = {CHECKPOINT, STORE, ENGINE}
NETWORK = re.compile(
    r"grpc/.*|protobuf-c/.*|.*\.pb-c\.h|sys/(socket|un)\.h|(net|netinet|arpa)/.*|netdb\.h|mpi\.h"
)

INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)', re.MULTILINE)


def layer_of(root: Path, file: Path) -> str | None:
    return next((str(above) for above in file.relative_to(root).parents if str(above) in LAYERS), None)


def includes_of(root: Path, file: Path) -> Iterator[tuple[str, Path | None]]:
    """Each header as it is written, and its file if it is one of ours."""
    for name in INCLUDE.findall(file.read_text()):
        places = (file.parent / name, root / "src" / name, root / "tools" / name)
        yield name, next((place.resolve() for place in places if place.is_file()), None)


def way_to_network(root: Path, file: Path, seen: set[Path]) -> list[str]:
    """The headers through which the file reaches one of the network's; none if it does not."""
    for name, header in includes_of(root, file):
        if NETWORK.fullmatch(name):
            return [name]
        if header and header not in seen:
            seen.add(header)
            if rest := way_to_network(root, header, seen):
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
    if layer in OFFLINE and (way := way_to_network(root, file, set())):
        yield f"{layer} must not reach the network: {' -> '.join(way)}"


def main() -> int:
    root = (Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent).resolve()
    files = sorted(file for top in ("src", "tools") for file in (root / top).rglob("*.[ch]"))
    lines = [f"{file.relative_to(root)}: {words}" for file in files for words in violations_in(root, file)]
    for line in lines:
        print(line)
    return 1 if lines else 0


if __name__ == "__main__":
    sys.exit(main())
