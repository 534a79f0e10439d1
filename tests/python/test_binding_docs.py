"""The examples in docs/python.md print what their comments say."""

import re
import textwrap

from support.processes import ROOT


def test_the_examples_run(python):
    first, peers = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    program = first + textwrap.indent(peers, "    ")
    assert python(program) == " ".join(re.findall(r"# (\[.*\])", program)).split()
