"""psd takes its memory and its threads from what the host allows it."""

from pathlib import Path

import pytest
from support.guarded import Bearer, isolated
from support.preloading import preload
from support.processes import BUILD
from support.waiting import until

MIB = 1 << 20
VERSION_1 = "3:memory:/a/b\n2:cpu,cpuacct:/a/b\n1:cpuset:/\n"
VERSION_2 = "0::/a/b\n"


@pytest.fixture
def confined(processes, tmp_path):
    """Starts a psd that finds `membership` in /proc/self/cgroup, and `files` below /sys/fs/cgroup. A file
    whose text is None cannot be read."""

    def start(membership, files, *flags, **variables):
        (tmp_path / "cgroup").mkdir(exist_ok=True)
        for name, text in files.items():
            path = tmp_path / "cgroup" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(path.name) if text is None else path.write_text(f"{text}\n")
        (tmp_path / "membership").write_text(membership)
        script = 'mount --no-mtab --bind membership /proc/$$/cgroup && exec "$@"'
        prefix = *isolated(tmp_path / "cgroup", "/sys/fs/cgroup"), "sh", "-c", script, "sh"
        return processes.start(*prefix, BUILD / "psd", "--listen=127.0.0.1:0", *flags, **variables)

    return start


def budget_of(process):
    with Bearer(process.stderr.readline().split()[-1], None, None) as client:
        return client.call("Status").memory_budget


def with_cores(n_allowed):
    """The variables with which psd finds so many cores in its affinity."""
    return preload("service/many_cores") | dict(ALLOWED_CORES=n_allowed)


def serving_threads(process):
    def names():
        return [path.read_text().strip() for path in Path(f"/proc/{process.pid}/task").glob("*/comm")]

    assert any(line.startswith("listening on ") for line in process.stderr)
    until(lambda: names().count("psd-serve") == names().count("psd-poll") > 0 and names().count("psd") <= 2)
    return names().count("psd-serve")


@pytest.mark.parametrize(
    "membership, files",
    [
        (
            VERSION_1,
            {"memory/a/memory.limit_in_bytes": 100 * MIB, "memory/a/b/memory.limit_in_bytes": 1 << 62},
        ),
        (VERSION_2, {"a/memory.max": 100 * MIB, "a/b/memory.max": "max"}),
        (VERSION_2, {"memory.max": 100 * MIB}),
    ],
)
def test_the_default_budget_follows_the_lowest_limit_of_the_cgroups(confined, membership, files):
    assert budget_of(confined(membership, files)) == 80 * MIB


def test_a_memory_limit_that_cannot_be_read_is_not_taken_for_none(confined):
    line = confined(VERSION_2, {"a/memory.max": None}).stderr.readline()
    assert "/sys/fs/cgroup/a/memory.max" in line and "give --memory as a size" in line
    assert budget_of(confined(VERSION_2, {}, "--memory=5M")) == 5 * MIB


@pytest.mark.parametrize(
    "n_allowed, membership, files, n_threads",
    [
        (5, VERSION_2, {"a/b/cpu.max": "max 100000"}, 5),
        (1, VERSION_2, {}, 2),
        (8, VERSION_2, {"a/cpu.max": "125000 50000", "a/b/cpu.max": "600000 100000"}, 3),
        (3, VERSION_2, {"a/cpu.max": "600000 100000"}, 3),
        (8, VERSION_1, {"cpu/a/cpu.cfs_quota_us": 400000, "cpu/a/cpu.cfs_period_us": 100000}, 4),
        (6, VERSION_1, {"cpu/a/cpu.cfs_quota_us": -1, "cpu/a/cpu.cfs_period_us": 100000}, 6),
    ],
)
def test_the_threads_follow_the_affinity_and_the_quota(confined, n_allowed, membership, files, n_threads):
    assert serving_threads(confined(membership, files, **with_cores(n_allowed))) == n_threads


def test_a_quota_that_cannot_be_read_is_named(confined):
    process = confined(VERSION_2, {"a/cpu.max": None}, **with_cores(3))
    assert "/sys/fs/cgroup/a/cpu.max" in process.stderr.readline()
    assert serving_threads(process) == 3
