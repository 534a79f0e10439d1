"""Today's programs and library against those of the first release, which is built from the history.

That release's own tests are programs that were written against it, and what they expect is what it promised.
"""

import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.clusters import connect  # noqa: F401 (a fixture)
from support.first_release import first_release, programs_in_c
from support.following import model_of
from support.processes import BUILD, TIMEOUT, Cluster, environment, run

pytestmark = pytest.mark.slow

IN_PYTHON = [
    "python",
    "pytorch",
    *(
        f"commands/test_{name}.py"
        for name in ("psd", "psctl_values", "psctl_reports", "stock_client", "exchange")
    ),
]
# These demand that nothing be added to the header, or that something be refused which works today.
OUTGROWN = [
    "python/test_binding_header.py",
    "python/test_binding_errors.py::test_a_bad_argument_is_named[<lambda>-ids must have the dtype int64",
    "pytorch/test_torch_embeddings.py::test_what_an_embedding_cannot_do_is_an_error_that_says_so",
]


def build_of(release):
    return first_release() if release == "first" else BUILD


def library_of(release):
    return {"LD_LIBRARY_PATH": build_of(release) / "src/client"}


@pytest.mark.parametrize("library, server", [("first", "today"), ("today", "first"), ("today", "today")])
def test_its_programs_in_c_pass_with_either_library_and_either_psd(library, server):
    variables = library_of(library) | dict(
        PSD=build_of(server) / "psd", PSCTL=build_of(server) / "psctl", TESTS=first_release().parent / "tests"
    )
    programs = programs_in_c()
    loaded = run(programs[0], LD_TRACE_LOADED_OBJECTS=1, **variables).stdout
    assert len(programs) > 20 and f"{variables['LD_LIBRARY_PATH']}/libpsclient.so.0" in loaded
    with ThreadPoolExecutor(3) as pool:
        outcomes = pool.map(lambda program: run(program, status=None, **variables), programs)
    assert not [done.stdout for done in outcomes if done.returncode]


def test_its_programs_in_python_pass_with_todays_package_psd_and_psctl():
    command = [sys.executable, "-m", "pytest", "-q", "-n", "2", "-m", "not slow", "-p", "no:cacheprovider"]
    command += [f"tests/{path}" for path in IN_PYTHON] + [f"--deselect=tests/{test}" for test in OUTGROWN]
    done = subprocess.run(
        command,
        cwd=first_release().parent,
        env=environment(PSD_BUILD=BUILD),
        capture_output=True,
        text=True,
        timeout=4 * TIMEOUT,
    )
    assert done.returncode == 0 and int(done.stdout.rpartition(" passed")[0].split()[-1]) > 250, done.stdout


def cluster_of(processes, releases, data=None):
    flags = ["--data-dir", data] if data else []
    return Cluster(
        [
            processes.shard("--shard", f"{i}/{len(releases)}", *flags, program=build_of(release) / "psd")
            for i, release in enumerate(releases)
        ]
    )


def first_psctl(cluster, *arguments):
    return run(first_release() / "psctl", "--servers", cluster.servers, *arguments)


def train(processes, cluster, epochs, libraries):
    """With the first release's demo. Returns the model."""
    demo = first_release() / "fashion-mnist", "--epochs", epochs
    trainers = [
        processes.start(*demo, PS_SERVERS=cluster.servers, PS_RANK=rank, PS_TRAINERS=2, **library_of(release))
        for rank, release in enumerate(libraries)
    ]
    assert [(trainer.wait(TIMEOUT), trainer.stderr.read()) for trainer in trainers] == [(0, "")] * 2
    return model_of(cluster, processes.directory)


def test_trainers_and_shards_of_both_releases_in_one_run_give_the_first_releases_bits(processes):
    first, mixed = ["first"] * 2, ["first", "today"]
    expected = train(processes, cluster_of(processes, first), 1, first)
    for shards in (first, mixed, mixed[::-1], ["today"] * 2):
        assert train(processes, cluster_of(processes, shards), 1, mixed) == expected


def test_a_trainer_that_comes_later_does_not_end_a_run_whose_shard_0_is_of_the_first_release(
    processes,
    connect,  # noqa: F811
):
    cluster = cluster_of(processes, ["first", "today"])
    trainers = [connect(cluster, rank=rank, trainers=2) for rank in range(2)]
    for trainer in trainers:
        trainer.step()
    for trainer in trainers:
        trainer.wait()
    assert [status["job"]["step"] for status in cluster.json("status")] == [1, 1]


@pytest.mark.parametrize(
    "releases, warned",
    [
        (["first", "first"], [("expire_seconds", "any", "0")]),
        (["first", "today"], [("expire_seconds", "any", "0")]),
        (["today", "first"], [("expire_seconds", "one", "1")]),
        (["today", "today"], []),
    ],
)
def test_a_declaration_warns_of_a_policy_that_a_shard_is_too_old_for(processes, releases, warned):
    cluster, declaration = cluster_of(processes, releases), ["declare", "t", "--width=1", "--optimizer=add"]
    said = cluster.psctl(*declaration, "--expire-seconds=60").stderr
    assert re.findall(r"has no (\w+) on (\w+) shard, since the psd of shard (\d) is too old", said) == warned
    assert releases[0] == "today" or "too old" not in cluster.psctl(*declaration, "--max-rows=100").stderr


def test_its_checkpoints_open_whole_and_training_goes_on_from_them_with_the_same_bits(processes, tmp_path):
    first, ids = ["first"] * 2, "--ids=" + ",".join(map(str, range(-50, 50)))
    old = cluster_of(processes, first, tmp_path / "old")
    first_psctl(
        old, "declare", "t", "--width=2", "--init=normal", "--optimizer=adam", "--expire-steps=100000"
    )
    saved = {}
    for id in (1, 2, None):  # a full and an incremental checkpoint, and what the shards save as they stop
        first_psctl(old, "send", "t", ids, list(range(200)))
        first_psctl(old, "delete", "t", f"--ids={len(saved)}")
        saved[id] = train(processes, old, 1, first) if not saved else model_of(old, processes.directory)
        if id:
            first_psctl(old, "checkpoint")
    first_psctl(old, "backup", tmp_path / "backup")
    for shard in old.shards:
        shard.stop()
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    for shard in old.shards:
        shard.start()

    new = cluster_of(processes, ["today"] * 2, tmp_path / "new")
    assert [each["incremental"] for each in new.json("checkpoints")] == [False, True]
    assert model_of(new, processes.directory) == saved[None]
    for cluster in (old, new):
        first_psctl(cluster, "send", "t", ids, [1] * 200)
    assert train(processes, new, 2, ["today"] * 2) == train(processes, old, 2, first) != saved[None]
    for id in (2, 1):
        new.psctl("restore", id)
        assert model_of(new, processes.directory) == saved[id]
    new.psctl("restore", "--from", tmp_path / "backup")
    assert model_of(new, processes.directory) == saved[2]


def test_no_line_of_its_baselines_has_gone():
    paths = list(first_release().parent.glob("tests/compatibility/baselines/*.txt"))
    assert paths
    for path in paths:
        todays = Path(__file__).with_name("baselines") / path.name
        assert set(path.read_text().splitlines()) <= set(todays.read_text().splitlines())
