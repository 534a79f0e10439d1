"""Waits for followers, and compares them with the training shards, through psctl."""

import time

from safetensors.numpy import load_file
from support.waiting import until


def standing(followers, *flags):
    """Each follower's "following" in psctl status."""
    return [shard["following"] for shard in followers.json(*flags, "status")]


def catch_up(followers, *flags):
    """Returns once they serve a version that was cut after this call."""
    began = time.monotonic()

    def are_fresh():
        asked = time.monotonic()
        versions = [following["version"] for following in standing(followers, *flags)]
        return all(version and version["age_seconds"] < asked - began for version in versions)

    until(are_fresh)


def model_of(cluster, directory):
    """Each dense variable as a list, and each table as a dict of rows."""
    cluster.psctl("export", directory / "model.safetensors")
    tensors = load_file(directory / "model.safetensors")
    model = {name: values.tolist() for name, values in tensors.items() if "." not in name}
    for name in (name.removesuffix(".ids") for name in tensors if name.endswith(".ids")):
        model[name] = dict(
            zip(tensors[name + ".ids"].tolist(), tensors[name + ".values"].tolist(), strict=True)
        )
    return model
