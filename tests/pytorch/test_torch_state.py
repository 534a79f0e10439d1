"""The state_dict on the servers: buffers, frozen and tied parameters, exports and evaluators."""

import copy
import gc

import pytest
from support.pytorch import Job, assert_same_state, psclient, pst, torch

nn = torch.nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv1d(2, 3, 3, bias=False), nn.BatchNorm1d(3)
        self.frozen = nn.Linear(6, 6).requires_grad_(False)
        self.first, self.second = nn.Linear(6, 6), nn.Linear(6, 6)
        self.second.weight = self.first.weight
        self.gain = nn.Parameter(torch.tensor(1.5))
        self.narrow = nn.Parameter(torch.randn(3).bfloat16(), requires_grad=False)
        self.register_buffer("mask", torch.rand(6) < 0.8)
        self.register_buffer("seen", torch.tensor(2**60 + 1))
        self.register_buffer("nothing", torch.empty(0))
        self.register_buffer("bounds", torch.tensor([-torch.inf, torch.inf]))
        self.register_buffer("scratch", torch.randn(1), persistent=False)

    def forward(self, x):
        self.seen = self.seen + len(x) * self.training
        x = self.frozen(self.norm(self.convolution(x)).flatten(1))
        return self.second(self.first(x).tanh()) * self.mask * self.gain


def fit(model, optimizer, data):
    for x in data:
        optimizer.zero_grad()
        model(x).sub(1).square().mean().backward()
        optimizer.step()


def exported(job, directory):
    from safetensors.torch import load_file

    job.cluster.psctl("export", directory / "model.safetensors")
    return load_file(directory / "model.safetensors")


def test_the_export_of_a_model_with_batch_norm_loads_strictly_and_predicts_the_same(job, tmp_path):
    models, data, x = [Net(), Net()], torch.randn(2, 10, 8, 2, 4), torch.randn(5, 2, 4)
    job.run(lambda client, model: fit(model, pst.AdamW(client, model, lr=0.01), data[client.rank]), *models)
    state, loaded = exported(job, tmp_path), Net()
    loaded.load_state_dict(state, strict=True)
    assert torch.equal(loaded.eval()(x), models[0].eval()(x))
    torch.testing.assert_close(state, dict(models[0].state_dict()), rtol=0, atol=0)
    assert (loaded.norm.num_batches_tracked.item(), loaded.seen.item()) == (10, 2**60 + 81)


def test_buffers_and_tied_and_frozen_parameters_end_as_in_torch_also_across_runs(job):
    reference, data = Net(), torch.randn(8, 8, 2, 4)
    model = copy.deepcopy(reference)
    settings = dict(lr=0.05, momentum=0.9, weight_decay=0.1)
    optimizer = torch.optim.SGD(reference.parameters(), **settings)
    fit(reference, optimizer, data[:6])
    reference.frozen.requires_grad_()
    fit(reference, optimizer, data[6:])

    def resume(client, model):
        fit(model, optimizer := pst.SGD(client, model, **settings), data[4:6])
        model.frozen.requires_grad_()
        fit(model, optimizer, data[6:])

    job.run(lambda client, model: fit(model, pst.SGD(client, model, **settings), data[:4]), model)
    job.run(resume, model := Net())
    assert_same_state(model, reference)


def test_parameters_in_no_group_are_plain_storage_and_follow_changes(job, client):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2).requires_grad_(False))
    optimizer = pst.Adam(client, model, model[0].parameters())
    nn.init.constant_(model[1].bias, 4)
    optimizer.step()
    assert [info.name for info in client.list() if not info.optimizer] == ["1.bias", "1.weight"]
    assert job.value("1.bias").tolist() == [4, 4]


def test_the_export_of_tables_loads_strictly_and_predicts_the_same_in_another_job(job, client, tmp_path):
    def network():
        return nn.Sequential(pst.EmbeddingBag(None, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))

    model, data = network(), torch.randint(2**40, (3, 8, 2))
    fit(model, pst.Adam(client, model, lr=0.1), data)
    state, loaded = exported(job, tmp_path), network()
    assert state.keys() == model.state_dict().keys()
    loaded.load_state_dict(state, strict=True)
    known_and_new = torch.cat([data[0], torch.tensor([[5, 6]])])

    def predict(client, loaded):
        pst.Adam(client, loaded)
        return loaded.eval()(known_and_new)

    assert torch.equal(Job(job.cluster, "other").run(predict, loaded)[0], model.eval()(known_and_new))


