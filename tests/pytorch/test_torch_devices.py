"""Models on a device, against torch.nn's on the CPU. The tests for `cuda` are skipped without a GPU."""

import copy
import functools
import io
import types

import pytest
from support.pytorch import assert_close, no_warnings, psclient, pst, run_in_processes, torch
from torch.utils._pytree import tree_map_only

nn = torch.nn
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@functools.cache
def init_lazy_device():
    """PyTorch's lazy device needs no hardware, and like a GPU's its tensors have no host memory."""
    pytest.importorskip("torch._lazy.ts_backend").init()


def split_by_narrowing(tensor, sizes, dim=0):
    """The lazy device's own split gives parts whose results are on the CPU."""
    return [tensor.narrow(dim, sum(sizes[:place]), size) for place, size in enumerate(sizes)]


@pytest.fixture(params=["cpu", "lazy", pytest.param("cuda", marks=needs_cuda)])
def device(request, monkeypatch):
    if request.param == "lazy":
        init_lazy_device()
        monkeypatch.setattr(torch.Tensor, "split_with_sizes", split_by_narrowing)
    return request.param


def on(device, tree):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), tree)


class Bags(nn.Module):
    """torch.nn's counterpart of a collection."""

    def __init__(self):
        super().__init__()
        self.embedding_bags = nn.ModuleDict({name: nn.EmbeddingBag(20, 4, mode="sum") for name in "ab"})

    def forward(self, features):
        return {name: bag(*features[name]) for name, bag in self.embedding_bags.items()}


class Lines(nn.Module):
    def __init__(self):
        super().__init__()
        self.embeddings = nn.ModuleDict({"ids": nn.Embedding(20, 4)})

    def forward(self, features):
        return {"ids": self.embeddings["ids"](features["ids"])}


class Net(nn.Module):
    """Has every kind of table, and a layer that is large enough for a shard to write in place."""

    def __init__(self, library):
        super().__init__()
        self.single, self.bag = (
            library.Embedding(20, 4, padding_idx=0),
            library.EmbeddingBag(20, 4, mode="sum"),
        )
        self.bags, self.lines = Bags(), Lines()
        if library is pst:
            self.bags = pst.EmbeddingBagCollection([pst.EmbeddingBagConfig(20, 4, n) for n in "ab"], True)
            self.lines = pst.EmbeddingCollection([pst.EmbeddingConfig(20, 4, "ids")])
        self.top = nn.Sequential(nn.Linear(20, 1024), nn.Tanh(), nn.Linear(1024, 1))
        self.register_buffer("count", torch.tensor(3))

    def forward(self, batch):
        self.count += self.training
        rows = self.single(batch["ids"]), self.bag(*batch["a"]), *self.bags(batch).values()
        return self.top(torch.cat([*rows, self.lines(batch)["ids"]], 1) / 4)


def batches(count=4):
    def bags():
        lengths = torch.randint(1, 4, (8,))
        return (
            torch.randint(20, (int(lengths.sum()),)),
            lengths.cumsum(0) - lengths,
            torch.rand(lengths.sum()),
        )

    return [{"ids": torch.randint(20, (8,)), "a": bags(), "b": bags()} for _ in range(count)]


def pair(device):
    ours, theirs = Net(pst), Net(nn)
    ours.load_state_dict(theirs.state_dict())
    return ours.to(device), theirs


def loss_of(model, batch):
    return (model(batch).float() - 1).square().mean()


def fit(model, optimizer, data, between=lambda model, batch: None):
    for batch in data:
        optimizer.zero_grad()
        loss_of(model, batch).backward()
        between(model, batch)
        optimizer.step()


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.02)


@torch.no_grad()
def assert_alike(ours, theirs, atol=1e-5):
    (batch,), weight = batches(1), ours.top[0].weight
    result, expected = ours.eval()(on(weight.device, batch)), theirs.eval()(on(theirs.count.device, batch))
    assert result.device == weight.device
    torch.testing.assert_close(result.cpu(), expected.cpu(), rtol=0, atol=atol)
    ours.train(), theirs.train()


