"""psctl checkpoint, checkpoints, restore, backup, verify and drop."""

import datetime
import json
import os
import pty
import shutil
import signal
import subprocess

import pytest
from generations import (
    advance,
    crash,
    expected,
    listed,
    restart,
    save_generations,
    serve,
    values,
    whole_generation,
)
from support.processes import BUILD, TIMEOUT, environment, run
from support.stock import trainer


@pytest.fixture
def cluster(processes, tmp_path):
    return processes.cluster(2, "--data-dir", tmp_path / "own-{}")


def test_checkpoint_and_checkpoints_tell_what_is_on_the_disks(cluster, tmp_path):
    assert cluster.json("checkpoints") == []
    advance(cluster, 1)
    began = datetime.datetime.now(datetime.timezone.utc).replace(microsecond=0)
    saved = cluster.json("checkpoint", "best")
    assert cluster.json("checkpoints") == [saved]
    time = saved.pop("time")
    assert datetime.datetime.fromisoformat(time.replace("Z", "+00:00")) >= began
    size = sum(path.stat().st_size for path in tmp_path.rglob("data.safetensors"))
    assert saved == dict(
        id=1, name="best", step=0, bytes=size, incremental=False, abandoned=False, damaged=False
    )

    assert cluster.psctl("checkpoint").stdout.startswith("saved checkpoint 2 (step 0, ")
    head, first, _ = (line.split() for line in cluster.psctl("checkpoints").stdout.splitlines())
    assert head == ["ID", "STEP", "TIME", "SIZE", "KIND", "NAME"]
    assert first[:3] + first[-2:] == ["1", "0", time, "full", "best"]


def test_a_checkpoint_fails_without_a_job_or_without_a_data_directory(processes, cluster):
    assert "no job 'default'" in cluster.psctl("checkpoint", status=1).stderr
    diskless = processes.cluster()
    advance(diskless, 1)
    assert "--data-dir" in diskless.psctl("checkpoint", status=1).stderr


def test_wrong_usage_exits_with_2_and_what_is_not_there_with_1(cluster, tmp_path):
    advance(cluster, 1)
    for command in ["checkpoint a b", "checkpoints a", "restore a b", "restore --from", "backup", "verify"]:
        assert not cluster.psctl(*command.split(), status=2).stdout
    for command in ["export", "import", "drop", "drop w --all", "drop w --variable --checkpoint"]:
        assert not cluster.psctl(*command.split(), status=2).stdout
    assert "has no checkpoint" in cluster.psctl("restore", status=1).stderr
    cluster.psctl("checkpoint")
    for command in [
        ["restore", "absent"],
        ["drop", "absent"],
        ["backup", tmp_path / "backup", "absent"],
        ["restore", "--from", tmp_path / "absent"],
        ["restore", "--from", tmp_path / "own-0", tmp_path / "own-1", "--name", "absent"],
        ["verify", tmp_path / "absent"],
        ["import", tmp_path / "absent"],
        ["export", tmp_path / "absent/model"],
    ]:
        assert "absent" in cluster.psctl(*command, status=1).stderr
    assert whole_generation(cluster) == 1


def test_restore_takes_the_newest_or_an_id_and_can_be_undone(cluster):
    save_generations(cluster, 1, 2)
    advance(cluster, 3)
    assert cluster.json("restore")["id"] == 2 and values(cluster) == expected(2)
    assert cluster.psctl("restore", 1).stdout.startswith("restored checkpoint 1 ")
    restart(cluster)
    assert listed(cluster, "abandoned") == [False, True] and values(cluster) == expected(1)
    cluster.psctl("restore", 2)
    restart(cluster)
    assert whole_generation(cluster) == 2


def test_a_backup_holds_the_chain_and_moves_a_job_to_other_shards(processes, cluster, tmp_path):
    backup = tmp_path / "backups/today"
    save_generations(cluster, 1, 2, 3)
    assert cluster.json("backup", backup, 2)["id"] == 2
    assert "choose a new directory" in cluster.psctl("backup", backup, status=1).stderr
    crash(cluster)
    report = json.loads(run("psctl", "--json", "verify", backup).stdout)
    assert report == {"shards": 2, "parts": 4, "problems": []}

    diskless = processes.cluster(3)
    diskless.psctl("declare", "stale", "--shape", 1)
    assert diskless.json("restore", "--from", backup) == {"step": 0}
    assert sorted(variable["name"] for variable in diskless.json("ls")) == ["t", "w"]
    assert whole_generation(diskless) == 2
    assert whole_generation(processes.cluster(2, "--data-dir", backup)) == 2


def test_verify_reports_every_problem_in_json(cluster, tmp_path):
    save_generations(cluster, 1)
    paths = sorted(tmp_path.rglob("data.safetensors"))
    for path in paths:
        path.unlink()
    done = run("psctl", "--json", "verify", tmp_path / "own-0", tmp_path / "own-1", status=1)
    problems = [f"cannot open {path}: No such file or directory" for path in paths]
    assert json.loads(done.stdout)["problems"] == problems


