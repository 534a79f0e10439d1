"""What users rely on may only grow. baselines/NAME.txt has a line for each thing that is promised.

With RECORD_BASELINES=1 the tests add what is new to those files. They never take a line away.
"""

import os
from pathlib import Path

import operator_interface
import programmer_interface
import pytest

BASELINES = Path(__file__).with_name("baselines")

# Each function takes the fixture `processes`, and returns the lines that hold today.
LISTERS = {
    "constants": programmer_interface.constants,
    "variables": programmer_interface.variables,
    "protos": programmer_interface.protos,
    "python": programmer_interface.python,
    "psd_flags": operator_interface.psd_flags,
    "config_keys": operator_interface.config_keys,
    "psctl_commands": operator_interface.psctl_commands,
    "psctl_json": operator_interface.psctl_json,
    "metrics": operator_interface.metrics,
    "metric_labels": operator_interface.metric_labels,
}


def as_text(lines):
    return "".join(f"{line}\n" for line in sorted(lines))


def compare(path, lines, record):
    promised = set(path.read_text().splitlines()) if path.exists() else set()
    assert promised <= lines, f"users rely on these, so bring them back:\n{as_text(promised - lines)}"
    if record:
        path.write_text(as_text(lines))
    else:
        assert (
            lines <= promised
        ), f"to promise these for good, set RECORD_BASELINES=1:\n{as_text(lines - promised)}"


@pytest.mark.parametrize("name", LISTERS)
def test_all_that_was_promised_is_there_and_all_that_is_there_is_recorded(processes, name):
    compare(
        BASELINES / f"{name}.txt", set(LISTERS[name](processes)), os.environ.get("RECORD_BASELINES") == "1"
    )


def test_every_baseline_is_compared():
    assert {path.stem for path in BASELINES.iterdir()} <= set(LISTERS)


def test_recording_adds_to_a_baseline_and_takes_nothing_away(tmp_path):
    path = tmp_path / "baseline.txt"
    path.write_text("old\n")
    with pytest.raises(AssertionError, match="RECORD_BASELINES=1:\\s+new"):
        compare(path, {"old", "new"}, record=False)
    compare(path, {"old", "new"}, record=True)
    with pytest.raises(AssertionError, match="bring them back:\\s+old"):
        compare(path, {"new"}, record=True)
    assert path.read_text() == "new\nold\n"