HABITS = {
    "plain": lambda model, batch: None,
    "clipped": lambda model, batch: nn.utils.clip_grad_norm_(model.parameters(), 0.5),
    "accumulated": lambda model, batch: loss_of(model, batch).backward(),
    "penalized": lambda model, batch: model.bag.weight.square().sum().backward(),
}


@pytest.mark.parametrize("habit", HABITS)
def test_a_model_on_a_device_trains_as_torchs_does(job, client, device, habit):
    (ours, theirs), data = pair(device), batches()
    fit(ours, pst.SGD(client, ours, lr=0.02), on(device, data), HABITS[habit])
    fit(theirs, sgd(theirs), data, HABITS[habit])
    assert {parameter.device.type for parameter in ours.parameters()} == {device}
    assert_alike(ours, theirs)
    assert_close(job.value("top.0.weight"), theirs.top[0].weight)
    assert job.value("count") == theirs.count


@pytest.mark.parametrize("form", ["tensors", "arrays", "mixed"])
def test_the_inputs_of_tables_may_stay_on_the_host(client, device, form):
    """Loaded rows are local until the first step, so the collections take both of their ways."""
    (ours, theirs), data = pair(device), batches()
    optimizer = pst.SGD(client, ours, lr=0.02)
    ours.load_state_dict(theirs.state_dict())
    optimizer.load_state_dict(optimizer.state_dict())
    given = tree_map_only(torch.Tensor, torch.Tensor.numpy, data) if form == "arrays" else data
    if form == "mixed":
        given = [batch | {"b": (batch["b"][0].to(device), *batch["b"][1:])} for batch in data]
    fit(ours, optimizer, given)
    fit(theirs, sgd(theirs), data)
    assert_alike(ours, theirs)


@pytest.mark.parametrize("habit", ["plain", "accumulated"])
def test_gradients_leave_a_device_in_backward(client, device, habit, monkeypatch):
    monkeypatch.setattr(pst._early, "BUCKET", 4096)
    (ours, theirs), data = pair(device), batches()
    fit(ours, pst.SGD(client, ours, lr=0.02, send_in_backward=True), on(device, data), HABITS[habit])
    fit(theirs, sgd(theirs), data, HABITS[habit])
    assert_alike(ours, theirs)


def test_prefetching_changes_nothing_on_a_device(client, device):
    (ours, theirs), data = pair(device), batches()
    inputs = {
        ours.single: lambda b: b["ids"],
        ours.bag: lambda b: b["a"][0],
        ours.bags: dict,
        ours.lines: dict,
    }
    fit(ours, pst.SGD(client, ours, lr=0.02), pst.Prefetcher(on(device, data), inputs))
    fit(theirs, sgd(theirs), data)
    assert_alike(ours, theirs)


def test_a_state_dict_moves_between_devices(client, device):
    (ours, theirs), other, data = pair(device), Net(nn), batches()
    optimizer = pst.SGD(client, ours, lr=0.02)
    fit(ours, optimizer, on(device, data))
    fit(theirs, sgd(theirs), data)
    (copied := Net(pst).to(device)).load_state_dict(on(device, ours.state_dict()))
    assert_alike(copied, theirs)
    ours.load_state_dict(on(device, other.state_dict()))
    optimizer.push()
    fit(ours, optimizer, on(device, data))
    fit(other, sgd(other), data)
    assert_alike(ours, other)


def test_a_weight_is_read_and_set_on_its_device(client, device):
    (ours, theirs), data = pair(device), batches()
    for model, optimizer, given in (
        (ours, pst.SGD(client, ours, lr=0.02), on(device, data)),
        (theirs, sgd(theirs), data),
    ):
        with torch.no_grad():
            model.bag.weight.mul_(0.5)
            nn.init.constant_(model.bags.embedding_bags["a"].weight, 0.25)
        fit(model, optimizer, given)
    assert ours.bag.weight.detach().device.type == device
    assert_close(ours.bag.weight.cpu(), theirs.bag.weight)
    assert_alike(ours, theirs)


