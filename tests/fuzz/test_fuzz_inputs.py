"""The fuzz targets without libFuzzer, on their seeds and on findings/, where each input showed a bug."""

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


@pytest.mark.parametrize("disguise", [b"'\"',", b'/*"*/', b'#"\n', b"'" + b"]" * 300000 + b"',"], ids=len)
def test_deep_json_is_refused_also_behind_what_only_a_lenient_parser_reads(disguise, processes, tmp_path):
    header = b'{"a": [' + disguise + b"[" * 300000
    (tmp_path / "model").write_bytes(len(header).to_bytes(8, "little") + header)
    assert "it is not JSON" in processes.cluster().psctl("import", tmp_path / "model", status=1).stderr
