"""spin finds no fault in the rules of a pair, and finds one as soon as any rule is taken out."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("spin"), reason="spin is not installed")]


def check(directory, *flags):
    shutil.copy(Path(__file__).with_name("pair.pml"), directory)
    for command in [
        ["spin", *flags, "-a", "pair.pml"],
        ["gcc", "-O1", "-w", "-DSAFETY", "-DNOREDUCE", "-DCOLLAPSE", "-o", "pan", "pan.c"],
    ]:
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
    return subprocess.run(["./pan", "-E", "-m100000"], cwd=directory, capture_output=True, text=True).stdout


def test_the_rules_keep_one_primary_lose_nothing_and_come_back_to_a_whole_pair(tmp_path):
    report = check(tmp_path)
    assert "errors: 0" in report, report
    assert not re.search("Search not completed|max search depth too small", report), report


@pytest.mark.parametrize("rule", [1, 2, 3, 4, 5, 6])
def test_each_rule_is_needed(tmp_path, rule):
    assert "assertion violated 0" in check(tmp_path, f"-DWITHOUT_RULE={rule}")
