"""A Replica that reads from a follower."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.processes import TIMEOUT
from support.pytorch import psclient, torch

nn = torch.nn


class Counter(nn.Module):
    """Every element of its parameter and its rows counts the steps."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(3))
        self.first, self.second = (psclient.torch.Embedding(None, 2, init="zeros") for _ in range(2))
        self.between = lambda: None

    def forward(self, ids):
        first = self.first(ids)
        self.between()
        return torch.cat([first.flatten(), self.weight, self.second(ids).flatten()])


@pytest.fixture
def trained(processes):
    """The shards, and a function that takes a step."""
    shards = processes.cluster(2)
    with psclient.connect(servers=shards.servers, timeout=TIMEOUT) as client:
        model = Counter()
        optimizer = psclient.torch.SGD(client, model, lr=1)

        def step():
            optimizer.zero_grad()
            (-model(torch.arange(8)).sum()).backward()
            optimizer.step()

        step()
        yield shards, step


def test_each_forward_pass_sees_one_version_also_on_several_threads(processes, trained):
    shards, step = trained
    follower = processes.followers(shards, every=0.002)

    def serve():
        steps = set()
        while len(steps) < 20:
            with torch.no_grad():
                [value] = set(model(torch.arange(8)).tolist())
            steps.add(value)

    with psclient.connect(servers=follower.servers, observer=True, timeout=TIMEOUT) as client:
        model = Counter()
        replica = psclient.torch.Replica(client, model)
        with ThreadPoolExecutor(2) as pool:
            serving = [pool.submit(serve) for _ in range(2)]
            while not all(each.done() for each in serving):
                step()
        assert [each.result() for each in serving] == [None, None]
        with replica.pin() as version, torch.no_grad():
            assert set(model(torch.arange(8)).tolist()) == {version.step} == {replica.version.step}


def test_a_served_model_can_be_saved_and_materialized(processes, trained):
    shards, _ = trained
    with psclient.connect(
        servers=processes.followers(shards).servers, observer=True, timeout=TIMEOUT
    ) as client:
        model = Counter()
        psclient.torch.Replica(client, model)
        assert model.state_dict()["weight"].tolist() == [1, 1, 1]
        plain = psclient.torch.materialize(model)
    assert set(plain(torch.arange(8)).tolist()) == {1}


def test_a_pass_whose_follower_is_lost_half_way_is_made_again_on_the_other(processes, trained):
    shards, _ = trained
    first, second = (processes.followers(shards) for _ in range(2))
    psclient.connect(servers=first.servers, observer=True, timeout=TIMEOUT).close()  # it has a version
    with psclient.connect(
        servers=f"{first.servers}|{second.servers}", observer=True, timeout=TIMEOUT
    ) as client:
        model, passes = Counter(), []
        psclient.torch.Replica(client, model)

        def lose_the_first():
            if not passes:
                first.shards[0].stop(signal.SIGKILL)
            passes.append(None)

        model.between = lose_the_first
        with torch.no_grad():
            assert len(set(model(torch.arange(8)).tolist())) == 1
        assert len(passes) == 2
