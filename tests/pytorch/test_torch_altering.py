"""Changing a job's optimizers and tables, against PyTorch."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.pytorch import assert_close, no_warnings, psclient, pst, torch

nn, optim = torch.nn, torch.optim
IDS, SHAPE = torch.arange(40), (40, 4000)  # a dense variable of that shape has blocks on both shards


def gradient_of(step):
    return torch.randn(SHAPE, generator=torch.Generator().manual_seed(step))


def reference(phases):
    """Each phase is a number of steps, and a function that makes its optimizer from the last one."""
    weight, optimizer, first = torch.zeros(SHAPE, requires_grad=True), None, 0
    for n_steps, make in phases:
        optimizer = make([weight], optimizer)
        for step in range(first, first := first + n_steps):
            weight.grad = gradient_of(step)
            optimizer.step()
    return weight.detach()


def fresh(kind, **settings):
    return lambda weights, last: kind(weights, **settings)


def continued(kind, **settings):
    def make(weights, last):
        optimizer = kind(weights, **settings)
        optimizer.state[weights[0]] = last.state[weights[0]]
        return optimizer

    return make


def declare(client, optimizer):
    return client.declare_dense("w", SHAPE, optimizer=optimizer), client.declare_table(
        "t", SHAPE[1], optimizer=optimizer
    )


def take_step(client, dense, table, step):
    dense.send(gradient_of(step))
    table.send(IDS, gradient_of(step))
    client.step()
    client.wait()


def read(dense, table):
    return dense.get(torch.empty(SHAPE)).result(), table.prefetch(IDS, torch.empty(SHAPE)).result()


@pytest.mark.parametrize(
    "before, after, first, second",
    [
        ("adagrad(lr=0.1)", "adam(lr=0.01)", fresh(optim.Adagrad, lr=0.1), fresh(optim.Adam, lr=0.01)),
        ("adam(lr=0.1)", "adamw(lr=0.01)", fresh(optim.Adam, lr=0.1), continued(optim.AdamW, lr=0.01)),
        (
            "sgd(lr=0.1)",
            "sgd(lr=0.1, momentum=0.9, dampening=0.5)",
            fresh(optim.SGD, lr=0.1),
            fresh(optim.SGD, lr=0.1, momentum=0.9, dampening=0.5),
        ),
        (
            "sgd(lr=0.1, momentum=0.9)",
            "rmsprop(lr=0.001, momentum=0.9)",
            fresh(optim.SGD, lr=0.1, momentum=0.9),
            fresh(optim.RMSprop, lr=0.001, momentum=0.9),
        ),
    ],
)
def test_another_optimizer_goes_on_as_pytorchs_does(client, before, after, first, second):
    variables = declare(client, before)
    for step in range(10):
        for variable in variables if step == 5 else ():
            variable.alter(optimizer=after)
        take_step(client, *variables, step)
    for values in read(*variables):
        torch.testing.assert_close(values, reference([(5, first), (5, second)]), rtol=1e-5, atol=1e-5)


def test_adagrad_that_psctl_changes_during_training_is_a_fresh_adam_from_the_step_that_it_names(job, client):
    variables, n_steps = declare(client, "adagrad(lr=0.1)"), 0

    def alter_both():
        return [job.cluster.json("alter", name, "--optimizer=adam(lr=0.01)")["step"] for name in "wt"]

    with ThreadPoolExecutor(1) as pool:
        altering, n_after = None, 0
        while n_after < 5:
            take_step(client, *variables, n_steps)
            n_steps += 1
            altering = altering or pool.submit(alter_both)
            n_after += altering.done()
    for values, step in zip(read(*variables), altering.result(), strict=True):
        phases = [(step, fresh(optim.Adagrad, lr=0.1)), (n_steps - step, fresh(optim.Adam, lr=0.01))]
        assert 0 < step < n_steps
        torch.testing.assert_close(values, reference(phases), rtol=1e-5, atol=1e-5)


class Model(nn.Module):
    def __init__(self, width=1, **policies):
        super().__init__()
        self.table = pst.Embedding(200, width, init="zeros", **policies)
        self.offset = nn.Parameter(torch.zeros(1))

    def forward(self, ids):
        return self.table(ids).sum() + self.offset.sum()


def train(job, model, kind, ids, **settings):
    with job.connect(rank=0, trainers=1) as client:
        optimizer = kind(client, model, lr=1, **settings)
        model(ids).backward()
        optimizer.step()
        return model.table(torch.arange(100)).detach(), model.offset.detach()


def test_a_model_is_told_to_alter_its_job(job):
    train(job, Model(max_rows=10), pst.Adagrad, torch.arange(2))
    with pytest.warns(UserWarning, match="keeps max_rows=10"):
        train(job, Model(max_rows=1000), pst.Adagrad, torch.arange(0))
    for model, kind in (Model(max_rows=10), pst.Adam), (Model(2, max_rows=10), pst.Adagrad):
        with pytest.raises(psclient.ConflictError) as caught, job.connect(rank=0, trainers=1) as client:
            try:
                kind(client, model, lr=1)
            finally:
                client.complete()
        assert 'existing="alter"' in " ".join([str(caught.value), *getattr(caught.value, "__notes__", [])])

    with no_warnings():
        rows, offset = train(job, Model(2, max_rows=1000), pst.SGD, torch.arange(100), existing="alter")
    assert_close(rows, torch.tensor([[-2.0, -1]] * 2 + [[-1, -1]] * 98))
    assert offset.item() == pytest.approx(-2 - 0.5**0.5)
    for _ in range(2):  # the second finds nothing to change, and keeps the momentum
        rows, _ = train(
            job, Model(2, max_rows=1000), pst.SGD, torch.arange(100), momentum=0.5, existing="alter"
        )
    assert rows[99].tolist() == [-1 - 1 - 1.5] * 2


def test_a_model_that_does_not_fit_its_job_alters_nothing(job):
    train(job, Model(2), pst.SGD, torch.arange(2))
    before, narrower = job.cluster.json("ls"), Model(1)
    narrower.offset = nn.Parameter(torch.zeros(2))
    with job.connect(rank=0, trainers=1) as client, pytest.raises(psclient.ConflictError, match="offset"):
        pst.SGD(client, narrower, lr=1, existing="alter")
    assert job.cluster.json("ls") == before


@pytest.mark.parametrize("was_trained", [False, True])
def test_a_frozen_embedding_that_expires_is_warned_of(job, was_trained):
    if was_trained:
        train(job, Model(expire_steps=3), pst.SGD, torch.arange(2))
    model = Model(expire_steps=3)
    model.table.requires_grad_(False)
    with pytest.warns(UserWarning, match="reading a row does not keep it"):
        train(job, model, pst.SGD, torch.arange(2))
