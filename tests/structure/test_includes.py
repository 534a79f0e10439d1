"""Includes run one way and in no circle, as tools/check_includes.py has it."""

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


def write_tree(root, tree):
    """`tree` has what each file includes, separated by spaces."""
    for path, headers in tree.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text("".join(f"#include {header}\n" for header in headers.split()))


def test_no_include_runs_the_wrong_way():
    assert check(ROOT) == []


@pytest.mark.parametrize(
    ("file", "header", "complaint"),
    [
        (
            "src/common/wire/new.h",
            '"client/core/call.h"',
            "src/common/wire must not include client/core/call.h",
        ),
        (
            "src/common/base/new.c",
            '"common/wire/message.h"',
            "src/common/base must not include common/wire/message.h",
        ),
        ("src/client/core/new.c", '"client/transport/grpc.h"', "must not include client/transport/grpc.h"),
        (
            "src/client/transport/new.c",
            '"client/runtime/driver.h"',
            "must not include client/runtime/driver.h",
        ),
        ("src/client/runtime/new.c", '"client/mail/task.h"', "must not include client/mail/task.h"),
        ("src/client/mail/new.c", '"client/api/client.h"', "must not include client/api/client.h"),
        ("src/client/other/new.c", '"client/core/call.h"', "src/client must not include client/core/call.h"),
        ("src/client/core/new.c", "<unistd.h>", "must not reach threads or I/O: unistd.h"),
        (
            "src/client/core/new.c",
            '"common/base/thread.h"',
            "threads or I/O: common/base/thread.h -> signal.h",
        ),
        ("src/common/new.c", "<stdio.h>", "it is in no layer"),
        (
            "src/server/daemon/new.c",
            "<client/core/call.h>",
            "src/server/daemon must not include client/core/call.h",
        ),
        (
            "src/client/mail/new.c",
            '"server/daemon/settings.h"',
            "src/client/mail must not include server/daemon/settings.h",
        ),
        ("src/server/frontend/new.c", '"../daemon/settings.h"', "must not include ../daemon/settings.h"),
        ("src/server/store/new.c", '"server/engine/jobs/job.h"', "must not include server/engine/jobs/job.h"),
        ("src/server/engine/steps/new.c", '"../jobs/job.h"', "must not include ../jobs/job.h"),
        ("src/server/checkpoint/format/new.c", '"server/engine/jobs/job.h"', "format must not include"),
        ("src/server/store/new.c", "<sys/socket.h>", "must not reach the network: sys/socket.h"),
        ("src/server/engine/jobs/new.c", "<grpc/grpc.h>", "must not reach the network: grpc/grpc.h"),
        (
            "src/server/engine/jobs/new.c",
            '"common/wire/message.h"',
            "network: common/wire/message.h -> ps.pb-c.h",
        ),
        ("src/other/new.c", "<stdio.h>", "it is in no layer"),
    ],
)
def test_an_include_that_runs_the_wrong_way_is_named(tmp_path, file, header, complaint):
    tree = {
        "src/common/wire/message.h": '"ps.pb-c.h"',
        "src/client/core/call.h": '"common/wire/message.h"',
        "src/common/base/thread.h": "<signal.h>",
        "src/client/transport/grpc.h": '"client/core/call.h"',
        "src/client/runtime/driver.h": '"client/transport/grpc.h"',
        "src/client/mail/task.h": '"client/runtime/driver.h"',
        "src/client/api/client.h": '"client/mail/task.h"',
        "src/server/engine/jobs/job.h": "<glib.h>",
        "src/server/daemon/settings.h": '"server/engine/jobs/job.h"',
    }
    write_tree(tmp_path, tree | {file: header})
    [line] = check(tmp_path)
    assert line.startswith(f"{file}: ") and complaint in line


@pytest.mark.parametrize("function", ["pthread_create", "LOCK", "g_get_monotonic_time", "random_identity"])
def test_the_core_of_the_client_uses_no_thread_clock_or_chance(tmp_path, function):
    write_tree(tmp_path, {"src/client/core/new.c": "", "src/client/runtime/new.c": ""})
    for folder in "core", "runtime":
        (tmp_path / "src/client" / folder / "new.c").write_text(f"void f(void) {{ {function}(); }}\n")
    assert check(tmp_path) == [f"src/client/core/new.c: src/client/core must not call {function}()"]


@pytest.mark.parametrize(
    "folder", ["src/client/mail", "src/server/frontend", "src/common/base", "src/mpi", "tools/psctl"]
)
def test_a_circle_through_source_files_is_named_in_its_order(tmp_path, folder):
    tree = {"a.c": '"a.h" "b.h"', "a.h": "", "b.h": '"c.h"', "c.c": '"c.h" "a.h"', "c.h": ""}
    write_tree(tmp_path, {f"{folder}/{name}": headers for name, headers in tree.items()})
    [line] = check(tmp_path)
    circle = line.split(": it is in a circle of includes: ")[1].replace(f"{folder}/", "")
    assert circle in ("a -> b -> c -> a", "b -> c -> a -> b", "c -> a -> b -> c")
    assert line.startswith(f"{folder}/{circle[0]}.")


def test_each_of_two_circles_is_named(tmp_path):
    tree = {"a.h": '"b.h"', "b.h": '"a.h"', "c.h": '"d.h"', "d.h": '"c.h"'}
    write_tree(tmp_path, {f"src/mpi/{name}": headers for name, headers in tree.items()})
    assert len(check(tmp_path)) == 2


def test_two_ways_to_one_header_are_no_circle(tmp_path):
    tree = {"a.c": '"a.h" "b.h" "c.h"', "a.h": "", "b.h": '"d.h"', "c.h": '"d.h"', "d.h": ""}
    write_tree(tmp_path, {f"src/mpi/{name}": headers for name, headers in tree.items()})
    assert check(tmp_path) == []
