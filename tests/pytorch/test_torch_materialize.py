"""materialize(): a plain model that predicts as the live one does, for ids that were trained and for
others."""

import inspect
import subprocess
import sys

import pytest
from support.pytorch import assert_close, data_parallel, psclient, pst, torch

nn, tensor = torch.nn, torch.tensor


class Model(nn.Module):
    def __init__(self, count, **options):
        super().__init__()
        self.users = pst.Embedding(count, 3, padding_idx=4, **options)
        self.tied = pst.EmbeddingBag(count, 3, mode="mean", padding_idx=4)
        self.tied.weight = self.users.weight
        missing = options.get("missing", "init")
        self.bags = pst.EmbeddingBagCollection(
            [pst.EmbeddingBagConfig(count, 3, "films", feature_names=["item", "seen"], missing=missing)]
        )
        self.lines = pst.EmbeddingCollection([pst.EmbeddingConfig(count, 3, "item", missing=missing)])
        self.top = nn.Sequential(nn.BatchNorm1d(15), nn.Linear(15, 1))

    def forward(self, ids, seen, offsets):
        features = {"item": ids, "seen": (seen, offsets)}
        parts = [
            self.users(ids),
            self.tied(seen, offsets),
            *self.bags(features).values(),
            self.lines(features)["item"],
        ]
        return self.top(torch.cat(parts, 1))


TRAINED = tensor([0, 1, 2]), tensor([1, 4, 2, 2]), tensor([0, 2, 2])
SERVED = tensor([1, 4, 7, 9]), tensor([9, 4, 0, 2, 8]), tensor([0, 0, 3, 4])


def trained(client, model):
    optimizer = pst.Adam(client, model, lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        model(*TRAINED).sin().sum().backward()
        optimizer.step()
    with torch.no_grad():
        return model.eval()(*SERVED)


@pytest.mark.parametrize("count", [10, None])
@pytest.mark.parametrize(
    "options", [{}, dict(missing="zeros"), dict(storage="bfloat16", seed=2**63 + 1)], ids=str
)
def test_it_predicts_the_same_from_the_servers_and_from_an_export(job, client, tmp_path, count, options):
    expected = trained(client, model := Model(count, **options))
    job.cluster.psctl("export", tmp_path / "model.safetensors")
    plain = pst.materialize(model)
    client.complete()
    client.close()
    from_file = pst.materialize(Model(count, **options).eval(), tmp_path / "model.safetensors")
    for each in plain, from_file:
        assert_close(each(*SERVED), expected)
        assert each.tied.weight is each.users.weight
        assert count is None or type(each.users) is nn.Embedding


@pytest.mark.parametrize(
    "init", ["normal(mean=1, std=3)", "uniform(a=-2, b=0.1)", "constant(val=0.3)", "zeros"]
)
def test_initial_values_have_the_servers_bits(client, init):
    pst.SGD(client, module := pst.Embedding(None, 33, init=init, seed=5), prefix="größe.")
    ids = torch.randint(-(2**63), 2**63 - 1, (3, 1000))
    assert torch.equal(pst.materialize(module)(ids), module(ids))


def test_an_untrained_id_is_served_as_it_was_evaluated_under_any_attribute(client):
    pst.SGD(client, model := nn.ModuleDict({"emb": pst.Embedding(2, 1)}))
    served = nn.ModuleDict({"other": pst.materialize(model)["emb"]})
    assert served["other"](tensor(1)).item() == model["emb"](tensor(1)).item() != 0


WITHOUT_PSCLIENT = """
import io, sys, torch
sys.modules["psclient"] = None
sys.modules["test_torch_materialize"] = sys.modules["__main__"]
exec("from torch import nn\\n" + sys.argv[3])  # the model's own class
model, inputs, expected = torch.load(sys.argv[1], weights_only=False)
torch.save(model, again := io.BytesIO())
saved_again = torch.load(io.BytesIO(again.getvalue()), weights_only=False)
for each in model, saved_again, torch.export.load(sys.argv[2]).module():
    torch.testing.assert_close(each(*inputs), expected)
"""


@pytest.mark.slow
@pytest.mark.parametrize("count", [10, None])
def test_it_is_saved_and_exported_and_runs_without_psclient(client, tmp_path, count):
    expected = trained(client, model := Model(count))
    model.top = torch.compile(model.top)
    plain = pst.materialize(data_parallel(model).eval())
    torch.save((plain, SERVED, expected), tmp_path / "model.pt")
    batch, length = (
        torch.export.Dim("batch", min=2, max=1 << 20),
        torch.export.Dim("length", min=2, max=1 << 20),
    )
    program = torch.export.export(plain, TRAINED, dynamic_shapes=[{0: batch}, {0: length}, {0: batch}])
    torch.export.save(program, tmp_path / "model.pt2")
    files = tmp_path / "model.pt", tmp_path / "model.pt2"
    subprocess.run([sys.executable, "-c", WITHOUT_PSCLIENT, *files, inspect.getsource(Model)], check=True)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("padding", [None, 4])
def test_bags_pool_alike_in_every_mode(client, mode, padding):
    pst.SGD(client, module := pst.EmbeddingBag(None, 3, mode=mode, padding_idx=padding))
    for arguments in (tensor([4, 4, 9, 4, 2, 2]), tensor([0, 2, 2])), (tensor([[4, 1], [3, 5]]),):
        assert_close(pst.materialize(module)(*arguments), module(*arguments))


def test_a_vast_table_with_few_rows_stays_small(client):
    optimizer = pst.SGD(client, module := pst.Embedding(2**40, 2), lr=1)
    module(ids := tensor([2**39, 3]))[0].sum().backward()
    optimizer.step()
    assert torch.equal(pst.materialize(module)(ids), module(ids))


def test_a_loaded_model_needs_no_server_and_predicts_the_same_under_another_name(client):
    optimizer = pst.SGD(client, module := pst.Embedding(None, 2), lr=1, prefix="somewhere.")
    module(tensor([1])).sum().backward()
    optimizer.step()
    (loaded := pst.Embedding(None, 2)).load_state_dict(module.state_dict())
    assert torch.equal(loaded(ids := tensor([1, 2])), module(ids))
    assert torch.equal(pst.materialize(loaded)(ids), module(ids))


def test_an_embedding_that_does_more_than_look_up_is_refused():
    class Scaled(pst.Embedding):
        def forward(self, ids):
            return super().forward(ids) * 10

    (hooked := pst.Embedding.from_pretrained(torch.ones(2, 2))).register_forward_hook(
        lambda *given: given[2] * 10
    )
    for module in Scaled.from_pretrained(torch.ones(2, 2)), hooked:
        with pytest.raises(psclient.InvalidError, match="a module around it"):
            pst.materialize(module)


def test_a_file_of_another_model_is_refused(job, client, tmp_path):
    pst.SGD(client, nn.Sequential(pst.Embedding(None, 2), nn.Linear(2, 1)), prefix="a.")
    job.cluster.psctl("export", path := tmp_path / "model.safetensors")
    with pytest.raises(psclient.NotFoundError, match="has no '0.weight', but such names as 'a.0.weight.ids'"):
        pst.materialize(nn.Sequential(pst.Embedding(None, 2)), path)
    with pytest.raises(psclient.ConflictError, match=r"'a.0.weight' is \[0, 2\]"):
        pst.materialize(nn.Sequential(pst.Embedding(None, 3)), path, prefix="a.")
    with pytest.raises(psclient.MisuseError, match="has no table"):
        pst.materialize(pst.Embedding(None, 2))