def test_restore_from_takes_what_stopped_shards_saved_or_the_checkpoint_it_is_told(
    processes, cluster, tmp_path
):
    advance(cluster, 1)
    cluster.psctl("checkpoint", "best")
    advance(cluster, 2)
    for shard in cluster.shards:
        shard.stop(signal.SIGTERM)
    larger = processes.cluster(3, "--data-dir", tmp_path / "new")
    larger.psctl("restore", "--from", tmp_path / "own-1", tmp_path / "own-0")
    assert whole_generation(larger) == 2
    larger.psctl("restore", "--from", tmp_path / "own-1", tmp_path / "own-0", "--name", "best")
    restart(larger)
    assert whole_generation(larger) == 1


def test_a_replaced_host_is_mended_from_a_backup(cluster, tmp_path):
    save_generations(cluster, 1, 2)
    cluster.psctl("backup", tmp_path / "backup")
    save_generations(cluster, 3)
    cluster.shards[1].stop(signal.SIGKILL)
    shutil.rmtree(tmp_path / "own-1")
    cluster.shards[1].start()
    assert "that all shards hold" in cluster.psctl("restore", status=1).stderr
    cluster.psctl("checkpoint", status=1)

    cluster.psctl("restore", "--from", tmp_path / "backup")
    restart(cluster)
    assert whole_generation(cluster) == 2
    run("psctl", "verify", tmp_path / "own-0", tmp_path / "own-1")


def test_drop_refuses_a_checkpoint_that_another_builds_on(cluster):
    save_generations(cluster, 1, 2)
    assert "checkpoint 2 builds on it" in cluster.psctl("drop", 1, status=1).stderr
    cluster.psctl("drop", 2)
    save_generations(cluster, 3)
    restart(cluster)
    assert listed(cluster) == [1, 3] and whole_generation(cluster) == 3


def test_drop_asks_which_is_meant_if_a_name_is_a_variable_and_a_checkpoint(cluster):
    advance(cluster, 1)
    cluster.psctl("checkpoint", "w")
    assert "--variable or --checkpoint" in cluster.psctl("drop", "w", status=2).stderr
    cluster.psctl("drop", "--variable", "w")
    assert [variable["name"] for variable in cluster.json("ls")] == ["t"] and listed(cluster) == [1]
    cluster.psctl("drop", "--checkpoint", "w")
    assert listed(cluster) == []


def test_drop_all_removes_one_job_for_good(cluster, tmp_path):
    save_generations(cluster, 1, 2)
    cluster.psctl("--job", "other", "declare", "x", "--shape", 1, "--init", "constant(val=5)")
    cluster.psctl("--job", "other", "checkpoint")
    cluster.psctl("drop", "--all")
    restart(cluster, signal.SIGTERM)
    assert "no job" in cluster.psctl("ls", status=1).stderr and not list(tmp_path.glob("*/default/*"))
    assert cluster.json("--job", "other", "get", "x") == [5]


def on_terminal(cluster, *command):
    master, slave = pty.openpty()
    with open(master, "rb", buffering=0) as screen, open(slave, "wb") as terminal:
        arguments = [BUILD / "psctl", "--servers", cluster.servers, *command]
        subprocess.run(arguments, env=environment(), stderr=terminal, check=True, timeout=TIMEOUT)
        os.write(slave, b"$")
        shown = b""
        while not shown.endswith(b"$"):
            shown += screen.read(4096)
    return shown.decode()


def test_long_commands_show_a_progress_bar_on_a_terminal_only(processes, tmp_path):
    cluster = serve(processes, tmp_path / "data")
    save_generations(cluster, 1)
    for command in [
        ["export", tmp_path / "model"],
        ["import", tmp_path / "model"],
        ["backup", tmp_path / "backup"],
        ["restore", "--from", tmp_path / "backup"],
    ]:
        assert f"\r{command[0]} [{'#' * 30}] 100% of " in on_terminal(cluster, *command)
    assert cluster.psctl("export", tmp_path / "model").stderr == ""


def test_a_job_that_takes_the_name_of_a_dropped_one_has_none_of_its_counts_or_failures(processes, stock):
    cluster = processes.cluster()
    cluster.psctl("declare", "w", "--shape", 1, "--optimizer", "sgd(lr=1e30)")
    cluster.psctl("send", "w", "[1e30]", status=1)
    stock(cluster.shards[0], trainer=trainer(0, 1)).step()
    assert cluster.json("status")[0]["job"]["overflows"] == 1
    cluster.psctl("drop", "--all")
    cluster.psctl("declare", "w", "--shape", 1)
    job = cluster.json("status")[0]["job"]
    assert (job["overflows"], job["refused_gradients"], job["last_failure"]) == (0, 0, None)


def test_verify_takes_an_empty_ps_job_for_unset(processes, tmp_path):
    cluster = processes.cluster(1, "--data-dir", tmp_path / "data")
    cluster.psctl("declare", "w", "--shape", 1)
    cluster.psctl("checkpoint")
    assert "job 'default'" in run("psctl", "verify", tmp_path / "data", PS_JOB="").stdout


def test_restore_refuses_two_names():
    assert "one NAME at most" in run("psctl", "restore", "first", "--name", "second", status=2).stderr