def test_an_observer_follows_the_training_and_creates_nothing(job, client):
    def network(width=4):
        return nn.Sequential(pst.Embedding(None, width), nn.BatchNorm1d(width), nn.Linear(width, 2))

    model, watched, observer = network(), network().eval(), job.connect(observer=True)
    optimizer, ids = pst.Adam(client, model, lr=0.1), torch.arange(20)
    replica = pst.Replica(observer, watched)
    for _ in range(2):
        fit(model.train(), optimizer, [ids[:8]])
        assert not torch.equal(watched(ids), model.eval()(ids))
        replica.pull()
        assert torch.equal(watched(ids), model(ids))
    with pytest.raises(psclient.ConflictError, match="'0.weight' is a table of width 4, but .* width 5"):
        pst.Replica(observer, network(5))
    with pytest.raises(psclient.ConflictError, match=r"'2.weight' is float32 \[2, 4\], but float32 \[4, 2\]"):
        pst.Replica(observer, nn.Linear(2, 4), prefix="2.")
    with pytest.raises(psclient.NotFoundError, match="'weight'"):
        pst.Replica(observer, nn.Linear(1, 1))
    with pytest.raises(psclient.MisuseError, match="use a Replica"):
        pst.SGD(observer, watched)
    assert job.rows() == {"0.weight": 8}
    assert len(observer.list()) == 8


def test_a_change_to_a_parameter_is_never_lost_silently_and_push_keeps_that_of_rank_0(job):
    def train(client, model):
        optimizer = pst.SGD(client, model, lr=1)
        model.load_state_dict({"weight": torch.full((1, 1), 5.0 + client.rank)})
        with pytest.raises(psclient.MisuseError, match=r"'weight' was changed here.*push\(\)"):
            optimizer.step()
        optimizer.push()
        model(torch.ones(1)).backward()
        optimizer.step()
        return model.weight.item()

    assert job.run(train, nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False)) == [4, 4]


def test_new_values_arrive_in_the_parameters_own_memory_and_autograd_knows(client):
    model = nn.Linear(2, 2)
    address, optimizer = model.weight.data_ptr(), pst.SGD(client, model)
    loss = model.weight.square().sum()
    optimizer.step()
    assert model.weight.data_ptr() == address
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    "share", [lambda weight: weight.detach()[1:], lambda weight: weight.detach().numpy()[1:]]
)
def test_a_view_of_a_large_parameter_goes_on_showing_its_values(client, share):
    model = nn.Linear(1024, 512)
    view, old = share(model.weight), model.weight.detach().clone()
    fit(model, pst.SGD(client, model, lr=0.1), torch.randn(1, 4, 1024))
    assert not torch.equal(model.weight, old)
    assert torch.equal(torch.as_tensor(view), model.weight[1:])


def test_a_model_that_was_filled_in_inference_mode_can_be_trained(job, client):
    model = nn.Linear(1024, 512)
    pst.SGD(client, copy.deepcopy(model), lr=0.1)
    with torch.inference_mode():
        pst.Replica(job.connect(observer=True), model)
    model(torch.ones(1024, requires_grad=True)).sum().backward()
    assert torch.equal(model.weight.grad, torch.ones(512, 1024))


def test_a_parameter_in_a_buffer_is_saved_alone_and_copied_like_any_other(client, tmp_path):
    model = nn.Sequential(nn.Linear(1024, 512), nn.Linear(512, 1024))
    fit(model, pst.SGD(client, model, lr=0.1), torch.randn(1, 4, 1024))
    torch.save(model[0].weight, tmp_path / "weight.pt")
    assert (tmp_path / "weight.pt").stat().st_size < 1.1 * model[0].weight.nbytes
    assert torch.equal(torch.load(tmp_path / "weight.pt"), model[0].weight)
    assert_same_state(copy.deepcopy(model), model)
    assert model.share_memory()[0].weight.is_shared()