@pytest.mark.parametrize("count", [20, None])
def test_a_materialized_model_stays_on_its_device(job, client, device, count, tmp_path):
    model = nn.Sequential(pst.EmbeddingBag(count, 4, padding_idx=0), nn.Linear(4, 1)).to(device)
    fit(model, pst.SGD(client, model, lr=0.02), [torch.randint(10, (8, 3)).to(device)])
    job.cluster.psctl("export", file := tmp_path / "model.safetensors")
    ids = torch.arange(20).view(5, 4).to(device)
    for plain in pst.materialize(model), pst.materialize(model, file):
        assert {tensor.device.type for tensor in plain.state_dict().values()} == {device}
        assert_close(plain(ids).cpu(), model(ids).cpu())


def test_the_gradient_of_rows_moves_with_its_module(client, device):
    module, ids = pst.Embedding(4, 1, init="zeros"), torch.tensor([1, 2])
    optimizer = pst.SGD(client, module, lr=1)
    module(ids).sum().backward()
    assert module.to(device).weight.grad.device.type == device
    module(ids[1:]).sum().backward()
    optimizer.step()
    assert module.rows()[1].tolist() == [[-1], [-2]]


def bytes_moved(client):
    return sum(shard.bytes_sent + shard.bytes_received for shard in client.stats().shards)


@pytest.mark.parametrize("transport, in_place", [("shm", True), ("tcp", False)])
def test_shards_on_this_host_write_large_parameters_in_place(job, device, transport, in_place):
    reference, data = nn.Linear(1024, 512), torch.randn(3, 4, 1024)
    model, client = copy.deepcopy(reference).to(device), job.connect(rank=0, trainers=1, transports=transport)
    weight = model.weight
    optimizer = pst.SGD(client, model, lr=0.02)
    fit(model, optimizer, [x.to(device) for x in data])
    fit(reference, sgd(reference), data)
    before = bytes_moved(client)
    optimizer.pull()
    assert (bytes_moved(client) - before < weight.nbytes / 4) == in_place
    client.complete()
    client.close()
    assert model.weight is weight
    assert_close(weight.cpu(), reference.weight)


# ---- What the lazy device cannot do ----


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def real_device(request):
    return request.param


def test_a_model_may_move_after_its_optimizer_is_made(client, real_device):
    (ours, theirs), data = pair("cpu"), batches()
    optimizer = pst.SGD(client, ours, lr=0.02, send_in_backward=True)
    for device in real_device, "cpu", real_device:
        fit(ours.to(device), optimizer, on(device, data))
        fit(theirs, sgd(theirs), data)
    assert_alike(ours, theirs)


def test_a_model_may_move_between_backward_and_the_step(client, real_device):
    (ours, theirs), data = pair(real_device), batches(1)
    optimizer = pst.SGD(client, ours, lr=0.02)
    loss_of(ours, on(real_device, data[0])).backward()
    assert {parameter.grad.device.type for parameter in ours.cpu().parameters()} == {"cpu"}
    fit(theirs, sgd(theirs), data, HABITS["accumulated"])
    loss_of(ours, data[0]).backward()
    optimizer.step()
    assert_alike(ours, theirs)


