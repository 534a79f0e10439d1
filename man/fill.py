#!/usr/bin/env python3
"""fill.py TEMPLATE VERSION PROGRAM...: prints a man page, with its lists made from the programs' --help.

@version@                 the version
@flags PROGRAM@           its flags
@keys PROGRAM [COMMAND]@  its flags, or those of its command alone, as keys of a config file
@commands PROGRAM@        its commands, each with its own flags
@suites PROGRAM@          its suites
"""

import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

NO_KEYS = {"config", "check-config", "version"}
template, version, *paths = sys.argv[1:]
programs = {Path(path).name: Path(path).absolute() for path in paths}


def help_of(program: str, *command: str) -> str:
    return subprocess.check_output(
        [programs[program], *command, "--help"], env=os.environ | {"LC_ALL": "C"}, text=True
    )


def escape(text: str) -> str:
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq")


def item(term: str, meaning: str) -> str:
    return f".TP\n\\fB{escape(term)}\\fR\n{escape(meaning)}.\n"


def own_flags(program: str, *command: str) -> list[tuple[str, str]]:
    listing = help_of(program, *command).partition("Application Options:")[2]
    inherited = own_flags(program) if command else []
    return [flag for flag in re.findall(r"^  ((?:-., )?--\S+) +(.*)", listing, re.M) if flag not in inherited]


def flags(program: str, *command: str) -> str:
    return "".join(item(flag, meaning) for flag, meaning in own_flags(program, *command))


def keys(program: str, *command: str) -> str:
    text = ""
    for flag, meaning in own_flags(program, *command):
        key, _, value = flag.removeprefix("--").partition("=")
        if key not in NO_KEYS:
            text += item(f"{key}={value or 'true|false'}", meaning)
    return text


def listed(program: str, heading: str) -> list[tuple[str, str]]:
    (listing,) = re.findall(rf"^{heading}.*:\n((?:  .*\n)+)", help_of(program), re.M)
    return re.findall(r"^  (\S+) *(.*)", listing, re.M)


def commands(program: str) -> str:
    text = ""
    for command, meaning in listed(program, "Commands"):
        text += item(help_of(program, command).splitlines()[1].partition("] ")[2].strip(), meaning)
        if own := flags(program, command):
            text += f".RS\n{own}.RE\n"
    return text


def suites(program: str) -> str:
    return "".join(
        item(suite, f"Has the workloads {workloads.replace(',', ', ')}" if workloads else "Runs as a whole")
        for suite, workloads in listed(program, "Suites")
    )


def fill(match: re.Match[str]) -> str:
    lists: list[Callable[..., str]] = [flags, keys, commands, suites]
    kind, *arguments = match[1].split()
    return {make.__name__: make for make in lists}[kind](*arguments)


print(
    re.sub(r"^@(.*)@\n", fill, Path(template).read_text().replace("@version@", version), flags=re.M), end=""
)
