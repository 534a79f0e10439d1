"""Lightning and Accelerate, with their own checkpoints, against the same training by torch.nn and
torch.optim."""

import pytest
from support.pytorch import Job, assert_close, pst, torch

lightning, accelerate = map(pytest.importorskip, ("lightning", "accelerate"))
pytestmark = pytest.mark.slow
nn = torch.nn
DATA = torch.randint(10, (12, 2), generator=torch.Generator().manual_seed(0))
ALL = torch.arange(12).view(6, 2)  # the last two ids are never trained


def loader(data=DATA):
    return torch.utils.data.DataLoader(data, batch_size=4)


def network(library):
    return nn.Sequential(library.EmbeddingBag(12, 3), nn.Linear(3, 1))


def optimizer_for(model, client, **options):
    settings = dict(lr=0.1, eps=1e-3)
    return (
        pst.Adagrad(client, model, **settings, **options)
        if client
        else torch.optim.Adagrad(model.parameters(), **settings)
    )


class Module(lightning.LightningModule):
    def __init__(self, client=None, library=pst, **options):
        super().__init__()
        self.net, self.client, self.options = network(library), client, options

    def training_step(self, ids):
        return self.net(ids).sub(1).square().mean()

    def validation_step(self, ids):
        self.log("mean", self.net(ids).mean())

    def configure_optimizers(self):
        return optimizer_for(self, self.client, **self.options)


def trainer(epochs=1):
    quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, accelerator="cpu")
    return lightning.Trainer(max_epochs=epochs, gradient_clip_val=0.5, accumulate_grad_batches=2, **quiet)


def predictions(net):
    with torch.no_grad():
        return net(ALL)


def test_lightning_trains_resumes_and_validates_from_its_checkpoint(job, tmp_path, recwarn):
    ours, theirs, path = Module(job.connect()), Module(library=nn), tmp_path / "saved.ckpt"
    ours.load_state_dict(theirs.state_dict())
    (first := trainer()).fit(ours, loader(), loader(ALL))
    first.save_checkpoint(path)
    saved = predictions(ours.net)
    ours.client.complete()

    trainer(2).fit(theirs, loader())
    trainer(2).fit(resumed := Module(job.connect()), loader(), ckpt_path=path)
    assert_close(predictions(resumed.net), predictions(theirs.net))
    assert not [warning for warning in recwarn if "job 'default'" in str(warning.message)]
    resumed.client.complete()

    (result,) = trainer().validate(Module.load_from_checkpoint(path), loader(ALL), verbose=False)
    assert result["mean"] == pytest.approx(saved.mean().item(), abs=1e-6)
    with pytest.warns(UserWarning, match="state.*is not restored.*step 2"):
        trainer().fit(rewound := Module(job.connect(), existing="overwrite"), loader(), ckpt_path=path)
    assert_close(predictions(rewound.net), saved)


def test_a_lightning_checkpoint_validates_untrained_ids_as_the_job_did(client, tmp_path):
    (first := trainer()).fit(ours := Module(client, prefix="elsewhere."), loader())
    first.save_checkpoint(path := tmp_path / "saved.ckpt")
    assert torch.equal(predictions(Module.load_from_checkpoint(path).net), predictions(ours.net))


def test_accelerate_trains_and_loads_its_state(job, tmp_path, recwarn):
    def prepared(client, start):
        accelerator, model = accelerate.Accelerator(cpu=True), network(pst if client else nn)
        model.load_state_dict(start)
        return accelerator, *accelerator.prepare(model, optimizer_for(model, client))

    def fit(accelerator, model, optimizer):
        for ids in loader():
            optimizer.zero_grad()
            accelerator.backward(model(ids).sub(1).square().mean())
            accelerator.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
        return predictions(model)

    start = network(nn).state_dict()
    ours, theirs = prepared(job.connect(), start), prepared(None, start)
    assert_close(saved := fit(*ours), fit(*theirs))
    ours[0].save_state(tmp_path / "state")
    ours[0].load_state(tmp_path / "state")
    assert_close(fit(*ours), fit(*theirs))
    assert not [warning for warning in recwarn if "job 'default'" in str(warning.message)]
    for accelerator, model, optimizer in ours, prepared(Job(job.cluster, "other").connect(), start):
        with pytest.warns(UserWarning, match="state.*is not restored.*step 3"):
            accelerator.load_state(tmp_path / "state")
        optimizer.zero_grad()
        optimizer.step()
        assert_close(predictions(model), saved)
