"""What scripts, config files and dashboards rely on may only grow. operator_interface.txt lists it all."""

import re
from pathlib import Path

from faults.test_who_waits import Puppet
from support.processes import run

from monitoring.scraping import WITH_METRICS, Page

BASELINE = Path(__file__).with_name("operator_interface.txt").read_text().splitlines()


def compare(kind, found):
    lines = {f"{kind} {item}" for item in found}
    promised = {line for line in BASELINE if line.startswith(f"{kind} ")}
    gone, new = ("\n".join(sorted(difference)) for difference in (promised - lines, lines - promised))
    assert not gone, f"users rely on these, so bring them back:\n{gone}"
    assert not new, f"add these to operator_interface.txt, and they are there for good:\n{new}"


def flags_of(*command):
    """Such as "-n" and "--trainers=", where the = says that it takes a value."""
    listing = run(*command, "--help", LC_ALL="C").stdout.partition("Application Options:")[2]
    pairs = re.findall(r"^  (?:(-.), )?(--[\w-]+=?)", listing, re.MULTILINE)
    return {flag for pair in pairs for flag in pair if flag}


def test_the_flags_of_psd_are_those_promised():
    compare("psd", flags_of("psd"))


def test_the_commands_and_flags_of_psctl_are_those_promised():
    listing = run("psctl", "--help", LC_ALL="C").stdout.partition("Commands:\n")[2].partition("\n\n")[0]
    commands = {line.split()[0] for line in listing.splitlines()}
    common = flags_of("psctl")
    own = {f"{command} {flag}" for command in commands for flag in flags_of("psctl", command) - common}
    compare("psctl", common | commands | own)


def test_the_config_keys_are_those_promised(tmp_path):
    def is_known(group, key):
        (tmp_path / "psd.conf").write_text(f"[{group}]\n{key} =\n[end]\n")
        return (
            "unknown key"
            not in run("psd", "--check-config", "--config", tmp_path / "psd.conf", status=2).stderr
        )

    candidates = {
        "psd": flags_of("psd"),
        "variable": flags_of("psctl", "declare") | {"name"},
    }
    keys = [(group, flag.strip("-=")) for group, flags in candidates.items() for flag in flags]
    compare("key", {f"[{group}] {key}" for group, key in keys if is_known(group, key)})


def paths_in(value, prefix):
    if isinstance(value, list):
        return {f"{prefix}[]"}.union(*(paths_in(item, f"{prefix}[]") for item in value))
    if isinstance(value, dict):
        return set().union(*(paths_in(item, f"{prefix}.{key}") for key, item in value.items()))
    return {prefix}


def busy_cluster(processes):
    """It has one of everything that psd reports on."""
    cluster = processes.cluster(1, "--data-dir", processes.directory / "data", *WITH_METRICS)
    cluster.psctl("declare", "dense", "--shape", 1)
    cluster.psctl("declare", "table", "--width", 1)
    Puppet(processes, cluster, 0, 1).step()
    cluster.psctl("checkpoint")
    return cluster


def test_the_keys_of_psctls_json_are_those_promised(processes, tmp_path):
    cluster = busy_cluster(processes)
    commands = [
        ("status",),
        ("top", "--interval", 0.01),
        ("ls",),
        ("checkpoint",),
        ("checkpoints",),
        ("backup", tmp_path / "backup"),
        ("verify", tmp_path / "backup"),
        ("export", tmp_path / "model"),
        ("import", tmp_path / "model"),
        ("restore",),
        ("shutdown",),
    ]
    compare("json", {path for command in commands for path in paths_in(cluster.json(*command), command[0])})
    assert cluster.shards[0].process.wait() == 0


def test_the_metrics_and_their_labels_are_those_promised(processes):
    page = Page(busy_cluster(processes).shards[0])
    types = dict(re.findall(r"^# TYPE (\S+) (\S+)", page.text, re.MULTILINE))
    labels_of = {name.removesuffix("_bucket"): sorted(labels) for name, labels, _ in page.samples}
    compare("metric", {" ".join([name, kind, *labels_of[name]]) for name, kind in types.items()})
    fixed = ("operation", "transport", "state")
    compare(
        "label", {f"{key}={labels[key]}" for _, labels, _ in page.samples for key in fixed if key in labels}
    )
