"""An embedding's `weight`, which is read and written as torch.nn's is, and the ids that it takes."""

import copy
import importlib
import pickle

import numpy as np
import pytest
from support.pytorch import assert_close, psclient, pst, torch

nn, tensor = torch.nn, torch.tensor
ROWS = tensor([[1.0, 0], [0, 2], [3, 3]])


def stored(job, ids, name="weight"):
    with job.connect(observer=True) as observer:
        return torch.from_numpy(observer.open(name).prefetch(ids).result())


def step(optimizer, module, ids):
    optimizer.zero_grad()
    module(tensor(ids)).sum().backward()
    optimizer.step()


def test_our_embeddings_are_torchs_and_have_their_shape():
    embedding, bag = pst.Embedding(10**12, 4), pst.EmbeddingBag(7, 3)
    assert isinstance(embedding, nn.Embedding) and isinstance(bag, nn.EmbeddingBag)
    assert isinstance(embedding.weight, nn.Parameter)
    assert (embedding.weight.shape, embedding.weight.size(0), len(bag.weight)) == ((10**12, 4), 10**12, 7)
    assert sum(parameter.numel() for parameter in bag.parameters()) == 21


@pytest.mark.parametrize("attached", [False, True])
def test_all_items_are_scored_through_the_weight(client, attached):
    module = pst.Embedding.from_pretrained(ROWS, freeze=False)
    if attached:
        pst.SGD(client, module)
    with torch.no_grad():
        assert (tensor([[1.0, 1]]) @ module.weight.T).tolist() == [[1, 2, 6]]
    assert module.weight.detach().numpy().tolist() == module.weight.tolist() == ROWS.tolist()


def test_the_weight_has_the_initial_values_of_untrained_ids_and_creates_no_rows(job, client):
    optimizer = pst.SGD(client, module := pst.Embedding(4, 2, padding_idx=3), lr=1)
    step(optimizer, module, [1])
    with torch.no_grad():
        assert torch.equal(module.weight, module(torch.arange(4)))
    step(optimizer, module, [1])
    assert job.rows() == {"weight": 1}
    assert torch.equal(module.weight.detach()[:3], stored(job, [0, 1, 2]))
    assert [part.tolist() for part in module.rows()] == [[1], stored(job, [1]).tolist()]


def test_a_weight_without_values_says_so(client):
    with pytest.raises(psclient.MisuseError, match="no table yet"), torch.no_grad():
        pst.Embedding(3, 2).weight.sum()
    with pytest.raises(psclient.MisuseError, match="no table yet"):
        pst.Embedding(3, 2).weight.data.mul_(2)
    pst.SGD(client, module := pst.Embedding(None, 2))
    for read in torch.sum, lambda weight: weight[0], lambda weight: (weight.data * 2).tolist():
        with pytest.raises(psclient.InvalidError, match=r"a row for every int64.*rows\(\)"):
            read(module.weight)
    with pytest.raises(psclient.InvalidError, match="init="):
        nn.init.zeros_(module.weight)


def assign_data(module):
    module.weight.data = ROWS.clone()


def assign_parameter(module):
    module.weight = nn.Parameter(ROWS.clone())


def through_a_view(module):
    module.weight.data.normal_(0, 0.02)
    module.weight.data[1].zero_()


def through_numpy(module):
    nn.init.ones_(module.weight)
    module.weight.detach().numpy()[2] = 5


@torch.no_grad()
def by_index(module):
    module.weight = nn.Parameter(ROWS.clone())
    module.weight[0] = 9
    module.weight *= 2


INITIALIZERS = "normal uniform zeros ones eye orthogonal trunc_normal xavier_uniform xavier_normal".split()
INITIALIZERS += "kaiming_uniform kaiming_normal".split()
WRITES = {name: lambda m, name=name: getattr(nn.init, f"{name}_")(m.weight) for name in INITIALIZERS}
WRITES |= {"constant": lambda module: nn.init.constant_(module.weight, 3)}
WRITES |= {
    write.__name__: write
    for write in (assign_data, assign_parameter, through_a_view, through_numpy, by_index)
}


