"""The collections against TorchRec's own. `tools/dev test slow` runs this in an environment that has it."""

import copy

import pytest
from support.pytorch import assert_close, pst, torch

torchrec = pytest.importorskip("torchrec")
pytestmark = pytest.mark.slow
nn, Jagged = torch.nn, torchrec.KeyedJaggedTensor
KEYS = ["unused", "seen", "user", "film"]


def configs(library=torchrec, mean="MEAN", widths=(8, 8, 8)):
    pooling = [library.PoolingType[name] for name in ("SUM", mean, "SUM")]
    features = [["user"], ["film", "seen"], ["seen"] if len(set(widths)) > 1 else []]
    return [
        library.EmbeddingBagConfig(50, width, name, feature_names=names, pooling=how)
        for width, name, names, how in zip(
            widths, ["users", "films", "unused"], features, pooling, strict=True
        )
    ]


def jagged(size, weights=False):
    lengths = torch.randint(4, (len(KEYS) * size,), dtype=torch.int32)
    ids = torch.randint(50, (int(lengths.sum()),), dtype=torch.int32)
    return Jagged(KEYS, ids, torch.rand(len(ids)) if weights else None, lengths)


def joined(parts):
    pieces = [part[key] for key in KEYS for part in parts]
    ids, lengths = [piece.values() for piece in pieces], [piece.lengths() for piece in pieces]
    return Jagged(KEYS, torch.cat(ids), lengths=torch.cat(lengths))


def dlrm(collection):
    from torchrec.models.dlrm import DLRM

    return DLRM(collection, 5, [16, 8], [16, 1])


@pytest.mark.parametrize("n_trainers", [1, 2])
@pytest.mark.parametrize("kind, settings", [("SGD", dict(lr=0.1)), ("Adagrad", dict(lr=0.05, eps=1e-3))])
def test_torchrecs_dlrm_trains_alike_over_50_steps(job, n_trainers, kind, settings):
    theirs = dlrm(torchrec.EmbeddingBagCollection(configs()))
    models, start = (
        [dlrm(pst.EmbeddingBagCollection(configs())) for _ in range(n_trainers)],
        copy.deepcopy(theirs.state_dict()),
    )
    for model in models:
        model.load_state_dict(start)
    data = [[(torch.randn(16, 5), jagged(16), torch.rand(16, 1).round()) for _ in models] for _ in range(50)]

    def fit(model, optimizer, batches):
        losses = []
        for dense, sparse, labels in batches:
            optimizer.zero_grad()
            losses.append(nn.functional.binary_cross_entropy_with_logits(model(dense, sparse), labels))
            losses[-1].backward()
            optimizer.step()
        return torch.stack(losses).detach()

    def train(client, model):
        losses = fit(
            model, getattr(pst, kind)(client, model, **settings), [step[client.rank] for step in data]
        )
        return losses, dict(model.state_dict())

    whole = [
        [
            join(list(parts))
            for join, parts in zip((torch.cat, joined, torch.cat), zip(*step, strict=True), strict=True)
        ]
        for step in data
    ]
    expected = fit(theirs, getattr(torch.optim, kind)(theirs.parameters(), **settings), whole)
    losses, states = zip(*job.run(train, *models), strict=True)
    assert_close(torch.stack(losses).mean(0), expected)
    for state in states:
        assert_close(state, dict(theirs.state_dict()))
    assert all((state[key] - start[key]).abs().max() > 1e-4 for key in start)
    dlrm(torchrec.EmbeddingBagCollection(configs())).load_state_dict(state)


def assert_same_keyed(actual, expected):
    assert type(actual) is torchrec.KeyedTensor
    assert (actual.keys(), actual.length_per_key()) == (expected.keys(), expected.length_per_key())
    assert_close(actual.values(), expected.values())


@pytest.mark.parametrize("library", [torchrec, pst])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_shared_features_weights_and_widths_give_the_same_keyed_tensor(client, library, is_weighted):
    options = dict(mean="SUM" if is_weighted else "MEAN", widths=(4, 12, 8))
    theirs = torchrec.EmbeddingBagCollection(configs(**options), is_weighted)
    ours = pst.EmbeddingBagCollection(configs(library, **options), is_weighted, torch.device("meta"))
    ours.load_state_dict(theirs.state_dict())
    assert_same_keyed(ours(features := jagged(6, weights=True)), theirs(features))
    optimizers = pst.SGD(client, ours, lr=1), torch.optim.SGD(theirs.parameters(), 1)
    for model, optimizer in zip((ours, theirs), optimizers, strict=True):
        model(features).values().sin().sum().backward()
        optimizer.step()
    ours.prefetch(features := jagged(5, weights=True))
    for model in ours, pst.materialize(ours):
        assert_same_keyed(model(features), theirs(features))
        assert_close(model(features.to_dict()), theirs(features).to_dict())


def test_a_jagged_tensor_without_even_an_offset_is_an_empty_batch(client):
    pst.SGD(client, model := pst.EmbeddingBagCollection([pst.EmbeddingBagConfig(5, 4, "tags")]))
    assert model({"tags": torchrec.JaggedTensor.empty(values_dtype=torch.int64)})["tags"].shape == (0, 4)


def test_a_batch_of_distinct_examples_is_expanded(client):
    theirs, ours = (library.EmbeddingBagCollection(configs()) for library in (torchrec, pst))
    ours.load_state_dict(theirs.state_dict())
    pst.SGD(client, ours)
    inverse = KEYS, torch.tensor([[0, 0, 0], [1, 0, 1], [0, 0, 0], [0, 1, 2]])
    features = Jagged(
        KEYS,
        torch.arange(8),
        lengths=torch.tensor([1, 2, 0, 1, 1, 2, 1]),
        stride_per_key_per_rank=[[1], [2], [1], [3]],
        inverse_indices=inverse,
    )
    assert_same_keyed(ours(features), theirs(features))


def test_an_embedding_collection_gives_the_same_jagged_tensors(client):
    def tables():
        return [
            torchrec.EmbeddingConfig(50, 4, "films", feature_names=["film", "seen"]),
            torchrec.EmbeddingConfig(50, 4, "seen"),
        ]

    theirs, ours = (library.EmbeddingCollection(tables(), need_indices=True) for library in (torchrec, pst))
    ours.load_state_dict(theirs.state_dict())
    assert ours.embedding_names_by_table() == theirs.embedding_names_by_table()
    optimizers = pst.SGD(client, ours, lr=1), torch.optim.SGD(theirs.parameters(), 1)
    for features in jagged(6), jagged(3):
        results = []
        for model, optimizer in zip((ours, theirs), optimizers, strict=True):
            optimizer.zero_grad()
            output = model(features)
            results.append(
                {key: (rows.values(), rows.lengths(), rows.weights()) for key, rows in output.items()}
            )
            sum(rows.values().sin().sum() for rows in output.values()).backward()
            optimizer.step()
        assert_close(*results)
    theirs.load_state_dict(ours.state_dict())


def test_torchrecs_default_initializer_makes_no_rows(job, client):
    pst.SGD(client, pst.EmbeddingBagCollection([torchrec.EmbeddingBagConfig(10**10, 4, "vast")]))
    assert (client.list()[0].init, job.rows()) == (
        "uniform(a=-1e-05, b=1e-05)",
        {"embedding_bags.vast.weight": 0},
    )
