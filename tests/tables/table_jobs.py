"""A one-shard job with a table "t", driven by a stock client, and its checkpoints as the docs read them."""

import json
import signal

import numpy as np
from safetensors.numpy import load_file
from support.stock import Client, trainer


def send(client, ids, value=1, width=1, **fields):
    client.send("t", np.full(len(ids) * width, value), ids=ids, **fields)


def spelled(ids):
    return "--ids=" + ",".join(map(str, ids))


def delete(client, ids):
    client.call("Send", name="t", ids=ids, remove=True)


def found(client, ids):
    marks = client.call("Prefetch", name="t", ids=ids).found
    return [id for id, mark in zip(ids, marks, strict=True) if mark]


def memory_used(client):
    return client.call("Status").memory_used


def take_steps(cluster, count):
    """As the only trainer of a run that goes on."""
    for shard in cluster.shards:
        client = Client(shard.address, trainer=trainer(0, 1))
        with client.channel:
            for _ in range(count):
                client.step()


def restart(cluster):
    for shard in cluster.shards:
        shard.stop(signal.SIGKILL)
        shard.start()


def exported(cluster, directory, *flags):
    """The rows of "t", by id."""
    cluster.psctl("export", directory / "model.safetensors", *flags)
    tensors = load_file(directory / "model.safetensors")
    return dict(zip(tensors["t.ids"].tolist(), tensors["t.values"].tolist(), strict=True))


def part(data, number):
    return data / "default/shard-0-of-1" / f"{number:010}"


def described(data, number):
    """What the manifest says of the only variable."""
    (variable,) = json.loads((part(data, number) / "manifest.json").read_text())["variables"]
    return variable


def saved_rows(data, number):
    parent = json.loads((part(data, number) / "manifest.json").read_text())["parent"]
    rows = {} if described(data, number)["whole"] else saved_rows(data, parent)
    tensors = load_file(part(data, number) / "data.safetensors")
    for id in tensors.get("t/removed", []):
        rows.pop(id, None)
    return rows | dict(zip(tensors["t/keys"].tolist(), tensors["t/values"].tolist(), strict=True))