@pytest.mark.parametrize("when", ["before", "after"])
def test_the_weight_is_set_as_torchs_is_before_or_after_the_optimizer_exists(job, client, when):
    for name, write in WRITES.items():
        ours, theirs = pst.Embedding(3, 2), nn.Embedding(3, 2)
        optimizer = pst.SGD(client, ours, lr=1, prefix=f"{name}.") if when == "after" else None
        for module in ours, theirs:
            torch.manual_seed(1)
            write(module)
        optimizer = optimizer or pst.SGD(client, ours, lr=1, prefix=f"{name}.")
        assert torch.equal(ours(torch.arange(3)), theirs.weight), name
        step(optimizer, ours, [2])
        step(torch.optim.SGD(theirs.parameters(), lr=1), theirs, [2])
        assert torch.equal(stored(job, [0, 1, 2], f"{name}.weight"), theirs.weight), name


def test_a_change_to_one_row_writes_that_row_alone(job, client):
    optimizer = pst.SGD(client, module := pst.Embedding(1000, 1, init="zeros"), lr=1)
    module.weight.data[7] += 2.5
    module.weight.data *= 2
    step(optimizer, module, [7, 8])
    assert [part.flatten().tolist() for part in module.rows()] == [[7, 8], [4, -1]]


def test_a_view_that_is_kept_stays_current_and_can_be_written(job, client):
    optimizer = pst.SGD(client, module := pst.Embedding(2, 1, init="zeros"), lr=1)
    view = module.weight.data[1]
    step(optimizer, module, [1])
    assert view.item() == -1
    view *= 10
    step(optimizer, module, [1])
    assert view.item() == stored(job, [1]).item() == -11
    module.load_state_dict({"weight.ids": tensor([0]), "weight.values": tensor([[4.0]])})
    assert view.item() == 0


def test_several_trainers_set_a_weight_freely_but_push_a_change_that_builds_on_its_values(job):
    def train(client, module):
        optimizer = pst.SGD(client, module, lr=1)
        nn.init.constant_(module.weight, 9)
        step(optimizer, module, [0])
        module.weight.data.mul_(0.5)
        with pytest.raises(psclient.MisuseError, match=r"push\(\) in every trainer"):
            optimizer.step()
        optimizer.push()
        return module.weight.flatten().tolist()

    assert job.run(train, pst.Embedding(2, 1), pst.Embedding(2, 1)) == [[4, 4.5]] * 2


@pytest.mark.parametrize(
    "options, write",
    [
        ({}, lambda weight: setattr(weight, "data", weight.data * 0.5)),
        (dict(mode="async"), nn.init.zeros_),
        (dict(trainers=1, elastic=True), lambda weight: weight.data.add_(1)),
    ],
    ids=["built on a read", "async", "elastic"],
)
def test_a_step_stores_no_rows_that_another_trainer_might_undo_or_redo(job, options, write):
    client = job.connect(**dict(rank=0, trainers=2) | options)
    if client.trainers == 2:
        job.connect(rank=1, trainers=2, **options)
    optimizer = pst.SGD(client, module := pst.Embedding(2, 1, init="constant(val=8)"))
    write(module.weight)
    with pytest.raises(psclient.MisuseError, match=r"push\(\) in every trainer"):
        optimizer.step()
    with pytest.warns(UserWarning, match="'weight' are not in job"):
        client.complete()
    assert stored(job, [0]).item() == 8


def test_swapping_data_in_and_out_keeps_the_trained_rows(job, client):
    optimizer = pst.SGD(client, module := pst.Embedding(2, 1, init="zeros"), lr=1)
    step(optimizer, module, [0])
    backup, module.weight.data = module.weight.data, torch.full((2, 1), 5.0)
    assert module(tensor(0)).item() == 5
    module.weight.data = backup
    step(optimizer, module, [1])
    assert stored(job, [0, 1]).tolist() == [[-1], [-1]]
    earlier, module.weight = module.weight, nn.Parameter(torch.ones(2, 1))
    with pytest.raises(psclient.MisuseError, match=r"keep weight.detach\(\).clone\(\)"):
        module.weight = earlier


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize("convert", [torch.tensor, torch.as_tensor, torch.zeros(1).new_tensor, torch.clone])
def test_a_tensor_that_is_made_from_the_weight_has_its_values(convert):
    assert convert(pst.Embedding.from_pretrained(ROWS).weight).tolist() == ROWS.tolist()


