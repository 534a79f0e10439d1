"""psd and psctl, which lie inside the package."""

from pathlib import Path


def path_of(program: str) -> Path:
    return Path(__file__).parent / "bin" / program
