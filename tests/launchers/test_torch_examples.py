"""The PyTorch examples, under psctl run and under torchrun. $MOVIELENS is as for the example in C."""

import json
import os
import runpy
import sys
from collections import Counter
from pathlib import Path

import pytest
from launching import COUNTING, RECIPES, figure, found_by_counting, install_torchrun, launch, saved_step
from support.processes import ROOT, TIMEOUT
from support.pytorch import torch

pytestmark = pytest.mark.slow
FASHION, MOVIELENS = ROOT / "examples/torch_fashion_mnist.py", ROOT / "examples/torch_movielens.py"


@pytest.fixture
def torchrun(tmp_path):
    install_torchrun(tmp_path)
    return [RECIPES / "torchrun.sh"]


@pytest.fixture
def psctl_run():
    return ["psctl", "run", "-n", 2, "-s", 2, "--", sys.executable]


def test_fashion_mnist_reaches_86_percent_under_psctl_run(tmp_path, psctl_run):
    assert figure("accuracy", launch(tmp_path, *psctl_run, FASHION)) >= 0.86


def test_fashion_mnist_reaches_86_percent_under_torchrun_and_so_does_its_export(
    processes, tmp_path, torchrun
):
    from safetensors.torch import load_file

    printed = figure("accuracy", launch(tmp_path, *torchrun, FASHION))
    assert printed >= 0.86
    cluster = processes.cluster(2, "--data-dir", tmp_path / "psd-data")
    assert cluster.json("status")[0]["job"]["step"] == 3 * (60000 // 128)
    cluster.psctl("export", tmp_path / "model.safetensors")
    example = runpy.run_path(FASHION)
    model = example["network"]()
    model.load_state_dict(load_file(tmp_path / "model.safetensors"), strict=True)
    images, labels = example["load"](Path("/usr/share/datasets/fashion-mnist"), "t10k")
    assert torch.eq(model.eval()(images / 255).argmax(1), labels).sum() == round(printed * 10000)


@pytest.mark.parametrize("launcher", ["psctl_run", "torchrun"])
def test_movielens_reaches_an_rmse_of_089(request, tmp_path, launcher):
    if not os.environ.get("MOVIELENS"):
        pytest.skip("MOVIELENS does not name a ratings.csv")
    ratings = Path(os.environ["MOVIELENS"]).resolve()
    assert (
        0.85
        < figure("rmse", launch(tmp_path, *request.getfixturevalue(launcher), MOVIELENS, ratings))
        <= 0.89
    )


def test_the_dlrm_beats_the_users_and_films_averages_and_so_does_its_export(tmp_path, psctl_run, monkeypatch):
    if not os.environ.get("MOVIELENS"):
        pytest.skip("MOVIELENS does not name a ratings.csv")
    ratings, script = Path(os.environ["MOVIELENS"]).resolve(), ROOT / "examples/torch_dlrm.py"
    printed = figure("auc", launch(tmp_path, *psctl_run, script, ratings, "--save", tmp_path / "dlrm.pt2"))
    monkeypatch.syspath_prepend(script.parent)
    example = runpy.run_path(script)
    training, held_out = example["examples_in"](ratings)
    batch, auc = example["collate"](held_out), example["auc"]
    seen, liked = (
        Counter(each.film for each in training),
        Counter(each.film for each in training if each.is_liked),
    )
    by_film = torch.tensor([(liked[each.film] + 2) / (seen[each.film] + 4) for each in held_out])
    assert printed > auc(lambda dense, sparse: dense[:, 1] + by_film, batch) > 0.7
    assert auc(torch.export.load(tmp_path / "dlrm.pt2").module(), batch) == pytest.approx(printed, abs=1e-4)


def test_torchrun_gives_each_trainer_its_place_and_a_failure_is_the_recipes(processes, tmp_path, torchrun):
    (tmp_path / "place.py").write_text(
        "import os, psclient\n"
        "with psclient.connect() as client:\n"
        "    os.write(1, f'{os.environ[\"RANK\"]} is {client.rank} of {client.trainers}\\n'.encode())\n"
        "    client.step()\n"
        "    client.barrier()\n"
        "raise SystemExit(3)\n"
    )
    outer = dict(SLURM_PROCID=0, SLURM_STEP_NUM_TASKS=1, JOB_COMPLETION_INDEX=0)
    output = launch(tmp_path, *torchrun, "place.py", status=1, TRAINERS=3, SHARDS=1, **outer)
    assert sorted(output.splitlines()) == ["0 is 0 of 3", "1 is 1 of 3", "2 is 2 of 3"]
    assert saved_step(processes, 1) == 1


def test_torchrun_on_two_hosts_makes_one_run_of_their_trainers(named_hosts, tmp_path, torchrun):
    for shard, host in enumerate(named_hosts):
        assert host.psd("0.0.0.0:7164", f"--shard={shard}/2").startswith("listening on ")
    flags = "--nnodes 2 --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint a".split()
    agents = [
        host.start(tmp_path / "torchrun", *flags, COUNTING, "finish", PS_SERVERS="a:7164,b:7164")
        for host in named_hosts
    ]
    printed = "".join(text for agent in agents for text in agent.communicate(timeout=2 * TIMEOUT))
    assert [agent.returncode for agent in agents] == [0, 0], printed
    assert found_by_counting(printed) == (0, 0, 0)
    shards = json.loads(named_hosts[0].psctl("a:7164,b:7164", "--json", "status").stdout)
    assert [shard["job"]["step"] for shard in shards] == [5, 5]
