"""SIGHUP."""

import shutil

import pytest
from support.guarded import Caller, Secrets, reload
from support.stock import refusal, trainer
from support.waiting import until


@pytest.fixture
def secrets(tmp_path):
    return Secrets(tmp_path)


def is_served(secrets, shard, token=None, **options):
    with secrets.stock(shard, token, **options) as client:
        return not client.start("Status").exception()


def install(secrets, name):
    for end in ("pem", "key"):
        shutil.copy(secrets / f"{name}.{end}", secrets / f"server.{end}")


def test_the_log_level_is_read_again(processes, stock, tmp_path):
    (tmp_path / "psd.conf").write_text("[psd]\nlog-level = warning\n")
    shard = processes.shard("--config=psd.conf")
    stock(shard).complete(job="unheard", trainer=trainer(0, 1))
    (tmp_path / "psd.conf").write_text("[psd]\nlog-level = info\n")
    assert "reloaded" in reload(shard)
    stock(shard).complete(job="noted", trainer=trainer(0, 1))
    shard.stop()
    assert "noted" in shard.log and "unheard" not in shard.log


@pytest.mark.parametrize("transport", ["grpc", "tcp", "shm"])
@pytest.mark.parametrize("rest", ["wrong-secret\n", ""])
def test_a_revoked_token_cuts_off_its_client_and_no_other(processes, secrets, transport, rest):
    shard = processes.shard(*secrets.token_flags())
    shutil.copy(secrets / "train", secrets / "old")
    revoked, kept = (
        Caller(
            processes, shard.address, PS_TRANSPORTS=transport, PS_OBSERVER=1, PS_TOKEN_FILE=secrets / token
        )
        for token in ("old", "admin")
    )
    assert revoked.do("connect declare send get") == kept.do("connect open get") == -1
    (secrets / "train").write_text(rest)
    assert "reloaded" in reload(shard)
    status, message = revoked.attempt("send")
    assert status == "PS_UNAUTHENTICATED" and "does not know this token" in message
    assert kept.do("get") == -1
    assert is_served(secrets, shard, "wrong", ca=None) == bool(rest)
    revoked.close()
    kept.close()


def test_a_token_that_moves_to_a_lower_role_loses_its_rights_at_once(processes, secrets):
    shard = processes.shard(*secrets.token_flags())
    caller = Caller(processes, shard.address, PS_OBSERVER=1, PS_TOKEN_FILE=secrets / "train")
    caller.do("connect declare send")
    (secrets / "read").write_text("train-secret")
    (secrets / "train").write_text("another")
    reload(shard)
    assert caller.attempt("send")[0] == "PS_DENIED"
    assert caller.do("get") == -1


def test_revoking_every_token_admits_nobody_and_ends_a_call_that_waits(processes, secrets):
    shard = processes.shard("--train-tokens=train")
    with secrets.stock(shard, "train", ca=None) as client:
        waiting = client.start("Barrier", trainer=trainer(0, 2))
        until(lambda: client.call("Status").job.run.barrier_holders)
        (secrets / "train").write_text("# nobody\n")
        assert "reloaded" in reload(shard) and "train has no token, so it admits nobody" in shard.log
        assert refusal(waiting.result)[0] == "UNAUTHENTICATED"
    assert not is_served(secrets, shard, ca=None)


def test_new_connections_get_the_new_certificates_and_old_ones_go_on(processes, secrets):
    install(secrets, "good")
    shutil.copy(secrets / "ca.pem", secrets / "clients.pem")
    shard = processes.shard(*secrets.tls_flags("server"), "--tls-client-ca=clients.pem")
    with secrets.stock(shard, certificate="good") as old:
        old.declare("w", shape=[1])
        install(secrets, "untrusted")
        shutil.copy(secrets / "other-ca.pem", secrets / "clients.pem")
        assert "reloaded" in reload(shard)
        assert old.get("w") == [0]
    assert is_served(secrets, shard, certificate="untrusted", ca="other-ca")
    assert not is_served(secrets, shard, certificate="good", ca="other-ca")
    assert not is_served(secrets, shard, certificate="untrusted", ca="ca")


TLS, TOKENS = "tls-cert = server.pem\ntls-key = server.key\n", "read-tokens = read\n"


@pytest.mark.parametrize(
    "file, text, words",
    [
        ("read", "two words", "read, line 1"),
        ("server.key", "nonsense", "server.key is not"),
        ("psd.conf", f"[psd]\n{TLS}{TOKENS}log-levl = info", "did you mean 'log-level'"),
        ("psd.conf", f"[psd]\n{TLS}read-tokens = missing", "missing"),
        ("psd.conf", f"[psd]\n{TLS}", "everybody would be admitted"),
        ("psd.conf", f"[psd]\n{TOKENS}", "turning TLS"),
    ],
)
def test_one_bad_file_leaves_all_the_old_settings(processes, secrets, file, text, words):
    install(secrets, "good")
    (secrets / "psd.conf").write_text(f"[psd]\n{TLS}{TOKENS}")
    shard = processes.shard("--config=psd.conf")
    install(secrets, "untrusted")
    (secrets / "read").write_text("wrong-secret")
    (secrets / file).write_text(text)
    line = reload(shard)
    assert "the reload failed, and the old settings stay" in line and words in line
    assert is_served(secrets, shard, "read")
    assert not is_served(secrets, shard, "wrong") and not is_served(secrets, shard)


def test_it_serves_on_without_a_config_file(processes, stock):
    shard = processes.shard()
    assert "reloaded" in reload(shard)
    assert stock(shard).call("Status").shards == 1
