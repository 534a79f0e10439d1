"""Paddle's own trainers, against psd and against Paddle's own pservers."""

import numpy as np
import pytest
from fluid_runs import PYTHON, convert, finish, on_psd, on_pservers
from table_files import read_table

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not PYTHON.exists(),
        reason=f"there is no Paddle at {PYTHON}; tools/dev test slow installs it on x86-64, given micromamba",
    ),
]


def assert_same_losses(ours, theirs):
    for mine, reference in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine["losses"], reference["losses"], rtol=0, atol=1e-4)
        assert np.mean(reference["losses"][-5:]) < np.mean(reference["losses"][:5]) / 2


@pytest.mark.parametrize("model", ["dense", "dense-adam", "sparse-momentum"])
def test_sync_trainers_follow_the_losses_that_they_have_with_paddles_pservers(processes, model):
    job = (model, "sync", 100)
    assert_same_losses(on_psd(processes, job), on_pservers(processes, job))


def test_a_sparse_embedding_follows_the_same_losses_and_is_saved_by_the_trainer_as_with_paddle(
    processes, tmp_path
):
    job = ("sparse", "sync", 100)
    assert_same_losses(on_psd(processes, job, "ours"), on_pservers(processes, job, "theirs"))
    size = 4000 * 16 * 4
    ours, theirs = ((tmp_path / name / "emb").read_bytes() for name in ("ours", "theirs"))
    assert ours[:-size] == theirs[:-size]
    np.testing.assert_allclose(*(np.frombuffer(data[-size:], "<f4") for data in (ours, theirs)), atol=1e-4)


def test_a_distributed_table_follows_the_same_losses_and_is_saved_with_the_same_rows(processes, tmp_path):
    job = ("distributed", "sync", 100)
    assert_same_losses(on_psd(processes, job, "saved"), on_pservers(processes, job, "saved"))
    for index in range(2):
        name = f"saved/__lookup_table__/emb_{index}"
        ours, theirs = (
            read_table(tmp_path / f"data{index}/default/paddle" / name),
            read_table(tmp_path / name),
        )
        assert sorted(ours) == sorted(theirs) == [id for id in range(0, 40 * 99, 99) if id % 2 == index]
        np.testing.assert_allclose([ours[id] for id in theirs], list(theirs.values()), atol=1e-4)


@pytest.mark.parametrize("model", ["dense", "sparse", "distributed"])
def test_async_trainers_converge(processes, model):
    for result in on_psd(processes, (model, "async", 300)):
        assert np.mean(result["losses"][-20:]) < 0.1  # guessing the mean gives 2 if dense, and else 0.5


def test_the_script_refuses_a_learning_rate_schedule(processes):
    for script in convert(processes, ("scheduled", "sync", 1)):
        assert "psd runs no learning-rate schedule" in finish(script, status=1)
