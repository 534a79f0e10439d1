"""psd and psctl, which lie inside the package, and the commands that put them on the environment's PATH."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def path_of(program: str) -> Path:
    return Path(__file__).parent / "bin" / program


def _become(program: str) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(path_of(program), [program, *sys.argv[1:]])


def psd() -> NoReturn:
    _become("psd")


def psctl() -> NoReturn:
    _become("psctl")
