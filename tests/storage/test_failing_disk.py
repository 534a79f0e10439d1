"""EIO from each system call on the data directory: psd has the whole model, or exits and names the path."""

import collections
import re
import shutil
import signal
import subprocess
from types import SimpleNamespace

import pytest
from generations import (
    advance,
    contents,
    crash,
    entry,
    expected,
    listed,
    refused_start,
    save_generations,
    serve,
    shelf,
    values,
    whole_generation,
)
from support.processes import BUILD, TIMEOUT, Cluster, environment

STRACE = shutil.which("strace")
pytestmark = pytest.mark.skipif(not STRACE, reason="strace is not installed")


class Tracer:
    """The flags for strace, and what it wrote. Without `paths` it sees every call on a file."""

    def __init__(self, directory, paths=(), fault=None):
        self.output = directory.parent / "trace"
        self.flags = ["-f", "-y", "-s0", "-o", self.output, "-e", "trace=%file,%desc", "-e", "signal=none"]
        self.flags += [word for path in paths for word in ("-P", path)]
        self.flags += ["-e", "inject={}:error=EIO:when={}".format(*fault)] if fault else []

    def paths(self, directory):
        return sorted(set(re.findall(rf'["<]({re.escape(str(directory))}[^">]*)', self.output.read_text())))

    def calls(self):
        """Each call's thread and name."""
        return re.findall(r"^(\d+) +(\w+)\(", self.output.read_text(), re.MULTILINE)

    def faults(self):
        """Each call's name and number. strace counts the calls of each thread apart."""
        counts = collections.Counter(self.calls())
        return sorted({(name, number + 1) for (_, name), count in counts.items() for number in range(count)})

    def has_struck(self):
        return "(INJECTED)" in self.output.read_text()


def start(processes, directory, tracer):
    """Returns a shard, or what psd said as it exited."""
    flags = ["--listen", "127.0.0.1:0", "--data-dir", directory]
    process, log = processes.start(STRACE, "-D", *tracer.flags, BUILD / "psd", *flags), ""
    for line in process.stderr:
        log += line
        if line.startswith("listening on "):
            return SimpleNamespace(process=process, address=line.split()[-1])
    assert process.wait(TIMEOUT) == 1, log
    return log


def end(shard):
    shard.process.kill()
    shard.process.communicate(timeout=TIMEOUT)  # its tracer has the pipes too, so that has also ended


def renew(directory, original):
    shutil.rmtree(directory)
    shutil.copytree(original, directory)


@pytest.fixture
def directory(processes, tmp_path):
    """Has a chain of three checkpoints, of which a restore has abandoned the last."""
    cluster = serve(processes, tmp_path / "data")
    save_generations(cluster, 1, 2, 3)
    cluster.psctl("restore", 2)
    crash(cluster)
    shutil.copytree(tmp_path / "data", tmp_path / "original")
    return tmp_path / "data"


def test_a_directory_that_cannot_be_listed_is_not_taken_for_an_empty_one(processes, directory):
    tracer = Tracer(directory, [directory], ("getdents64", 1))
    outcome = start(processes, directory, tracer)
    assert isinstance(outcome, str) and f"{directory}: Input/output error" in outcome
    assert tracer.has_struck()


@pytest.mark.slow
def test_a_start_has_the_whole_model_or_exits_whichever_call_fails(processes, directory):
    end(start(processes, directory, tracer := Tracer(directory)))
    paths, before = tracer.paths(directory), contents(directory)
    end(start(processes, directory, tracer := Tracer(directory, paths)))
    faults, refused = tracer.faults(), set()
    for fault in faults:
        outcome = start(processes, directory, tracer := Tracer(directory, paths, fault))
        if isinstance(outcome, str):
            assert re.search(rf"psd: .*{re.escape(str(directory))}\S*: Input/output error", outcome), fault
            refused.add(fault[0])
        else:
            assert values(Cluster([outcome])) == expected(2), fault
            end(outcome)
        assert tracer.has_struck() and contents(directory) == before, fault
    assert len(faults) > 50 and {"getdents64", "openat", "pread64"} <= refused


def restore_under(processes, directory, tracer):
    """Returns the cluster, and how psctl restore ended."""
    cluster = serve(processes, directory)
    advance(cluster, 3)
    pid = str(cluster.shards[0].process.pid)
    strace = processes.start(STRACE, *tracer.flags, "-p", pid)
    if "attached" not in (line := strace.stderr.readline()):
        pytest.skip(f"strace cannot attach here: {line}")
    command = [BUILD / "psctl", "--servers", cluster.servers, "restore", "1"]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=TIMEOUT)
    strace.kill()  # asked to detach from a psd that is exiting, it may wait for ever
    strace.communicate(timeout=TIMEOUT)
    return cluster, done


