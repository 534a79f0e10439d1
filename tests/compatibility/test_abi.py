"""A program that was built against the last release runs with this library."""

import os
import re

import abi
import pytest
from support.processes import SANITIZED

OLD = abi.BASELINE.read_text()


@pytest.mark.skipif(SANITIZED, reason="a sanitizer adds symbols of its own")
def test_the_library_has_only_grown():
    new = abi.dump()
    assert abi.breaks(OLD, new) == ""
    if os.environ.get("RECORD_BASELINES") == "1":
        abi.BASELINE.write_text(new)
    else:
        assert abi.breaks(new, OLD) == "", "to promise what is new for good, set RECORD_BASELINES=1"


def with_field(struct, offset, size):
    """The baseline, with one more field like the struct's first."""

    def extend(match):
        first = re.search(r"<data-member.*?</data-member>", match[2], re.S)[0]
        field = first.replace("'0'", f"'{offset}'").replace("name='size'", "name='new'")
        return f"<class-decl name='{struct}' size-in-bits='{size}'{match[2]}{field}</class-decl>"

    return re.sub(
        rf"<class-decl name='{struct}' size-in-bits='(\d+)'(.*?)</class-decl>", extend, OLD, flags=re.S
    )


def test_a_struct_may_grow_only_beyond_its_old_size():
    size = abi.sizes(OLD)["PsCallOptions"]
    assert abi.breaks(OLD, with_field("PsCallOptions", size, size + 64)) == ""
    assert "data member insertion" in abi.breaks(OLD, with_field("PsCallOptions", size - 32, size))


@pytest.mark.parametrize(
    "before, after, words",
    [
        ("ps_barrier", "ps_fence", "ps_barrier"),
        ("name='PS_TIMEOUT' value='7'", "name='PS_TIMEOUT' value='70'", "PS_TIMEOUT"),
        ("layout-offset-in-bits='64'", "layout-offset-in-bits='72'", "offset changed"),
    ],
)
def test_a_break_is_noticed(before, after, words):
    assert words in abi.breaks(OLD, OLD.replace(before, after))
