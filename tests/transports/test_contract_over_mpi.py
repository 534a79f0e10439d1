"""test_contract.c under mpirun, where it takes the mpi transport."""

import tempfile

import pytest
from support.processes import BUILD, SANITIZED, TIMEOUT

MPIRUN = (
    "/usr/bin/env mpirun --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 "
    "--mca oob_tcp_if_include lo --mca btl self,vader"
).split()


@pytest.mark.skipif(not any(BUILD.glob("src/mpi/libpsd-mpi-*.so")), reason="the mpi module was not built")
@pytest.mark.skipif(BUILD.name == "build-thread", reason="TSan cannot see how Open MPI synchronises")
def test_mpi_keeps_the_contract(processes):
    shard = ["-n", 1, BUILD / "psd", "--transports", "mpi", "--listen", "127.0.0.1:0"]
    suite = ["-n", 1, BUILD / "tests/transports/test_contract", "over_mpi"]
    leaks = dict(ASAN_OPTIONS="detect_leaks=0") if SANITIZED else {}  # Open MPI has its own
    with tempfile.TemporaryDirectory() as directory:
        job = processes.start(
            *MPIRUN, *shard, ":", *suite, LD_LIBRARY_PATH=BUILD / "src/mpi", TMPDIR=directory, **leaks
        )
        try:
            output, errors = job.communicate(timeout=TIMEOUT)
        finally:
            job.terminate()  # it passes that on, which it could not do with SIGKILL
            job.wait(TIMEOUT)
    assert job.returncode == 0, output + errors
    assert "whole_and_in_order_over_mpi ...passed" in output
