"""Random sequences of PyTorch's habits, on psclient.torch and on plain PyTorch side by side.

After each habit both models must predict the same, unless ours has refused the habit with advice, which is
then followed. The exceptions of docs/pytorch-habits.md are kept out thus: tables have optimizers that leave
unused rows alone, zero_grad() follows every step, and of a copy only the dense parameters are compared.
"""

import copy
import io
import random
import warnings

import pytest
from support.pytorch import Job, data_parallel, psclient, pst, torch
from torch.optim.swa_utils import AveragedModel

nn = torch.nn
COUNT, WIDTH = 12, 3
SEEDS = [*range(12), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 300))]


class PlainBags(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding_bags = nn.ModuleDict({"films": nn.EmbeddingBag(COUNT, WIDTH, mode="mean")})

    def forward(self, features):
        return {name: self.embedding_bags["films"](ids.view(len(ids), -1)) for name, ids in features.items()}


class Model(nn.Module):
    def __init__(self, library):
        super().__init__()
        self.users = library.Embedding(COUNT, WIDTH, padding_idx=0)
        self.tags = library.EmbeddingBag(COUNT, WIDTH, mode="sum")
        config = pst.EmbeddingBagConfig(COUNT, WIDTH, "films", feature_names=["film", "seen"], pooling="mean")
        self.bags = pst.EmbeddingBagCollection([config]) if library is pst else PlainBags()
        self.hidden, self.head = nn.Linear(4 * WIDTH, 4), nn.Linear(4, 1)
        self.parts = [self.users, self.tags, self.bags.embedding_bags["films"], self.hidden, self.head]

    def forward(self, ids):
        rows = [self.users(ids[:, 0]), self.tags(ids[:, 1:3]), *self.bags(features_of(ids)).values()]
        return self.head(self.hidden(torch.cat(rows, 1)).tanh())


def features_of(ids):
    return {"film": ids[:, 3], "seen": ids[:, 2:]}


def loss_of(model, ids):
    return model(ids).sub(1).square().mean()


class Side:
    """One model with its optimizers. A habit is a method, and gets a generator that is the same on both
    sides."""

    def __init__(self, job=None):
        self.job, self.library = job, pst if job else nn
        self.model, self.saved, self.average = Model(self.library), None, None
        self.scaler = torch.amp.GradScaler("cpu", init_scale=4)
        self.client = job and job.connect()

    def make_optimizers(self, plan, existing):
        """Each item of the plan is a kind and the numbers of the model's parts."""
        self.plan, self.optimizers = plan, []
        for kind, numbers in plan:
            parameters = [p for number in numbers for p in self.model.parts[number].parameters()]
            settings = dict(lr=0.05) | ({} if kind == "SGD" else dict(eps=0.01))
            if self.job:
                made = getattr(pst, kind)(self.client, self.model, parameters, existing=existing, **settings)
            else:
                made = getattr(torch.optim, kind)(parameters, **settings)
            self.optimizers.append(made)

    def following_advice(self, step):
        try:
            step()
        except psclient.MisuseError as error:
            assert "push()" in str(error)
            self.optimizers[0].push()
            step()

    def finish_step(self, step=lambda optimizer: optimizer.step()):
        for optimizer in self.optimizers:
            self.following_advice(lambda optimizer=optimizer: step(optimizer))
        self.model.zero_grad()

    # ---- The habits ----

    def train(self, draw):
        for _ in range(draw.choice([1, 1, 2])):
            loss_of(self.model, ids_of(draw)).backward()
        if draw.random() < 0.3:
            nn.utils.clip_grad_norm_(self.model.parameters(), 0.2)
        self.finish_step()

    def train_scaled(self, draw):
        self.scaler.scale(loss_of(self.model, ids_of(draw))).backward()

        def step(optimizer):
            if any(p.grad is not None for p in optimizer.param_groups[0]["params"]):
                self.scaler.step(optimizer)

        self.finish_step(step)
        if any(
            optimizer.param_groups[0]["params"][-1] is self.model.parts[-1].bias
            for optimizer in self.optimizers
        ):
            self.scaler.update()

    def train_prefetching(self, draw):
        batches = [ids_of(draw) for _ in range(3)]
        if self.job:
            batches = pst.Prefetcher(
                batches, {self.model.bags: features_of, self.model.users: lambda ids: ids[:, 0]}
            )
        for ids in batches:
            loss_of(self.model, ids).backward()
            self.finish_step()

    def train_through_a_weight(self, draw):
        (self.model.tags(ids_of(draw)) @ draw.choice(self.model.parts[:3]).weight.T).sin().mean().add(
            self.model.head.bias
        ).backward()
        self.finish_step()

    def drop_a_batch(self, draw):
        loss_of(self.model, ids_of(draw)).backward()
        self.model.zero_grad()

    def ask_for_gradients(self, draw):
        trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        gradients = torch.autograd.grad(loss_of(self.model, ids_of(draw)), trained, allow_unused=True)
        return [gradient.to_dense() for gradient in gradients]

    def prefetch_in_vain(self, draw):
        if self.job:
            self.model.bags.prefetch(features_of(PROBE))
            self.model.parts[0].prefetch(PROBE[:, 0])

    def read_a_weight(self, draw):
        self.view = draw.choice(self.model.parts).weight.detach()[0]
        return self.view.clone()

    def read_the_view(self, draw):
        return getattr(self, "view", torch.zeros(())).clone()

    def initialize(self, draw):
        torch.manual_seed(draw.randrange(1000))
        draw.choice([nn.init.normal_, nn.init.xavier_uniform_, nn.init.orthogonal_])(
            draw.choice(self.model.parts).weight
        )

    @torch.no_grad()
    def edit(self, draw):
        weight = draw.choice(self.model.parts).weight
        draw.choice(
            [lambda: weight.mul_(0.9), lambda: weight.clamp_(-0.5, 0.5), lambda: weight[0].fill_(0.1)]
        )()

    def freeze_or_thaw(self, draw):
        draw.choice(self.model.parts[:-1]).requires_grad_(draw.random() < 0.6)

    def change_the_rate(self, draw):
        draw.choice(self.optimizers).param_groups[0]["lr"] = draw.choice([0.01, 0.1])

    def wrap(self, draw):
        name = draw.choice(["users", "hidden"])
        module = getattr(self.model, name)
        setattr(
            self.model,
            name,
            module.module if isinstance(module, nn.DataParallel) else data_parallel(module),
        )

    def save(self, draw):
        torch.save([part.state_dict() for part in self.model.parts], file := io.BytesIO())
        self.saved = file.getvalue()

    def load(self, draw):
        for part, state in zip(
            self.model.parts, torch.load(io.BytesIO(self.saved), weights_only=True), strict=True
        ):
            part.load_state_dict(state)

    def make_new_optimizers(self, draw):
        self.make_optimizers(draw.choice(PLANS), "overwrite")

    def restart(self, draw):
        """A new process resumes the job, as plain PyTorch would go on."""
        self.__dict__.pop("view", None)
        self.average = None
        self.finish_step()
        if self.job:
            rates, old = [optimizer.param_groups[0]["lr"] for optimizer in self.optimizers], self.model
            self.optimizers[0].push()
            self.client.complete()
            self.client, self.model = self.job.connect(), Model(pst)
            for part, earlier in zip(self.model.parts, old.parts, strict=True):
                part.requires_grad_(earlier.weight.requires_grad)
            self.make_optimizers(self.plan, "resume")
            for optimizer, rate in zip(self.optimizers, rates, strict=True):
                optimizer.param_groups[0]["lr"] = rate

    def copy_and_scribble(self, draw):
        twin = copy.deepcopy(self.model)
        prediction = twin(PROBE).detach()
        for part in twin.parts:
            nn.init.zeros_(part.weight)
        return prediction, twin(PROBE).detach()

    def update_the_average(self, draw):
        self.average = self.average or AveragedModel(self.model)
        self.average.update_parameters(self.model)
        return self.average.module.parts[3].weight.detach()

    def materialize(self, draw):
        return (pst.materialize(self.model) if self.job else self.model)(PROBE).detach()


def ids_of(draw):
    return torch.tensor([[draw.randrange(COUNT) for _ in range(5)] for _ in range(4)])


PROBE = (torch.arange(COUNT)[:, None] + torch.arange(5)) % COUNT
PLANS = [
    [("SGD", range(5))],
    [("Adagrad", range(5))],
    [("Adagrad", range(3)), ("Adam", [3, 4])],
    [("RMSprop", [3, 4]), ("SGD", [0]), ("Adagrad", [1, 2])],
    [("Adagrad", [1, 3, 4])],
]
NAMES = list(vars(Side))
HABITS = [name for name in NAMES[NAMES.index("train") :] if not name.startswith("_")] + ["train"] * 5


@pytest.mark.parametrize("seed", SEEDS)
def test_any_sequence_of_habits_gives_torchs_values(job, seed):
    draw, sides, done = random.Random(seed), (Side(Job(job.cluster)), Side()), []
    sides[0].job.clients = job.clients
    job.clients.append(sides[0].client)
    sides[0].model.load_state_dict(sides[1].model.state_dict())
    for side in sides:
        side.make_optimizers(PLANS[seed % len(PLANS)], "error")
        side.save(None)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        warnings.filterwarnings("ignore", "a copy of a model")
        for _ in range(60):
            done.append(draw.choice(HABITS))
            shared = draw.random()
            results = [
                (getattr(side, done[-1])(random.Random(shared)), side.model(PROBE).detach()) for side in sides
            ]
            torch.testing.assert_close(
                *results, rtol=1e-4, atol=1e-4, msg=lambda text: f"{text}\nafter {done}"
            )
