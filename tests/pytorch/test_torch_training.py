"""Training through psd, against the same training by torch.optim in one process."""

import copy
import runpy

import pytest
from support.processes import ROOT
from support.pytorch import Job, assert_close, assert_same_state, psclient, pst, torch

nn, schedulers = torch.nn, torch.optim.lr_scheduler
mse = nn.functional.mse_loss
WHOLE = slice(None)


def network():
    return nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 2))


def copies(model, count=2):
    return [copy.deepcopy(model) for _ in range(count)]


def batches(count, size=8):
    return [(x := torch.randn(size, 6), x[:, :2] * x[:, 2:4]) for _ in range(count)]


def fit(model, optimizer, data, scheduler=None, share=WHOLE, parts=1, **step):
    for x, y in data:
        optimizer.zero_grad()
        for x_part, y_part in zip(x[share].chunk(parts), y[share].chunk(parts), strict=True):
            (mse(model(x_part), y_part) / parts).backward()
        optimizer.step(**step)
        if scheduler:
            scheduler.step()


def half(client):
    return slice(client.rank, None, 2)


SCHEDULES = {
    "step": lambda optimizer: schedulers.StepLR(optimizer, 7, 0.7),
    "cosine": lambda optimizer: schedulers.CosineAnnealingLR(optimizer, 50),
    "one cycle": lambda optimizer: schedulers.OneCycleLR(optimizer, 0.02, total_steps=50),
}


@pytest.mark.parametrize(
    "kind, settings, schedule, early",
    [
        ("SGD", dict(lr=0.05, momentum=0.9), "step", False),
        ("SGD", dict(lr=0.05, momentum=0.9, nesterov=True, weight_decay=0.01), "one cycle", True),
        ("Adam", dict(amsgrad=True), "one cycle", False),
        ("AdamW", dict(lr=0.01, betas=(0.8, 0.95)), "cosine", True),
        ("RMSprop", dict(lr=0.003, momentum=0.5, centered=True), "cosine", False),
        ("Adagrad", dict(lr_decay=0.01), "step", False),
    ],
)
def test_two_trainers_that_accumulate_match_one_process_over_50_steps(job, kind, settings, schedule, early):
    reference, data = network(), batches(50)
    models, start = copies(reference), reference[0].weight.clone()
    optimizer = getattr(torch.optim, kind)(reference.parameters(), **settings)
    fit(reference, optimizer, data, SCHEDULES[schedule](optimizer))

    def train(client, model):
        optimizer = getattr(pst, kind)(client, model, send_in_backward=early, **settings)
        fit(model, optimizer, data, SCHEDULES[schedule](optimizer), half(client), parts=2)

    job.run(train, *models)
    assert (reference[0].weight - start).abs().max() > 0.01
    for model in models:
        assert_same_state(model, reference)


@pytest.mark.parametrize("kind", ["SGD", "Adagrad", "RMSprop", "Adam", "AdamW"])
def test_the_defaults_are_those_of_torch(client, kind):
    model = network()
    theirs = getattr(torch.optim, kind)(model.parameters()).defaults
    assert getattr(pst, kind)(client, model).defaults.items() <= theirs.items()


def test_groups_have_their_own_settings_and_even_their_own_kind(client):
    model, reference = copies(network())
    first = torch.optim.Adam(
        [{"params": reference[0].weight, "lr": 0.03}, {"params": reference[0].bias}], 0.01
    )
    second = torch.optim.SGD(reference[2].parameters(), momentum=0.5)
    groups = [
        {"params": model[0].weight, "lr": 0.03},
        {"params": model[0].bias},
        {"params": model[2].parameters(), "optimizer": "sgd", "momentum": 0.5},
    ]
    optimizer = pst.Adam(client, model, groups, lr=0.01)
    for batch in batches(5):
        fit(model, optimizer, [batch])
        second.zero_grad()
        fit(reference, first, [batch])
        second.step()
    assert_same_state(model, reference)


def test_weights_make_unequal_batches_count_as_the_joined_one(job):
    reference, data = network(), batches(5)
    models = copies(reference)
    fit(reference, torch.optim.SGD(reference.parameters(), lr=0.1), data)

    def train(client, model):
        share, weight = [(slice(0, 1), 1), (slice(1, 8), 7)][client.rank]
        fit(model, pst.SGD(client, model, lr=0.1), data, share=share, weight=weight)

    job.run(train, *models)
    assert_same_state(models[0], reference)


