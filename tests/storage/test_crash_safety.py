"""A kill, or a failure, at every file operation of a save in turn."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
from dataclasses import dataclass

import grpc
import pytest
from generations import (
    advance,
    crash,
    direct,
    expected,
    listed,
    restart,
    save_generations,
    serve,
    shelf,
    values,
    whole_generation,
)
from support.preloading import preload
from support.processes import BUILD, TIMEOUT, Cluster, environment, run

slow = pytest.mark.slow


@dataclass
class Scene:
    """Checkpoints of the generations up to `previous` are on the disk, and the next is about to be saved."""

    previous: int
    earlier_flags: tuple = ()
    flags: tuple = ()


SCENES = {
    "first": Scene(0),
    "full": Scene(2, flags=("--keep", 1, "--full-every", 2)),  # replaces a chain of two
    "incremental": Scene(3, ("--full-every", 2), ("--keep", 1)),  # builds on 3, and 1 and 2 go
}


def bad_disk(root, trace=None, fault=0, error=0):
    variables = preload("storage/bad_disk") | {
        "DISK_ROOT": root,
        "DISK_FAULT": fault,
        "DISK_ERRNO": error,
    }
    return variables | ({"DISK_TRACE": trace} if trace else {})


def attempt(cluster, *command):
    arguments = [BUILD / "psctl", "--servers", cluster.servers, *command]
    return subprocess.run(
        arguments, env=environment(PS_RESEND=0), capture_output=True, text=True, timeout=TIMEOUT
    )


def ask(cluster, phase="PHASE_ALL"):
    client = direct(cluster)
    with client.channel:
        try:
            client.call("Checkpoint", phase=phase)
        except grpc.RpcError as error:
            return subprocess.CompletedProcess([], 1, stderr=error.details())
    return subprocess.CompletedProcess([], 0)


def generation_at_start(cluster):
    if "loaded checkpoint" in cluster.shards[0].log:
        return whole_generation(cluster)
    assert "there is no job" in cluster.psctl("get", "w", status=1).stderr
    return 0


def terminate(cluster):
    (shard,) = cluster.shards
    shard.process.terminate()
    log = shard.process.stderr.read()
    return subprocess.CompletedProcess([], shard.process.wait(TIMEOUT), stderr=log)


ACTIONS = {"checkpoint": ask, "SIGTERM": terminate}


class Stage:
    """Plays one scene again and again, each time from the same files."""

    def __init__(self, processes, scene):
        self.processes, self.scene = processes, scene
        self.template, self.data = processes.directory / "template", processes.directory / "data"
        cluster = serve(processes, self.template, *scene.earlier_flags)
        save_generations(cluster, *range(1, scene.previous + 1))
        crash(cluster)

    def set(self, **disk):
        shutil.rmtree(self.data, ignore_errors=True)
        shutil.copytree(self.template, self.data)
        cluster = serve(self.processes, self.data, *self.scene.flags, **bad_disk(self.data, **disk))
        advance(cluster, self.scene.previous + 1)
        return cluster

    def rehearse(self, action):
        """The operations of an undisturbed `action`, by their numbers."""
        trace = self.processes.directory / "trace"
        cluster = self.set(trace=trace)
        n_earlier = len(trace.read_text().splitlines())
        assert action(cluster).returncode == 0
        crash(cluster)
        return dict(list(enumerate(trace.read_text().splitlines(), 1))[n_earlier:])


def commit_point(operations):
    """The number of the rename that makes the new checkpoint count."""
    return next(
        number
        for number, line in operations.items()
        if line.startswith("rename") and not line.endswith((".saved", ".partial"))
    )


def test_a_save_writes_then_syncs_then_renames_then_syncs_the_directory_and_prunes_last(processes):
    operations = Stage(processes, SCENES["full"]).rehearse(ACTIONS["checkpoint"]).values()
    lines = [line.replace("./default/shard-0-of-1", "S").replace("000000000", "") for line in operations]
    removals = [
        [f"rename S/{old} S/{old}.partial", "fsync S"]
        + [f"unlink S/{old}.partial/{name}" for name in ("data.safetensors", "manifest.json")]
        + [f"rmdir S/{old}.partial", "fsync S"]
        for old in (2, 1)
    ]
    assert [line for line, _ in itertools.groupby(lines)] == [
        "mkdir S/3.partial",
        "fsync S",
        *(f"{operation} S/3.partial/data.safetensors" for operation in ("open", "write", "fsync")),
        *(f"{operation} S/3.partial/manifest.json" for operation in ("open", "write", "fsync")),
        "fsync S/3.partial",
        "rename S/3.partial S/3.saved",
        "fsync S",
        "rename S/3.saved S/3",
        "fsync S",
        *removals[0],
        *removals[1],
    ]


@pytest.mark.parametrize(
    "scene, action",
    [
        ("full", "checkpoint"),
        pytest.param("incremental", "SIGTERM", marks=slow),
        pytest.param("incremental", "checkpoint", marks=slow),
        pytest.param("full", "SIGTERM", marks=slow),
        pytest.param("first", "checkpoint", marks=slow),
        pytest.param("first", "SIGTERM", marks=slow),
    ],
)
def test_killed_at_every_file_operation_psd_comes_back_with_the_previous_or_the_new(processes, scene, action):
    stage = Stage(processes, SCENES[scene])
    operations = stage.rehearse(ACTIONS[action])
    # A save at SIGTERM does not count among the last K, so it pushes no committed checkpoint out.
    prunes = scene == "incremental" or (scene, action) == ("full", "checkpoint")
    assert any(line.startswith("rmdir") for line in operations.values()) == prunes
    for number, line in operations.items():
        cluster = stage.set(fault=number)
        assert ACTIONS[action](cluster).returncode != 0, line
        assert cluster.shards[0].process.wait(TIMEOUT) == -signal.SIGKILL, line

        # With no earlier checkpoint, psd says what it has found, and uses a save that is whole.
        is_cut, is_whole = (
            scene == "first" and any(stage.data.rglob(name)) for name in ("*.partial", "*.saved")
        )
        cluster = serve(processes, stage.data, *stage.scene.flags)
        log = cluster.shards[0].log
        assert ("cut short" in log, "uncommitted" in log) == (is_cut, is_whole), line
        assert log.count("warning") == is_cut + is_whole, line
        committed = number > commit_point(operations)
        assert generation_at_start(cluster) == stage.scene.previous + (committed or is_whole), line
        if stage.scene.previous:
            assert ask(cluster).returncode == 0, line
            assert not list(stage.data.rglob("*.partial")), line
            run("psctl", "verify", stage.data)
        crash(cluster)


@slow
@pytest.mark.parametrize("scene", ["incremental", "full", "first"])
def test_a_failure_of_any_file_operation_is_told_with_its_cause_and_psd_goes_on(processes, scene):
    stage = Stage(processes, SCENES[scene])
    operations, new = stage.rehearse(ACTIONS["checkpoint"]), stage.scene.previous + 1
    for number, line in operations.items():
        error = errno.ENOSPC if line.startswith(("mkdir", "open", "write")) else errno.EIO
        cluster = stage.set(fault=number, error=error)
        pruning = number > commit_point(operations) + 1  # the checkpoint is safe by then
        done = cluster.psctl("checkpoint", status=0 if pruning else 1)
        assert pruning or (os.strerror(error) in done.stderr and str(stage.data) in done.stderr), line

        advance(cluster, new + 1)
        assert ask(cluster).returncode == 0, line
        assert not list(stage.data.rglob("*.partial")), line
        crash(cluster)
        assert os.strerror(error) in cluster.shards[0].log, line
        cluster.shards[0].start()
        assert whole_generation(cluster) == new + 1, line
        crash(cluster)


def test_a_checkpoint_whose_last_fsync_failed_is_listed_as_it_lies_on_the_disk(processes, tmp_path):
    stage = Stage(processes, SCENES["full"])
    cluster = stage.set(fault=commit_point(stage.rehearse(ACTIONS["checkpoint"])) + 1, error=errno.EIO)
    cluster.psctl("checkpoint", "best", status=1)
    assert listed(cluster) == [int(path.name) for path in sorted(shelf(stage.data).glob("*[0-9]"))]
    cluster.psctl("backup", tmp_path / "backup")


def test_a_new_directory_whose_fsync_failed_is_synced_by_the_next_checkpoint(processes, tmp_path):
    stage = Stage(processes, SCENES["first"])
    number = next(n for n, line in stage.rehearse(ACTIONS["checkpoint"]).items() if line == "fsync .")
    cluster = stage.set(trace=tmp_path / "again", fault=number, error=errno.EIO)
    cluster.psctl("checkpoint", status=1)
    cluster.psctl("checkpoint")
    assert "fsync ." in (tmp_path / "again").read_text().splitlines()[number:]


def test_psd_exits_with_1_and_the_cause_if_it_cannot_save_at_sigterm(processes):
    stage = Stage(processes, SCENES["full"])
    number = next(n for n, line in stage.rehearse(terminate).items() if line.startswith("write"))
    done = terminate(stage.set(fault=number, error=errno.ENOSPC))
    assert done.returncode == 1 and "was not saved" in done.stderr and "No space left" in done.stderr
    assert whole_generation(serve(processes, stage.data)) == 2


def test_killed_at_any_file_operation_of_a_drop_psd_has_the_whole_job_or_none_of_it(processes):
    def drop(cluster):
        return ask(cluster, "PHASE_ERASE")

    stage, outcomes = Stage(processes, SCENES["full"]), []
    for number in stage.rehearse(drop):
        cluster = stage.set(fault=number)
        assert drop(cluster).returncode == 1
        restart(cluster)
        outcomes.append(generation_at_start(cluster))
        assert outcomes[-1] or not list(stage.data.rglob("*.safetensors"))
        crash(cluster)
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == [2, 0]


@slow
def test_whenever_one_of_two_shards_is_killed_both_still_share_a_whole_checkpoint(processes, tmp_path):
    def play(name, **disk):
        data = tmp_path / name
        flags = ("--data-dir", data, "--keep", 1, "--full-every", 1)
        shards = [processes.shard("--shard", "0/2", *flags)]
        shards.append(processes.shard("--shard", "1/2", *flags, **bad_disk(shelf(data, 1, 2), **disk)))
        cluster = Cluster(shards)
        save_generations(cluster, 1)
        advance(cluster, 2)
        return cluster

    trace, outcomes = tmp_path / "trace", []
    cluster = play("rehearsal", trace=trace)
    n_earlier = len(trace.read_text().splitlines())
    cluster.psctl("checkpoint")
    for number in range(n_earlier + 1, len(trace.read_text().splitlines()) + 1):
        cluster = play(str(number), fault=number)
        assert attempt(cluster, "checkpoint").returncode == 1
        restart(cluster)
        outcomes.append(cluster.json("restore")["id"])
        assert values(cluster) == expected(outcomes[-1])
        crash(cluster)
    assert set(outcomes) == {1, 2}