def test_a_model_may_be_made_under_a_default_device(client, real_device):
    theirs, data = Net(nn), batches()
    with torch.device(real_device), no_warnings():
        (ours := Net(pst)).load_state_dict(theirs.state_dict())
        fit(ours, pst.SGD(client, ours, lr=0.02), on(real_device, data), HABITS["penalized"])
        plain = pst.materialize(ours)
    fit(theirs, sgd(theirs), data, HABITS["penalized"])
    assert_alike(plain, theirs)
    torch.save(plain, file := io.BytesIO())
    assert_alike(torch.load(io.BytesIO(file.getvalue()), "cpu", weights_only=False), theirs)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_and_a_grad_scaler_train_as_with_torchs_optimizer(client, real_device, dtype):
    (ours, theirs), data = pair(real_device), on(real_device, batches(6))
    scales = []
    for model, optimizer in (ours, pst.SGD(client, ours, lr=0.02)), (theirs.to(real_device), sgd(theirs)):
        scaler = torch.amp.GradScaler(real_device, init_scale=256)
        for number, batch in enumerate(data):
            optimizer.zero_grad()
            with torch.autocast(real_device, dtype):
                loss = loss_of(model, batch) * (torch.inf if number == 2 else 1)
            scaler.scale(loss).backward()
            if number % 2:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
        scales.append(scaler.get_scale())
    assert scales == [128, 128]
    assert_alike(ours, theirs, atol=5e-3)


def test_a_gradient_that_has_left_is_refused_and_a_bad_one_is_skipped(client, real_device):
    (ours, theirs), data = pair(real_device), batches()
    optimizer = pst.SGD(client, ours, lr=0.02, send_in_backward=True)
    loss_of(ours, data[0]).backward()
    with pytest.raises(psclient.MisuseError, match=r"step\(skip=True\)"):
        nn.utils.clip_grad_norm_(ours.parameters(), 1)
    optimizer.step(skip=True)
    (loss_of(ours, data[0]) * torch.nan).backward()
    with pytest.raises(psclient.NotFiniteError):
        optimizer.step()
    fit(ours, optimizer, data)
    fit(theirs, sgd(theirs), data)
    assert_alike(ours, theirs)


def test_two_trainers_share_a_device(job, real_device):
    (ours, theirs), data = pair(real_device), [batches(), batches()]

    def train(client, model):
        fit(model, pst.SGD(client, model, lr=0.02, send_in_backward=True), on(real_device, data[client.rank]))
        return pst.materialize(model)

    results = job.run(train, ours, copy.deepcopy(ours))
    for step in zip(*data, strict=True):
        theirs.zero_grad()
        (sum(loss_of(theirs, batch) for batch in step) / 2).backward()
        sgd(theirs).step()
    for result in results:
        assert_alike(result, theirs)


def test_local_sgd_with_a_rate_of_one_keeps_the_local_steps(job, client, real_device):
    reference, data = nn.Linear(256, 128), torch.randn(4, 4, 256)
    model = copy.deepcopy(reference).to(real_device)
    fit(model, pst.LocalSGD(client, model, sgd(model), every=2, lr=1, momentum=0), data.to(real_device))
    fit(reference, sgd(reference), data)
    assert_close(job.value("weight"), reference.weight)


UNDER_DDP = """
import json, sys, torch, psclient.torch as pst, psclient
with psclient.connect() as client:
    torch.distributed.init_process_group("gloo", sys.argv[1], rank=client.rank, world_size=2)
    model = torch.nn.Sequential(pst.Embedding(4, 1, init="constant(val=1)"), torch.nn.Linear(1, 1, False))
    torch.nn.init.ones_(model[1].weight)
    wrapped = torch.nn.parallel.DistributedDataParallel(model.to(sys.argv[2]))
    optimizer = pst.SGD(client, wrapped, lr=0.5)
    for _ in range(2):
        optimizer.zero_grad()
        wrapped(torch.tensor([client.rank], device=sys.argv[2])).backward()
        optimizer.step()
    print(json.dumps([model[0].weight.flatten().tolist(), model[1].weight.item()]))
"""


@needs_cuda
def test_distributed_data_parallel_takes_tables_on_a_gpu(job):
    assert run_in_processes(job, UNDER_DDP, 2, "cuda") == [[[0.625, 0.625, 1, 1], 0.125]] * 2


@needs_cuda
def test_tables_may_stay_on_the_cpu_under_layers_on_a_gpu(client):
    (ours, theirs), data = pair("cpu"), batches()
    ours.top.cuda().register_forward_pre_hook(lambda module, inputs: on("cuda", inputs))
    fit(ours, pst.SGD(client, ours, lr=0.02), data, HABITS["clipped"])
    fit(theirs, sgd(theirs), data, HABITS["clipped"])
    assert_close(ours(data[0]).cpu(), theirs(data[0]))