@pytest.mark.parametrize("how", ["skip", "scaler", "unscaled first", "not finite"])
def test_a_trainer_that_skips_a_step_stays_in_step_and_leaves_it_to_the_other(job, how):
    reference, data = network(), batches(4)
    models, optimizer = copies(reference), torch.optim.SGD(reference.parameters(), lr=0.1, momentum=0.9)
    for number, batch in enumerate(data):
        fit(reference, optimizer, [batch], share=slice(0, None, 2) if number == 1 else slice(None))

    def train(client, model):
        optimizer = pst.SGD(client, model, lr=0.1, momentum=0.9)
        scaler = torch.amp.GradScaler("cpu", enabled=how in ("scaler", "unscaled first"))
        for number, (x, y) in enumerate(data):
            spoiled = (number, client.rank) == (1, 1)
            optimizer.zero_grad()
            scaler.scale(mse(model(x[half(client)]), y[half(client)])).backward()
            if spoiled:
                model[2].bias.grad[0] = torch.inf
            if how == "unscaled first":
                scaler.unscale_(optimizer)
            if how == "not finite" and spoiled:
                with pytest.raises(psclient.NotFiniteError, match="2.bias"):
                    optimizer.step()
            else:
                scaler.step(optimizer, skip=spoiled and how == "skip")
            scaler.update()
        return optimizer.steps

    assert job.run(train, *models) == [4, 4]
    for model in models:
        assert_same_state(model, reference)


@pytest.mark.parametrize("early", [False, True])
def test_gradients_leave_in_the_step_unless_they_are_to_leave_in_backward(job, early):
    client, model = job.connect(rank=0, trainers=1, mode="async"), nn.Linear(1, 1, bias=False)
    nn.init.ones_(model.weight)
    optimizer = pst.SGD(client, model, lr=1, send_in_backward=early)
    optimizer.param_groups[0]["lr"] = 0.25
    model(torch.ones(1)).backward()
    client.wait()
    assert (job.value("weight").item(), model.weight.item()) == (0.75 if early else 1, 1)
    optimizer.step()
    assert (job.value("weight").item(), model.weight.item()) == (0.75, 0.75)


def test_an_optimizer_that_was_replaced_sends_nothing_in_backward(client):
    model = nn.Linear(1, 1, bias=False)
    optimizers = [pst.SGD(client, model, send_in_backward=early) for early in (True, False)]
    model(torch.full((1,), 3.0)).backward()
    assert optimizers[1].clip_grad_norm_(1) == 3


def test_the_fashion_mnist_example_ends_alike_if_it_is_interrupted_within_an_epoch(job):
    example = runpy.run_path(ROOT / "examples/torch_fashion_mnist.py")
    images, labels = torch.randint(256, (400, 784)), torch.randint(10, (400,))
    steady, interrupted = copies(example["network"]())

    def train(client, model):
        example["train"](client, model, images, labels, 3)

    def interrupt(model, inputs):
        if model[1].num_batches_tracked == 4:
            raise InterruptedError

    Job(job.cluster, "steady").run(train, steady)
    interrupted.register_forward_pre_hook(interrupt)
    with pytest.raises(InterruptedError):
        job.run(train, interrupted)
    job.run(train, resumed := example["network"]())
    assert resumed[1].num_batches_tracked == 9
    assert_same_state(resumed, steady)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("how", ["catching up", "state_dict"])
def test_a_schedule_goes_on_after_the_servers_and_the_trainer_restart(job, schedule, how):
    reference, data = network(), batches(20)
    model = copy.deepcopy(reference)
    optimizer = torch.optim.SGD(reference.parameters(), lr=0.05, momentum=0.9)
    fit(reference, optimizer, data, SCHEDULES[schedule](optimizer))

    def train(client, model, until, saved=None):
        optimizer = pst.SGD(client, model, lr=0.05, momentum=0.9)
        scheduler = SCHEDULES[schedule](optimizer)
        if saved and how == "state_dict":
            optimizer.load_state_dict(saved[0])
            scheduler.load_state_dict(saved[1])
        else:
            for _ in range(optimizer.steps):
                scheduler.step()
        fit(model, optimizer, data[optimizer.steps : until], scheduler)
        return optimizer.state_dict(), scheduler.state_dict()

    (saved,) = job.run(lambda *both: train(*both, 9), model)
    for shard in job.cluster.shards:
        shard.stop()
        shard.start()
    job.run(lambda *both: train(*both, 20, saved), model := network())
    assert_same_state(model, reference)


