import pytest
from support.etcd import Etcd
from support.pairs import Pairs


@pytest.fixture
def etcd(processes):
    return Etcd(processes)


@pytest.fixture
def pairs(processes, etcd):
    """pairs(n_shards, *flags) starts them with etcd, and waits until they are in sync."""
    return lambda *arguments, **options: Pairs(processes, *arguments, **{"etcd": etcd} | options).start()
