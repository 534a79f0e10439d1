"""Includes run one way, as tools/check_includes.py has it."""

import subprocess
import sys

import pytest
from support.processes import ROOT


def check(root):
    done = subprocess.run(
        [sys.executable, ROOT / "tools/check_includes.py", root], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (1 if done.stdout else 0, "")
    return done.stdout.splitlines()


def test_no_include_runs_the_wrong_way():
    assert check(ROOT) == []


@pytest.mark.parametrize(
    ("file", "header", "complaint"),
    [
        ("src/common/new.h", '"client/core/call.h"', "src/common must not include client/core/call.h"),
        ("src/server/daemon/new.c", "<client/core/call.h>", "src/server/daemon must not include client/core/call.h"),
        (
            "src/client/mail/new.c",
            '"server/daemon/settings.h"',
            "src/client must not include server/daemon/settings.h",
        ),
        ("src/server/frontend/new.c", '"../daemon/settings.h"', "must not include ../daemon/settings.h"),
        ("src/server/store/new.c", '"server/engine/jobs/job.h"', "must not include server/engine/jobs/job.h"),
        ("src/server/store/new.c", "<sys/socket.h>", "must not reach the network: sys/socket.h"),
        ("src/server/engine/new.c", "<grpc/grpc.h>", "must not reach the network: grpc/grpc.h"),
        ("src/server/engine/new.c", '"common/wire/message.h"', "network: common/wire/message.h -> ps.pb-c.h"),
        ("src/other/new.c", "<stdio.h>", "it is in no layer"),
    ],
)
def test_an_include_that_runs_the_wrong_way_is_named(tmp_path, file, header, complaint):
    tree = {
        "src/common/wire/message.h": '"ps.pb-c.h"',
        "src/client/core/call.h": '"common/wire/message.h"',
        "src/server/engine/jobs/job.h": "<glib.h>",
        "src/server/daemon/settings.h": '"server/engine/jobs/job.h"',
    }
    for path, included in (tree | {file: header}).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"#include {included}\n")
    [line] = check(tmp_path)
    assert line.startswith(f"{file}: ") and complaint in line
