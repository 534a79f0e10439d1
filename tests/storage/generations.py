"""A small model whose every value, and whose optimizer state, tells how many updates it has had."""

import signal

from support.processes import Cluster, run
from support.stock import Client

OPTIMIZER = "sgd(lr=1, momentum=0.5)"
ROWS = list(range(10))


def after(n_updates):
    """A value that began at 0, after so many gradients of 1. Float32 holds it exactly."""
    return -sum(2 - 0.5**i for i in range(n_updates))


def direct(cluster):
    """A stock client of a cluster's only shard, which is much quicker than starting psctl."""
    (shard,) = cluster.shards
    return Client(shard.address)


def advance(cluster, generation):
    """Generation g updates w and row 0, and makes row g, which later generations leave alone."""
    if generation == 1:
        cluster.psctl("declare", "w", "--shape", 2, "--optimizer", OPTIMIZER)
        cluster.psctl("declare", "t", "--width", 1, "--optimizer", OPTIMIZER)
    if len(cluster.shards) > 1:
        cluster.psctl("send", "w", "[1, 1]")
        cluster.psctl("send", "t", "--ids", f"0,{generation}", "[1, 1]")
        return
    client = direct(cluster)
    with client.channel:
        client.send("w", [1, 1])
        client.send("t", [1, 1], ids=[0, generation])


def expected(generation):
    rows = [after(generation)] + [after(row <= generation) for row in ROWS[1:]]
    return [after(generation)] * 2, rows


def values(cluster):
    if len(cluster.shards) > 1:
        return cluster.json("get", "w"), cluster.json("prefetch", "t", "--ids", ",".join(map(str, ROWS)))
    client = direct(cluster)
    with client.channel:
        return client.get("w"), client.prefetch("t", ROWS)


def whole_generation(cluster):
    """The generation that all values are of. It then advances, which shows that the momentum is too."""
    found = values(cluster)
    matches = [generation for generation in ROWS if expected(generation) == found]
    assert matches, f"no generation has {found}"
    advance(cluster, matches[0] + 1)
    assert values(cluster) == expected(matches[0] + 1)
    return matches[0]


def save_generations(cluster, *generations):
    for generation in generations:
        advance(cluster, generation)
        cluster.psctl("checkpoint")


def serve(processes, directory, *flags, **variables):
    return Cluster([processes.shard("--data-dir", directory, *flags, **variables)])


def crash(cluster):
    for shard in cluster.shards:
        shard.stop(signal.SIGKILL)


def restart(cluster, how=signal.SIGKILL):
    for shard in cluster.shards:
        shard.stop(how)
    for shard in cluster.shards:
        shard.start()


def refused_start(directory, *flags):
    """What psd says as it refuses to start there."""
    return run("psd", "--listen", "127.0.0.1:0", "--data-dir", directory, *flags, status=1).stderr


def shelf(directory, shard=0, shards=1):
    return directory / "default" / f"shard-{shard}-of-{shards}"


def entry(directory, number, shard=0, shards=1):
    return shelf(directory, shard, shards) / f"{number:010}"


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def listed(cluster, field="id"):
    return [checkpoint[field] for checkpoint in cluster.json("checkpoints")]