@pytest.mark.parametrize(
    "options, moved", [(dict(padding_idx=0), [-1, 4]), (dict(missing="zeros"), [-1, -1])]
)
def test_a_row_that_the_weight_shows_as_zeros_is_trained_from_those(client, options, moved):
    optimizer = pst.SGD(client, module := pst.Embedding(2, 1, init="constant(val=5)", **options), lr=1)
    module.weight.sum().backward()
    optimizer.step()
    assert module.weight.flatten().tolist() == moved


def test_rows_that_no_step_follows_are_stored_when_the_trainer_completes(job):
    def load(client, module):
        pst.SGD(client, module)
        module.load_state_dict({"weight": ROWS})

    job.run(load, pst.Embedding(3, 2))
    assert torch.equal(stored(job, [0, 1, 2]), ROWS)


def test_a_gradient_flows_through_the_weight(client):
    ours, theirs = (library.Embedding.from_pretrained(ROWS.clone(), freeze=False) for library in (pst, nn))
    for module, optimizer in (
        (ours, pst.SGD(client, ours, lr=0.1)),
        (theirs, torch.optim.SGD(theirs.parameters(), 0.1)),
    ):
        for _ in range(3):
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(tensor([0, 1])) @ module.weight.T, tensor([2, 0])).backward()
            optimizer.step()
    assert_close(ours.weight.detach(), theirs.weight)


@pytest.mark.parametrize(
    "write, expected",
    [
        (lambda weight: nn.init.normal_(weight, std=0.5), "normal(mean=0, std=0.5)"),
        (lambda weight: weight.data.uniform_(-1, 2), "uniform(a=-1, b=2)"),
        (lambda weight: nn.init.constant_(weight, 3), "constant(val=3)"),
        (nn.init.ones_, "constant(val=1)"),
        (nn.init.zeros_, "zeros"),
    ],
)
def test_without_a_number_of_rows_torch_nn_init_chooses_the_initializer(client, write, expected):
    write((module := pst.Embedding(None, 2)).weight)
    pst.SGD(client, module)
    assert client.list()[0].init == expected


@pytest.mark.parametrize("foreach", [False, True])
def test_no_other_optimizer_moves_the_rows(client, foreach):
    pst.SGD(client, module := pst.Embedding(3, 2))
    module(tensor([1])).sum().backward()  # its one row of gradient would be broadcast to all
    with pytest.raises(psclient.MisuseError, match="only the optimizers of psclient.torch"):
        torch.optim.SGD(module.parameters(), foreach=foreach).step()
    with pytest.raises(psclient.MisuseError, match="only the optimizers of psclient.torch"):
        module.weight.data -= module.weight.grad
    with pytest.raises(psclient.MisuseError, match="hook the module's output"):
        module.weight.register_hook(torch.zeros_like)
    with pytest.raises(psclient.MisuseError, match="no optimizer in backward"):
        importlib.import_module("torch.distributed.optim")._apply_optimizer_in_backward(
            torch.optim.SGD, module.parameters(), {}
        )


def test_a_subclass_chooses_its_initial_values_in_reset_parameters():
    class Sevens(pst.Embedding):
        def reset_parameters(self):
            nn.init.constant_(self.weight, 7)

    assert Sevens(2, 1).weight.tolist() == [[7], [7]]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_what_would_give_wrong_rows_is_refused(client):
    optimizer = pst.SGD(client, module := pst.Embedding(3, 2))
    if hasattr(torch.jit, "trace"):  # the newest PyTorch has none
        with pytest.raises(psclient.MisuseError, match="materialize"):
            torch.jit.trace(module, tensor([1]))
    with pytest.raises(RuntimeError, match="weight.ids has an id twice"):
        module.load_state_dict({"weight.ids": tensor([0, 2, 2]), "weight.values": ROWS})
    optimizer.state.clear()
    with pytest.raises(psclient.MisuseError, match='existing="overwrite"'):
        optimizer.step()


