"""A running client takes up renewed certificates and tokens when it dials again."""

import os
import shutil

import pytest
from support.guarded import Caller, Secrets, certify, reload


@pytest.fixture
def secrets(tmp_path):
    return Secrets(tmp_path)


def renew(secrets, *names):
    """Under a new authority, whose certificate takes the place of the old one."""
    authority = certify(secrets.directory, "ca")
    for name in names:
        certify(secrets.directory, name, authority)


def trainer_of(processes, shard, **variables):
    """Each of its assignments breaks its connection once."""
    trainer = Caller(processes, shard.address, PS_FAULTS="assign:drop=1", **dict(PS_TIMEOUT=30) | variables)
    trainer.do("connect declare")
    return trainer


@pytest.mark.parametrize("transport", ["grpc", "tcp", "shm"])
def test_a_reconnect_uses_the_renewed_certificate_key_and_authority(processes, secrets, transport):
    renew(secrets, "good", "own")
    shard = processes.shard(*secrets.tls_flags(mutual=True))
    trainer = trainer_of(processes, shard, PS_TRANSPORTS=transport, **secrets.variables(certificate="own"))
    renew(secrets, "good", "own")
    assert "reloaded" in reload(shard)
    assert trainer.do("assign get complete") == 1
    trainer.close()


@pytest.mark.parametrize("transport", ["grpc", "tcp", "shm"])
def test_a_trainer_outlives_the_revocation_of_a_token_that_its_file_no_longer_has(
    processes, secrets, transport
):
    shard = processes.shard(*secrets.token_flags())
    shutil.copy(secrets / "train", secrets / "own")
    trainer = trainer_of(processes, shard, PS_TRANSPORTS=transport, PS_TOKEN_FILE="own")
    for name in "own", "train":
        (secrets / name).write_text("new-secret\n")
    assert "reloaded" in reload(shard)
    assert trainer.do("send step get complete") == -1


def test_files_that_are_half_renewed_or_gone_leave_the_old_ones_in_use(processes, secrets):
    renew(secrets, "good", "own")
    shard = processes.shard(*secrets.tls_flags(mutual=True), *secrets.token_flags())
    trainer = trainer_of(processes, shard, **secrets.variables("train", "own"))
    shutil.copy(secrets / "good.key", secrets / "own.key")
    (secrets / "train").unlink()
    assert trainer.do("assign get complete") == 1
    trainer.close()


def test_a_refusal_names_the_file_that_could_not_be_read_again(processes, secrets):
    shard = processes.shard(*secrets.token_flags())
    shutil.copy(secrets / "train", secrets / "own")
    trainer = trainer_of(processes, shard, PS_TOKEN_FILE="own")
    (secrets / "own").write_text("")
    (secrets / "train").write_text("new-secret\n")
    assert "reloaded" in reload(shard)
    status, message = trainer.attempt("get")
    assert status == "PS_UNAUTHENTICATED" and "own has no token" in message


def test_a_token_that_came_through_a_pipe_is_not_waited_for_again(processes, secrets):
    shard = processes.shard(*secrets.token_flags())
    os.mkfifo(secrets / "pipe")
    processes.start("/bin/cp", "train", "pipe")
    assert trainer_of(processes, shard, PS_TOKEN_FILE="pipe").do("assign get complete") == 1
