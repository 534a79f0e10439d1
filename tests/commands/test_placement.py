"""The placement functions printed in docs/protocol.md are those of psd and libpsclient."""

import random
import re

import pytest
from support.processes import ROOT
from support.stock import refusal

PAGE = (ROOT / "docs/protocol.md").read_text()
documented = {}
exec(re.search(r"## Placement.*?```python\n(.*?)```", PAGE, re.DOTALL)[1], documented)
shard_of_block, shard_of_row = documented["shard_of_block"], documented["shard_of_row"]

IDS = [0, 1, -1, 2**63 - 1, -(2**63), *(random.Random(i).randrange(-(2**63), 2**63) for i in range(200))]


@pytest.mark.parametrize("index, count", [(0, 1), (1, 2), (0, 3), (2, 3), (5, 9), (63, 64)])
def test_a_shard_holds_the_documented_blocks(processes, stock, index, count):
    client = stock(processes.shard("--shard", f"{index}/{count}"))
    for name in "w", "encoder.layers.0.self_attention.query.weight", "重み":
        reply = client.declare(name, shape=[199 * 65536 + 1], dtype="DTYPE_UINT8")
        assert reply.blocks == [block for block in range(200) if shard_of_block(name, block, count) == index]


def test_the_library_puts_rows_on_the_documented_shards(processes, stock):
    cluster = processes.cluster(3)
    cluster.psctl("declare", "t", "--width", 1)
    cluster.psctl("assign", "t", "--ids", ",".join(map(str, IDS)), list(range(len(IDS))))
    for index, shard in enumerate(cluster.shards):
        own = [place for place, id in enumerate(IDS) if shard_of_row(id, 3) == index]
        assert own and stock(shard).prefetch("t", [IDS[place] for place in own]) == own


def test_rows_from_a_stock_client_are_found_by_the_library(processes, stock):
    cluster = processes.cluster(3)
    for index, shard in enumerate(cluster.shards):
        own = [place for place, id in enumerate(IDS) if shard_of_row(id, 3) == index]
        client = stock(shard)
        client.declare("t", width=1, optimizer="add")
        client.send("t", own, ids=[IDS[place] for place in own])
    assert cluster.json("prefetch", "t", "--ids", ",".join(map(str, IDS))) == list(range(len(IDS)))


def test_a_row_at_the_wrong_shard_is_refused_with_the_right_one(processes, stock):
    client = stock(processes.shard("--shard", "0/4096"))
    client.declare("t", width=1)
    for id in filter(lambda id: shard_of_row(id, 4096), IDS):
        message = f"variable 't': id {id} belongs on shard {shard_of_row(id, 4096)}, not 0"
        assert refusal(client.prefetch, "t", [id]) == ("INVALID_ARGUMENT", message)
