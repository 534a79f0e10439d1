"""The fuzz targets without libFuzzer, on their seeds and on the inputs in findings/, which each showed a bug."""

from pathlib import Path

import pytest
import seeds
from support.processes import run

FINDINGS = Path(__file__).parent / "findings"


@pytest.mark.parametrize("target", [target.__name__ for target in seeds.TARGETS])
def test_a_parser_survives_its_seeds_and_what_was_found_in_it(target, tmp_path):
    seeds.main(tmp_path)
    inputs = [str(path) for path in (*(tmp_path / target).iterdir(), *FINDINGS.glob(f"{target}-*"))]
    assert run(f"tests/fuzz/fuzz_{target}", *inputs).stdout.splitlines() == inputs
