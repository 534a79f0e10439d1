"""The library's binary interface, as libabigail sees it through the public header."""

import shutil
import subprocess
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from support.processes import BUILD, ROOT

BASELINE = Path(__file__).with_name("libpsclient.abi")


def dump():
    with tempfile.TemporaryDirectory() as headers:
        shutil.copy(ROOT / "src/client/psclient.h", headers)
        without = [
            "show-locs",
            "corpus-path",
            "comp-dir-path",
            "architecture",
            "elf-needed",
            "parameter-names",
        ]
        command = ["abidw", "--headers-dir", headers, "--drop-private-types", "--exported-interfaces-only"]
        command += ["--drop-undefined-syms", "--short-locs", "--type-id-style", "hash"]
        command += [f"--no-{what}" for what in without]
        return subprocess.check_output([*command, BUILD / "src/client/libpsclient.so.0"], text=True)


def structs(abi):
    return [struct for struct in abi.iter("class-decl") if struct.get("size-in-bits")]


def sizes(text):
    return {
        struct.get("name"): int(struct.get("size-in-bits"))
        for struct in structs(ElementTree.fromstring(text))
    }


def without_growth(new, old_sizes):
    """The library tells a struct's version by its size. So a field in the old one's padding is not growth."""
    abi = ElementTree.fromstring(new)
    for struct in structs(abi):
        size = int(struct.get("size-in-bits"))
        size = min(size, old_sizes.get(struct.get("name"), size))
        struct.set("size-in-bits", str(size))
        struct[:] = [field for field in struct if int(field.get("layout-offset-in-bits")) < size]
    return ElementTree.tostring(abi, encoding="unicode")


def breaks(old, new):
    """abidiff's report of what a program that was built against the old one could trip over, or ""."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "old").write_text(old)
        Path(directory, "new").write_text(without_growth(new, sizes(old)))
        command = ["abidiff", "--no-added-syms", "old", "new"]
        done = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    return done.stdout + done.stderr if done.returncode else ""