class Extra(nn.Linear):
    def get_extra_state(self):
        return {"note": 1}


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: nn.Linear(2, 2).double(), "'weight' is torch.float64, but psd trains float32"),
        (lambda: nn.Linear(2, 2).bfloat16(), "'weight' is torch.bfloat16, but psd trains float32"),
        (lambda: nn.Conv2d(2, 2, 2).to(memory_format=torch.channels_last), "'weight' is not contiguous"),
        (lambda: nn.LazyLinear(2), "'weight' has no values yet"),
        (lambda: nn.Linear(2, 2, device="meta"), "'weight' has no values yet"),
        (lambda: Extra(2, 2), "'_extra_state' is in the state_dict, but is neither"),
    ],
)
def test_a_model_that_would_need_a_silent_copy_is_refused_before_anything_is_declared(client, make, message):
    with pytest.raises(psclient.InvalidError, match=message):
        pst.SGD(client, make())
    assert client.list() == []


@pytest.mark.parametrize(
    "convert, message",
    [(dict(dtype=torch.float64), "float64"), (dict(memory_format=torch.channels_last), "contiguous")],
)
def test_so_is_a_model_that_is_converted_later(client, convert, message):
    optimizer = pst.SGD(client, model := nn.Conv2d(2, 2, 2))
    model.to(**convert)
    with pytest.raises(psclient.InvalidError, match=message):
        optimizer.step()


def test_so_is_a_buffer_that_changes_its_size(client):
    optimizer = pst.SGD(client, model := nn.BatchNorm1d(2))
    model.running_mean = torch.zeros(3)
    with pytest.raises(psclient.InvalidError, match="running_mean"):
        optimizer.step()


def test_what_the_optimizer_cannot_do_is_an_error_that_says_so(client):
    model = nn.Embedding(3, 2, sparse=True)
    with pytest.raises(TypeError, match="the client and the model"):
        pst.SGD(client, model.parameters())
    with pytest.raises(TypeError, match="sgd has no setting 'fused'"):
        pst.SGD(client, model, fused=True)
    with pytest.raises(ValueError, match="no maximize=True"):
        pst.SGD(client, model, [{"params": model.parameters(), "maximize": True}])
    with pytest.raises(ValueError, match="not 'lion'"):
        pst.SGD(client, model, [{"params": model.parameters(), "optimizer": "lion"}])
    with pytest.raises(ValueError, match="not in the model's state_dict"):
        pst.SGD(client, model, nn.Linear(1, 1).parameters())
    with pytest.raises(ValueError, match="lr"):
        pst.SGD(client, model, lr=-1)

    optimizer = pst.SGD(client, model)
    with pytest.raises(psclient.MisuseError, match="give this group to the constructor"):
        optimizer.add_param_group({"params": nn.Linear(1, 1).parameters()})
    with pytest.raises(ValueError, match="cannot be moved"):
        optimizer.load_state_dict(torch.optim.Adagrad(model.parameters()).state_dict())
    model(torch.tensor([1])).sum().backward()
    with pytest.raises(ValueError, match="'weight' has a sparse gradient"):
        optimizer.step()
    torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10)
    with pytest.raises(ValueError, match="momentum was turned on, perhaps by a scheduler"):
        optimizer.step()
    assert optimizer.steps == 0

    early, scaler = (
        pst.SGD(client, model := nn.Linear(1, 1), prefix="early.", send_in_backward=True),
        torch.amp.GradScaler("cpu"),
    )
    with pytest.raises(psclient.MisuseError, match="before they can be clipped"):
        early.clip_grad_norm_(1)
    scaler.scale(model(torch.ones(1))).backward()
    with pytest.raises(psclient.MisuseError, match="GradScaler"):
        scaler.step(early)


class Numbers(torch.utils.data.Dataset):
    def __init__(self, module, look_up=False):
        self.module, self.look_up = module, look_up

    def __len__(self):
        return 8

    def __getitem__(self, index):
        gc.collect(0)
        return self.module(torch.tensor(index)) if self.look_up else index


def loader(dataset, workers):
    return torch.utils.data.DataLoader(dataset, 2, num_workers=workers, multiprocessing_context="fork")


def test_data_loader_workers_that_fork_and_exit_do_no_harm(client):
    optimizer = pst.SGD(client, module := pst.Embedding(8, 1, init="zeros"), lr=1)
    for _ in range(2):
        module.prefetch(torch.tensor([0, 1]))
        for ids in loader(Numbers(module), 2):
            module(ids).sum().backward()
            optimizer.step()
    with pytest.raises(psclient.MisuseError, match="fork"):
        next(iter(loader(Numbers(module, look_up=True), 1)))
    assert module(torch.arange(8)).flatten().tolist() == [-2] * 8
