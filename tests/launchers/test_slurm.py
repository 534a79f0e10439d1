"""The Slurm recipe, on a cluster of this one host: Debian's packages, unpacked by tools/dev, with a key, a
config, a state directory and ports of their own."""

import functools
import getpass
import os
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from launching import RECIPES, figure, launch, saved_step
from support.processes import BUILD, ROOT, TIMEOUT, environment
from support.waiting import until

SLURM = ROOT / "build/programs/slurm/usr"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not SLURM.exists() or os.geteuid() != 0, reason="Slurm is not unpacked, or needs root"
    ),
]
CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser={user}
AuthInfo=socket={state}/munge
PluginDir={plugins}
StateSaveLocation={state}
SlurmdSpoolDir={state}/spool
SlurmctldPidFile={state}/slurmctld.pid
SlurmdPidFile={state}/slurmd.pid
SlurmctldLogFile={state}/slurmctld.log
SlurmdLogFile={state}/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def slurm():
    """The variables with which its commands work."""
    (plugins,) = SLURM.glob("lib/*/slurm-wlm")
    with tempfile.TemporaryDirectory() as name:
        state, daemons = Path(name), []
        variables = dict(
            SLURM_CONF=state / "slurm.conf",
            LD_LIBRARY_PATH=plugins,
            PATH=f"{SLURM}/bin:{BUILD}:{os.environ['PATH']}",
        )
        ports = free_port(), free_port()
        variables["SLURM_CONF"].write_text(
            CONFIG.format(ports=ports, user=getpass.getuser(), state=state, plugins=plugins)
        )
        (state / "key").touch(0o600)
        (state / "key").write_bytes(os.urandom(128))
        state.chmod(0o755)  # munged wants its socket to be reachable

        def start(program, *arguments):
            command = [SLURM / "sbin" / program, *arguments]
            daemons.append(subprocess.Popen(command, env=environment(**variables), cwd=state))

        def is_idle():
            assert all(daemon.poll() is None for daemon in daemons)
            return launch(state, "sinfo", "--noheader", "--format=%t", **variables).strip() == "idle"

        try:
            files = (f"--{kind}-file={state}/{kind}" for kind in ("key", "pid", "seed"))
            start("munged", "--foreground", f"--socket={state}/munge", *files)
            until(lambda: (state / "munge").exists() or daemons[0].poll() is not None)
            start("slurmctld-wlm", "-D")
            start("slurmd-wlm", "-D", "-N", "localhost", "-d", SLURM / "sbin/slurmstepd-wlm")
            until(is_idle)
            yield variables
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait(TIMEOUT)


@pytest.fixture
def sbatch(slurm, tmp_path):
    command = "sbatch", "--wait", "--nodes=1", "--time=5", "--output=output", RECIPES / "slurm.sbatch"
    return functools.partial(launch, tmp_path, *command, LISTEN="127.0.0.1", PORT=free_port(), **slurm)


def test_the_recipe_trains_the_demo_and_keeps_the_model(processes, tmp_path, sbatch):
    sbatch("fashion-mnist")
    assert figure("accuracy", (tmp_path / "output").read_text()) >= 0.86
    assert saved_step(processes, 1) == 5 * (60000 // 128)


def test_a_trainer_that_fails_ends_the_job_with_its_status(tmp_path, sbatch):
    sbatch("sh", "-c", "psctl declare w --shape 1; exit 3", status=3)
    assert list((tmp_path / "psd-data").glob("default/*/*/manifest.json"))