def test_a_resumed_job_takes_the_constructors_settings_or_on_request_its_own(job):
    def first(client, model):
        optimizer = pst.Adam(client, model, lr=0.5, amsgrad=True)
        optimizer.param_groups[0].update(lr=torch.tensor(0.125), betas=(0.5, 0.75))
        optimizer.step(state=b"epoch 3")

    def second(client, model):
        optimizer = pst.Adam(client, model, lr=0.5, amsgrad=True)
        optimizer.load_settings()
        return [optimizer.param_groups[0][key] for key in ("lr", "betas", "amsgrad")], client.progress().state

    job.run(first, network())
    assert job.run(second, network()) == [([0.125, (0.5, 0.75), True], b"epoch 3")]
    job.run(lambda client, model: pst.Adam(client, model, lr=0.25, amsgrad=True).step(), network())
    assert all("lr=0.25," in info["optimizer"] for info in job.cluster.json("ls"))


def test_training_goes_on_from_a_restored_checkpoint_after_recover_and_pull(job, client):
    (model, reference), data = copies(network()), batches(6)
    fit(reference, theirs := torch.optim.SGD(reference.parameters(), lr=0.1, momentum=0.9), data[:3])
    fit(model, optimizer := pst.SGD(client, model, lr=0.1, momentum=0.9), data[:3])
    client.checkpoint().result()
    theirs.param_groups[0]["lr"] = optimizer.param_groups[0]["lr"] = 0.02
    fit(model, optimizer, batches(2))
    job.cluster.psctl("restore")
    with pytest.raises(psclient.RestartedError):
        fit(model, optimizer, batches(1))
    client.recover()
    optimizer.pull()
    fit(model, optimizer, data[optimizer.steps :])
    fit(reference, theirs, data[3:])
    assert_same_state(model, reference)


def test_a_closure_is_called_with_gradients_on_and_its_loss_is_returned(client):
    model = nn.Linear(1, 1, bias=False)
    nn.init.constant_(model.weight, 3)

    def closure():
        (loss := model.weight.square().sum()).backward()
        return loss

    with torch.no_grad():
        assert pst.SGD(client, model, lr=0.25).step(closure).item() == 9
    assert model.weight.item() == 1.5


def test_local_sgd_is_diloco_by_hand(job):
    outer_model, data = network(), batches(14)
    models, workers = copies(outer_model), copies(outer_model)
    outer = torch.optim.SGD(outer_model.parameters(), lr=0.7, momentum=0.9, nesterov=True)
    inners = [torch.optim.AdamW(worker.parameters(), lr=0.01) for worker in workers]
    for first in range(0, 14, 4):
        for rank, worker in enumerate(workers):
            worker.load_state_dict(outer_model.state_dict())
            fit(worker, inners[rank], data[first : first + 4], share=slice(rank, None, 2))
        for shared, a, b in zip(*(model.parameters() for model in [outer_model, *workers]), strict=True):
            shared.grad = (shared - (a + b) / 2).detach()
        outer.step()

    def train(client, model):
        optimizer = pst.LocalSGD(client, model, torch.optim.AdamW(model.parameters(), lr=0.01), every=4)
        fit(model, optimizer, data, share=half(client))
        optimizer.synchronize()
        optimizer.synchronize()  # with nothing to send, momentum must not move the model
        return optimizer.rounds

    assert job.run(train, *models) == [5, 5]
    for model in models:
        assert_same_state(model, outer_model)


def test_on_a_bfloat16_wire_the_servers_keep_float32(job, client):
    model = nn.Linear(1, 1, bias=False)
    nn.init.ones_(model.weight)
    optimizer = pst.SGD(client, model, lr=2**-12, wire=torch.bfloat16)
    model(torch.ones(1)).backward()
    optimizer.step()
    assert (job.value("weight").item(), model.weight.item()) == (1 - 2**-12, 1)


def test_two_models_share_a_job_under_prefixes(job, client):
    models, data = [network(), network()], batches(3)
    references = copy.deepcopy(models)
    for name, model, reference in zip("ab", models, references, strict=True):
        fit(model, pst.SGD(client, model, lr=0.1, prefix=f"{name}."), data)
        fit(reference, torch.optim.SGD(reference.parameters(), lr=0.1), data)
    assert_close([job.value("a.0.weight"), job.value("b.0.weight")], [r[0].weight for r in references])