def restore_on_one_thread(processes, directory, tracer):
    """psd checks a checkpoint and then loads it, at times on two threads. That would renumber the calls."""
    for _ in range(50):
        renew(directory, directory.parent / "original")
        cluster, done = restore_under(processes, directory, tracer)
        if len({thread for thread, _ in tracer.calls()}) == 1:
            return cluster, done
        crash(cluster)
    pytest.fail("each restore was spread over several threads")


@pytest.mark.parametrize(
    "calls", ["pread64", pytest.param(r"(?!pread64)\w+", marks=pytest.mark.slow, id="others")]
)
def test_a_restore_leaves_a_whole_model_or_psd_exits_whichever_call_fails(processes, directory, calls):
    before = contents(directory)
    crash(restore_under(processes, directory, tracer := Tracer(directory))[0])
    paths = tracer.paths(directory)
    crash(restore_on_one_thread(processes, directory, tracer := Tracer(directory, paths))[0])
    endings = collections.Counter()
    for fault in [fault for fault in tracer.faults() if re.fullmatch(calls, fault[0])]:
        cluster, done = restore_on_one_thread(processes, directory, tracer := Tracer(directory, paths, fault))
        assert tracer.has_struck(), fault
        assert not done.returncode or f"{directory}" in done.stderr, fault
        (shard,) = cluster.shards
        exits = re.search("psd exits|shutting down", done.stderr)
        if exits:
            log = shard.process.stderr.read()
            assert shard.process.wait(TIMEOUT) == 1 and re.search(rf"psd: .*{re.escape(str(directory))}", log)
            shard.start()
        ending = "exited" if exits else "refused" if done.returncode else "restored"
        assert values(cluster) == expected(3 if ending == "refused" else 1), fault
        assert before.items() <= contents(directory).items(), fault
        endings[ending] += 1
        crash(cluster)
    assert endings["refused"] and endings["exited"], endings


def test_retention_removes_nothing_that_an_unreadable_checkpoint_may_build_on(processes, directory):
    cluster = serve(processes, directory, "--keep", 1)
    advance(cluster, 3)
    cluster.psctl("checkpoint")
    manifest = entry(directory, 4) / "manifest.json"
    manifest.rename(directory / "aside")
    manifest.mkdir()  # every read of it fails
    cluster.psctl("checkpoint", "named")
    assert "may build on it" in cluster.psctl("drop", 2, status=1).stderr
    manifest.rmdir()
    (directory / "aside").rename(manifest)
    cluster.psctl("restore", 4)
    assert whole_generation(cluster) == 3


def test_a_link_to_a_volume_that_is_not_mounted_is_not_taken_for_an_empty_job(directory):
    (directory / "default").rename(directory.parent / "elsewhere")
    (directory / "default").symlink_to(directory.parent / "volume")
    assert f"{directory}/default" in refused_start(directory)


def test_a_file_system_without_fsync_for_directories_keeps_checkpoints(processes, tmp_path):
    directory = tmp_path / "data"
    places = [tmp_path, directory, directory / "default", shelf(directory), f"{entry(directory, 1)}.partial"]
    tracer = Tracer(directory, places)
    tracer.flags += ["-e", "inject=fsync:error=EINVAL"]
    shard = start(processes, directory, tracer)
    assert not isinstance(shard, str), shard
    save_generations(Cluster([shard]), 1)
    end(shard)
    assert tracer.has_struck() and whole_generation(serve(processes, directory)) == 1


def uncommit(directory, ending, shard=0, shards=1):
    path = entry(directory, 1, shard, shards)
    path.rename(f"{path}.{ending}")
    return f"{path}.{ending}"


def test_a_save_that_all_shards_finished_and_none_committed_is_used(processes, tmp_path):
    cluster = processes.cluster(2, "--data-dir", tmp_path)
    save_generations(cluster, 1)
    crash(cluster)
    for number, shard in enumerate(cluster.shards):
        path = uncommit(tmp_path, "saved", number, 2)
        shard.start()
        assert f"starts from the uncommitted {path}" in shard.log
    assert listed(cluster) == [1] and whole_generation(cluster) == 1
    cluster.psctl("restore")
    assert whole_generation(cluster) == 1


def test_a_start_that_finds_only_a_partial_save_says_so(processes, tmp_path):
    cluster = serve(processes, tmp_path)
    save_generations(cluster, 1)
    cluster.shards[0].stop(signal.SIGKILL)
    uncommit(tmp_path, "partial")
    cluster.shards[0].start()
    assert f"{shelf(tmp_path)} has only a save that was cut short" in cluster.shards[0].log
