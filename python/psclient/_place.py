"""Where a client has connected, and as what. The library reads the same settings, and checks them."""

import os
from collections.abc import Mapping
from typing import NamedTuple


class Place(NamedTuple):
    servers: str
    job: str
    mode: str
    trainers: str
    elastic: str
    observer: str

    def has_job_of(self, other: "Place") -> bool:
        return (self.servers, self.job) == (other.servers, other.job)


_DEFAULTS = {"job": "default", "mode": "sync", "trainers": "1", "elastic": "0", "observer": "0"}


def place_of(options: Mapping[str, object]) -> Place:
    def setting(key: str) -> str:
        value = options.get(key)
        given = "" if value is None else str(int(value) if isinstance(value, bool) else value)
        return given or os.environ.get(f"PS_{key.upper()}") or _DEFAULTS.get(key, "")

    return Place(*map(setting, Place._fields))