def test_a_tie_through_an_assigned_parameter_is_refused(client):
    model = nn.Sequential(pst.Embedding(3, 2), nn.Linear(2, 3))
    model[0].weight = model[1].weight
    with pytest.raises(psclient.InvalidError, match="tie a table to a dense tensor"):
        pst.SGD(client, model)
    model = nn.Sequential(pst.Embedding(3, 2), pst.Embedding(3, 2))
    model[0].weight = model[1].weight = shared = nn.Parameter(ROWS)
    with pytest.raises(psclient.InvalidError, match="assigned one Parameter"):
        pst.SGD(client, model)
    with pytest.raises(psclient.InvalidError, match=r"\[3, 2\], not \[2, 3\]"):
        model[0].weight = nn.Parameter(shared.T)


def test_an_embedding_without_its_table_is_pickled_and_copied_with_its_values():
    module = pst.Embedding.from_pretrained(ROWS)
    for twin in pickle.loads(pickle.dumps(module)), copy.deepcopy(module):
        twin.weight.data[0] = 8
        assert twin(tensor([0, 2])).tolist() == [[8, 8], [3, 3]] and not twin.weight.requires_grad
    assert torch.equal(module.weight, ROWS)


@pytest.mark.parametrize("inputs", ["all", "dense", "backward to dense"])
def test_asking_for_gradients_moves_no_row(client, inputs):
    model = nn.Sequential(pst.Embedding(2, 1, init="zeros"), nn.Linear(1, 1, bias=False))
    nn.init.constant_(model[1].weight, 3)
    optimizer = pst.SGD(client, model, lr=1)
    loss = model(tensor([1])).sum()
    if inputs == "all":
        rows, _ = torch.autograd.grad(loss, list(model.parameters()), retain_graph=True, allow_unused=True)
        assert rows.to_dense().tolist() == [[0], [3]]
    elif inputs == "dense":
        torch.autograd.grad(loss, [model[1].weight], retain_graph=True)
    else:
        loss.backward(inputs=[model[1].weight], retain_graph=True)
    loss.backward()
    optimizer.step()
    assert model[0].weight.tolist() == [[0], [-3]]


LARGE = 2**63 + 5


@pytest.mark.parametrize(
    "ids",
    [
        np.array([LARGE, 1], np.uint64),
        np.array([1, LARGE], ">u8")[::-1],
        torch.from_numpy(np.array([LARGE, 1], np.uint64)),
        [LARGE, 1],
        tensor([LARGE - 2**64, 0, 1])[::2],
    ],
    ids=["uint64", "reversed big-endian", "uint64 tensor", "list", "strided"],
)
def test_an_id_from_2_to_the_63_is_the_row_that_psctl_has_for_it(job, client, ids):
    optimizer = pst.SGD(client, module := pst.Embedding(None, 1, init="zeros"), lr=1)
    (module(ids).flatten() @ tensor([2.0, 3])).backward()
    optimizer.step()
    assert job.cluster.json("prefetch", "weight", "--ids", f"{LARGE},1") == [-2, -3]
    assert client.open("weight").prefetch(ids).result().tolist() == [[-2], [-3]]


@pytest.mark.parametrize("dtype", "int8 uint8 int16 uint16 int32 uint32".split())
def test_ids_and_offsets_have_any_integer_type(client, dtype):
    pst.SGD(client, module := pst.EmbeddingBag.from_pretrained(ROWS, mode="sum"))
    ids, offsets = np.array([0, 2, 1], dtype), np.array([0, 2], dtype)
    for convert in np.asarray, torch.from_numpy:
        assert module(convert(ids), convert(offsets)).tolist() == [[4, 3], [0, 2]]
        assert client.open("weight").prefetch_bags(convert(ids), convert(offsets)).result().tolist() == [
            [4, 3],
            [0, 2],
        ]


def test_missing_zeros_hides_the_initial_values_except_from_training(client):
    module = pst.Embedding(3, 1, init="constant(val=5)", missing="zeros")
    optimizer = pst.SGD(client, module, lr=1)
    assert module(tensor([0, 1])).flatten().tolist() == [5, 5]
    step(optimizer, module, [0])
    with torch.no_grad():
        assert module(tensor([0, 1])).flatten().tolist() == [4, 0]
    assert module.eval()(tensor([0, 1])).flatten().tolist() == [4, 0]
    assert module.weight.flatten().tolist() == [4, 0, 0]
