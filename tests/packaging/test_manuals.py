"""The man pages, the completion and the tutorial say what the programs do."""

import re
import shlex

import pytest
from installing import output
from support.processes import BUILD, ROOT, run

PAGES = {"psd": "psd.8", "psctl": "psctl.1", "psbench": "psbench.1"}


def flags(*command):
    return set(re.findall(r"(?<=  |, )--[a-z][a-z0-9-]*(?=[= ])", run(*command, "--help").stdout))


def commands():
    return re.findall(r"^  ([a-z]+)  ", run("psctl", "--help").stdout, re.M)


def page(name):
    text = output("man", "--warnings", "--local-file", BUILD / "man" / name, MANWIDTH=200, LC_ALL="C")
    assert "warning:" not in text
    return text


@pytest.mark.parametrize("program", PAGES)
def test_a_page_has_every_flag(program):
    wanted = flags(program)
    if program == "psctl":
        wanted = wanted.union(*(flags(program, command) for command in commands()))
    assert "--json" in wanted or "--listen" in wanted
    assert wanted - set(re.findall(r"--[a-z0-9-]+", page(PAGES[program]))) == {"--help"}


def test_the_page_of_psctl_has_every_command():
    section = page("psctl.1").partition("\nCOMMANDS\n")[2].partition("\nENVIRONMENT\n")[0]
    assert "checkpoint" in commands()
    assert re.findall(r"^ {7}([a-z]+)", section, re.M) == commands()


def test_the_page_of_the_config_has_a_key_for_every_flag():
    server, _, variable = page("psd.conf.5").partition("\nEXAMPLE\n")[0].partition("[variable NAME]")
    keys = [re.findall(r"^ {7}([a-z0-9-]+)=", text, re.M) for text in (server, variable)]
    assert {f"--{key}" for key in keys[0]} == flags("psd") - {
        "--help",
        "--version",
        "--config",
        "--check-config",
    }
    assert {f"--{key}" for key in keys[1]} == flags("psctl", "declare") - flags("psctl") | {"--job"}


def complete(line):
    """What bash offers at the end of the line, which it splits at = too."""
    program, *words = line.replace("=", " = ").split(" ")
    words = [str(BUILD / program), *words]
    script = f"""source {ROOT}/completion/psd.bash
        COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}
        _psd "${{COMP_WORDS[0]}}" "${{COMP_WORDS[-1]}}"
        echo "${{COMPREPLY[@]}}" """
    return set(output("bash", "-c", script).split())


@pytest.mark.parametrize("command", ["psd", "psctl", "psbench", "psctl declare", "psctl run"])
def test_completion_offers_every_flag(command):
    assert complete(f"{command} --") == flags(*command.split())


def test_completion_offers_every_command():
    assert complete("psctl ") == set(commands())


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("psctl --job ls check", {"checkpoint", "checkpoints"}),
        ("psctl --job=ls --json check", {"checkpoint", "checkpoints"}),
        ("psctl --job check", set()),
        ("psctl drop check", set()),
        ("psctl run -- ./trainer --", set()),
        ("psbench ker", {"kernels"}),
        ("psd --config ", set()),
        ("psd --data", {"--data-dir"}),
    ],
)
def test_completion_tells_commands_from_values(line, offers):
    assert complete(line) == offers


def test_the_tutorial_shows_its_program_as_it_is():
    blocks = re.findall(r"^```c\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.M | re.S)
    assert "".join(blocks).replace("\n\n", "\n") == (ROOT / "examples/tutorial.c").read_text().replace(
        "\n\n", "\n"
    )


def test_the_tutorial_learns_the_weights_of_its_data():
    assert run("psctl", "run", "-n", 2, "-s", 2, "--", BUILD / "tutorial").stdout == "weights 2.00 -3.00\n"
