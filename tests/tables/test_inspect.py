"""psctl inspect, and the metrics of a table's traffic."""

import numpy as np
import pytest
from safetensors.numpy import save_file
from support.scraping import WITH_METRICS, Page
from table_jobs import send, spelled, take_steps

QUANTILES = {"min": 0, "p10": 0.1, "median": 0.5, "p90": 0.9, "p99": 0.99, "max": 1}


def assert_spread(spread, numbers):
    for name, share in QUANTILES.items():
        exact = np.quantile(numbers, share, method="inverted_cdf")
        assert exact * (1 - (1 / 32 if 0 < share < 1 else 1e-6)) <= spread[name] <= exact * (1 + 1e-6), name


def test_the_norms_of_many_pages_on_several_shards_are_those_of_numpy(processes, tmp_path):
    cluster, dice = processes.cluster(3), np.random.default_rng(0)
    rows = (dice.normal(size=(30000, 200)) * dice.lognormal(size=(30000, 1))).astype("f")
    rows[5, 7] = np.nan
    save_file({"t": rows}, tmp_path / "rows.safetensors")
    cluster.psctl("declare", "t", "--width=200")
    cluster.psctl("import", tmp_path / "rows.safetensors")
    found = cluster.json("inspect", "t")
    assert (found["rows"], found["not_finite"], found["ages"], found["most_updated"]) == (30000, 1, None, [])
    assert_spread(found["norms"], np.linalg.norm(np.delete(rows, 5, 0).astype("d"), axis=1))
    text = cluster.psctl("inspect", "t").stdout
    assert "30000 rows, 1 of them with a NaN" in text and "Only a table with an expiry" in text


def test_the_most_updated_ids_the_ages_and_the_misses(processes):
    cluster = processes.cluster(2)
    cluster.psctl("declare", "t", "--width=1", "--optimizer=add", "--expire-steps=12", "--storage=bfloat16")
    for step in range(15):  # id i has i + 1 updates, the last in step i
        cluster.psctl("send", "t", spelled(range(step, 15)), [1] * (15 - step))
        take_steps(cluster, 1)
    cluster.psctl("prefetch", "t", spelled(range(20)))
    found = cluster.json("inspect", "t")
    assert found["most_updated"] == [{"id": id, "updates": id + 1} for id in range(14, 4, -1)]
    assert (found["rows"], found["age_unit"]) == (12, "steps")
    assert found["ages"] == dict(min=1, p10=2, median=6, p90=11, p99=12, max=12)
    assert (found["reads"], found["misses"], found["writes"]) == (20, 8, 120)
    assert found["miss_rate"] == pytest.approx(0.4)
    assert "40.0% had no row" in cluster.psctl("inspect", "t").stdout
    cluster.psctl("declare", "w", "--shape=1")
    assert "dense variable" in cluster.psctl("inspect", "w", status=1).stderr


def test_a_tables_traffic_is_in_the_metrics_and_outlasts_an_alteration(processes, stock):
    cluster = processes.cluster(1, *WITH_METRICS)
    (client := stock(cluster.shards[0])).declare("t", width=1, optimizer="add")
    send(client, range(3))
    send(client, range(3, 5), assign=True)
    client.prefetch("t", range(12))
    cluster.psctl("alter", "t", "--expire-seconds=100")
    samples = {
        name: value
        for name, labels, value in Page(cluster.shards[0]).samples
        if labels.get("variable") == "t"
    }
    assert [samples[f"psd_table_{what}_rows_total"] for what in ("read", "missed", "written")] == [12, 7, 5]
