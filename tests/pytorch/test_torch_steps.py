"""One step() is one update, or an error: sending in backward, GradScaler and torch.distributed.checkpoint."""

import pytest
from support.pytorch import no_warnings, psclient, pst, torch

nn, tensor = torch.nn, torch.tensor


def scalar():
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    return model


def test_outside_a_sync_run_a_second_backward_is_refused_if_gradients_leave_in_it(job):
    model = scalar()
    optimizer = pst.Adam(job.connect(mode="async"), model, lr=1, send_in_backward=True)
    model(tensor([1.0])).backward()
    with pytest.raises(psclient.MisuseError, match="leave send_in_backward out"):
        model(tensor([2.0])).backward()
    optimizer.step()
    assert model.weight.item() == pytest.approx(-1)


@pytest.mark.parametrize("mode, on_arrival", [("async", False), ("sync", True)])
def test_rows_get_one_update_from_several_backward_passes(job, mode, on_arrival):
    module = pst.Embedding(1, 1, init="zeros", on_arrival=on_arrival)
    optimizer = pst.Adam(job.connect(mode=mode), module, lr=1, send_in_backward=True)
    for factor in 1, 2:
        (module(tensor([0])) * factor + module(tensor([0]))).backward()
    optimizer.step()
    assert module.weight.item() == pytest.approx(-1)


@pytest.mark.parametrize(
    "habit",
    [
        lambda model, optimizer: nn.utils.clip_grad_norm_(model.parameters(), 0.1),
        lambda model, optimizer: optimizer.zero_grad(),
        lambda model, optimizer: (model.zero_grad(), optimizer.step()),
        lambda model, optimizer: pst.SGD(optimizer.client, model),
        lambda model, optimizer: (
            (scaler := torch.amp.GradScaler("cpu")).scale(tensor(1.0)),
            scaler.step(optimizer),
        ),
    ],
    ids=["clip", "zero_grad", "the model's zero_grad", "new optimizer", "scaler"],
)
def test_what_needs_a_gradient_that_has_left_is_refused_and_the_batch_can_be_given_up(client, habit):
    optimizer = pst.SGD(client, model := scalar(), lr=1, send_in_backward=True)
    model(tensor([100.0])).backward()
    with pytest.raises(psclient.MisuseError, match=r"step\(skip=True\)"):
        habit(model, optimizer)
    optimizer.step(skip=True)
    model(tensor([1.0])).backward()
    optimizer.step()
    assert (model.weight.item(), model.weight.grad) == (-1, None)


def test_recovering_forgets_the_gradients_that_had_left(job, client):
    optimizer = pst.SGD(client, model := scalar(), lr=1, send_in_backward=True)
    client.checkpoint().result()
    model(tensor([100.0])).backward()
    client.wait()
    job.cluster.psctl("restore")
    client.recover()
    optimizer.pull()
    optimizer.zero_grad()
    model(tensor([1.0])).backward()
    optimizer.step()
    assert model.weight.item() == -1


@pytest.mark.slow
def test_a_whole_training_step_can_be_compiled(client):
    optimizer = pst.SGD(
        client, model := nn.Sequential(pst.Embedding(9, 1, init="zeros"), nn.Identity()), lr=1
    )

    @torch.compile(backend="aot_eager")
    def step(ids):
        optimizer.zero_grad()
        model(ids).sum().backward()
        optimizer.step()

    for _ in range(3):
        step(tensor([1, 2]))
    assert model[0].rows()[1].tolist() == [[-3], [-3]]


def test_gradients_of_many_buckets_all_count_once(client):
    model = nn.ParameterList(torch.zeros(1 << 20) for _ in range(5))
    optimizer = pst.SGD(client, model, lr=1, send_in_backward=True)
    for _ in range(2):
        sum(parameter.sum() * number for number, parameter in enumerate(model)).backward()
    optimizer.step()
    assert [parameter.unique().item() for parameter in model] == [0, -2, -4, -6, -8]


def test_once_the_client_has_left_backward_is_torchs_again(client):
    optimizer = pst.SGD(client, model := scalar(), send_in_backward=True)
    client.complete()
    optimizer.client.close()
    model(tensor([3.0])).backward()
    assert model.weight.grad.item() == 3


@pytest.mark.parametrize("is_retried", [False, True])
def test_a_step_that_raises_under_a_grad_scaler_leaves_no_scale_behind(client, is_retried):
    optimizer, scaler = pst.SGD(client, model := scalar(), lr=1), torch.amp.GradScaler("cpu")
    nn.init.constant_(model.weight, 5)
    scaler.scale(model(tensor([1.0]))).backward()
    with pytest.raises(psclient.MisuseError, match="was changed here"):
        scaler.step(optimizer)
    optimizer.push()
    if not is_retried:
        optimizer.zero_grad()
        scaler.scale(model(tensor([1.0]))).backward()
    scaler.step(optimizer)
    assert model.weight.item() == 4


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("count", [5, None])
def test_torch_distributed_checkpoint_takes_no_step_and_restores_the_model(job, client, tmp_path, count):
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    model = nn.Sequential(pst.Embedding(count, 1, init="constant(val=1)"), scalar())
    nn.init.ones_(model[1].weight)
    optimizer = pst.SGD(client, model, lr=0.5)

    def state():
        return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))

    def step(ids):
        optimizer.zero_grad()
        model(tensor(ids)).sum().backward()
        optimizer.step()

    def restore():
        checkpoint.load(loaded := state(), checkpoint_id=tmp_path / "saved", planner=pst.load_planner())
        set_state_dict(
            model, optimizer, model_state_dict=loaded["model"], optim_state_dict=loaded["optimizer"]
        )
        optimizer.push()

    state()
    assert optimizer.steps == 0
    step([0])
    checkpoint.save(state(), checkpoint_id=tmp_path / "saved")
    with pytest.warns() as warnings:
        restore()
        step([0, 1, 2])
        optimizer.param_groups[0]["lr"] = 9
        restore()
    (warning,) = (str(w.message) for w in warnings if "is not restored" in str(w.message))
    assert "saved at step 1 of job 'default'" in warning and "at step 2" in warning
    assert [part.tolist() for part in model[0].rows()] == [[0], [[0.5]]]
    assert (job.value("1.weight").item(), optimizer.param_groups[0]["lr"], optimizer.steps) == (0.5, 0.5, 2)


def test_an_optimizers_state_dict_loads_in_silence_only_where_the_servers_have_that_state(job):
    def first(client, model):
        optimizer = pst.Adam(client, model)
        optimizer.step()
        return optimizer.state_dict()

    (saved,) = job.run(first, scalar())
    with no_warnings():
        job.run(lambda client, model: pst.Adam(client, model).load_state_dict(saved), scalar())
    optimizer = pst.Adam(job.connect(), scalar(), existing="overwrite")
    with no_warnings():
        optimizer.load_state_dict(optimizer.state_dict())
    with pytest.warns(UserWarning, match="not restored.*a fresh one"):
        optimizer.load_state_dict(saved)