class Late(torch.autograd.Function):
    """Its gradient is written only after the stream has been busy for a while."""

    @staticmethod
    def forward(context, parameter):
        return parameter.clone()

    @staticmethod
    def backward(context, gradient):
        torch.cuda._sleep(100_000_000)
        return gradient * 1


@needs_cuda
@pytest.mark.parametrize("send_in_backward", [False, True])
def test_a_gradient_from_another_stream_is_waited_for(client, send_in_backward):
    model = nn.ParameterList(torch.zeros(size) for size in (2 << 20, 1 << 10)).cuda()
    optimizer, side = pst.SGD(client, model, lr=1, send_in_backward=send_in_backward), torch.cuda.Stream()
    for factor in 1, 2, 4:
        optimizer.zero_grad()
        first = model[0].sum()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            second = Late.apply(model[1]).sum()
        torch.cuda.current_stream().wait_stream(side)
        ((first + second) * factor).backward()
        optimizer.step()
    assert [parameter.unique().tolist() for parameter in model] == [[-7], [-7]]


@needs_cuda
def test_a_tables_gradient_from_another_stream_is_waited_for(client):
    table, ids, side = pst.Embedding(None, 2, init="zeros").cuda(), torch.tensor([3]), torch.cuda.Stream()
    optimizer = pst.SGD(client, table, lr=1)
    earlier = table(ids)  # keeps the weight's accumulator on this stream, as DistributedDataParallel does
    for factor in 1, 2, 4:
        with torch.cuda.stream(side):
            loss = Late.apply(table(ids)).sum()
        torch.cuda.current_stream().wait_stream(side)
        (loss * factor).backward()
        optimizer.step()
    assert (table(ids) - earlier).tolist() == [[-7, -7]]


@needs_cuda
def test_backward_may_send_from_the_cpu_and_a_gpu_at_once(client, monkeypatch):
    """Autograd has a thread for each device."""
    monkeypatch.setattr(pst._early, "BUCKET", 1 << 14)
    model = nn.ParameterList(torch.zeros(1024, device=device) for device in ["cpu", "cuda"] * 200)
    optimizer = pst.SGD(client, model, lr=1, send_in_backward=True)
    for _ in range(20):
        sum(parameter.sum().cpu() for parameter in model).backward()
        optimizer.step()
    assert torch.cat([parameter.cpu() for parameter in model]).unique().tolist() == [-20]


def test_a_bucket_may_leave_while_a_gradient_is_being_taken(client, monkeypatch):
    """As when the thread of another device fills the bucket."""
    model = nn.ParameterList(torch.zeros(2) for _ in range(3))
    optimizer, flushes = pst.SGD(client, model, lr=1, send_in_backward=True), []
    monkeypatch.setattr(pst._early, "stream_of", lambda gradient: flushes.append(optimizer._early.flush()))
    sum(parameter.sum() for parameter in model).backward()
    optimizer.step()
    assert len(flushes) == 3
    assert [parameter.tolist() for parameter in model] == [[-1, -1]] * 3


def test_each_gradient_waits_for_the_stream_that_it_was_made_on(client, monkeypatch):
    """The lazy device is given streams, of which none is ever current twice."""
    init_lazy_device()
    made, waited = [], []

    class Stream:
        def __init__(self):
            made.append(self)

        def synchronize(self):
            waited.append(self)

    model = nn.Sequential(pst.Embedding(None, 2), nn.Linear(2, 1)).to("lazy")
    optimizer = pst.SGD(client, model, lr=1, send_in_backward=True)
    monkeypatch.setattr(torch, "lazy", types.SimpleNamespace(current_stream=Stream), raising=False)
    model(torch.tensor([3])).sum().backward()
    assert len(made) == 3  # the rows, the weight and the bias
    assert set(waited) == set(made)
    optimizer.step()
