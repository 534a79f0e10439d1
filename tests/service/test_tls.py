"""Certificates on both sides, and where psd agrees to listen."""

import pytest
from support.guarded import Caller, Secrets
from support.processes import SANITIZED, Cluster, Processes, run
from support.stock import floats, pb, refusal, trainer

CALLS = dict(
    Declare=dict(definition=pb.Definition(name="w", shape=[1], optimizer="add")),
    Send=dict(name="w", values=floats([1])),
    Get=dict(name="w"),
    Prefetch=dict(name="t", ids=[1]),
    Barrier=dict(trainer=trainer(0, 1)),
    Checkpoint={},
    Status={},
)


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    return Secrets(tmp_path_factory.mktemp("secrets"))


@pytest.fixture(scope="module")
def mutual(secrets):
    with Processes(secrets.directory) as processes:
        yield processes.shard(*secrets.tls_flags(mutual=True))


def jobs(secrets, shard):
    with secrets.stock(shard, certificate="good") as client:
        return list(client.call("Status").jobs)


@pytest.mark.parametrize("transport", ["grpc", "tcp", "shm"])
def test_a_trainer_with_a_trusted_certificate_trains(secrets, mutual, processes, transport):
    variables = secrets.variables(certificate="good")
    caller = Caller(processes, mutual.address, PS_JOB=transport, PS_TRANSPORTS=transport, **variables)
    assert caller.do("connect declare send step get complete") == -1
    caller.close()


def test_a_client_without_a_good_certificate_reaches_no_method(secrets, mutual, processes):
    before, callers = jobs(secrets, mutual), []
    for certificate, ca in [(None, None), (None, "ca"), ("untrusted", "ca"), ("expired", "ca")]:
        variables = secrets.variables(None, certificate, ca) | dict(PS_TIMEOUT=15 if SANITIZED else 2)
        for transport in ("grpc", "shm"):
            caller = Caller(processes, mutual.address, PS_TRANSPORTS=transport, **variables)
            caller.begin("connect")
            callers.append((caller, certificate, "PS_TLS_CERT" if ca else "PS_TLS_CA"))
        with secrets.stock(mutual, None, certificate, ca) as client:
            for method, fields in CALLS.items():
                assert refusal(client.call, method, **fields)[0] == "UNAVAILABLE"
    for caller, certificate, advice in callers:
        status, message = caller.outcome()
        assert advice in message
        assert status == "PS_UNAUTHENTICATED" or (status == "PS_TIMEOUT" and certificate != "expired")
        caller.close()
    assert jobs(secrets, mutual) == before


@pytest.mark.parametrize(
    "name, words",
    [
        ("untrusted", "verify failed"),
        ("expired", "verify failed"),
        ("misnamed", "is not in peer certificate"),
        (None, "wrong version number; the server may have no TLS"),
    ],
)
def test_clients_refuse_at_once_a_server_without_a_good_certificate(secrets, processes, name, words):
    shard = processes.shard(*secrets.tls_flags(name) if name else [])
    assert ("has expired" in shard.log) == (name == "expired")
    for transport in ("grpc", "shm"):
        caller = Caller(processes, shard.address, PS_TRANSPORTS=transport, **secrets.variables())
        status, message = caller.attempt("connect")
        assert status == "PS_UNAUTHENTICATED" and "TLS failed" in message and words in message
        caller.close()
    (line,) = Cluster([shard]).psctl("status", status=1, **secrets.variables()).stderr.splitlines()
    assert "TLS failed" in line
    with secrets.stock(shard) as client:
        assert refusal(client.call, "Status")[0] == "UNAVAILABLE"


@pytest.mark.parametrize(
    "files, words",
    [
        (dict(PS_TLS_CA="missing"), "PS_TLS_CA: "),
        (dict(PS_TLS_CA="read"), "read is not a list of certificates in PEM"),
        (dict(PS_TLS_CA="ca.key"), "ca.key is not a list"),
        (dict(PS_TLS_CA="ca.pem", PS_TLS_CERT="good.pem"), "needs all of"),
        (
            dict(PS_TLS_CA="ca.pem", PS_TLS_CERT="good.pem", PS_TLS_KEY="expired.key"),
            "not that certificate's private key",
        ),
        (dict(PS_TOKEN_FILE="good.pem"), "line 1: a token is"),
        (dict(PS_TOKEN_FILE="/dev/null"), "has no token"),
    ],
)
def test_a_clients_bad_files_are_named(secrets, mutual, processes, files, words):
    caller = Caller(processes, mutual.address, **{name: secrets / file for name, file in files.items()})
    status, message = caller.attempt("connect")
    assert status == "PS_INVALID" and words in message, message
    caller.close()


@pytest.mark.parametrize(
    "files, words",
    [
        (dict(cert="good.pem"), "needs both --tls-cert and --tls-key"),
        (dict(cert="good.key", key="good.key"), "good.key is not a chain of certificates"),
        (dict(cert="good.pem", key="expired.key"), "expired.key is not that certificate's private key"),
        ({"cert": "good.pem", "key": "good.key", "client-ca": "read"}, "read is not a list of certificates"),
    ],
)
def test_a_servers_bad_files_are_named(secrets, files, words):
    flags = [f"--tls-{name}={secrets / file}" for name, file in files.items()]
    assert words in run("psd", "--check-config", *flags, status=2).stderr


@pytest.mark.parametrize("address", ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"])
def test_beyond_loopback_it_needs_tls_and_a_way_to_identify_clients(secrets, address):
    tls, tokens = secrets.tls_flags(), secrets.token_flags()
    for flags in ([], tls, tokens):
        message = run("psd", "--check-config", "--listen", address, *flags, status=2).stderr
        assert f"{address} is beyond loopback" in message and "--insecure" in message
    for flags in (tls + tokens, secrets.tls_flags(mutual=True), ["--insecure"]):
        assert run("psd", "--check-config", "--listen", address, *flags).stdout.endswith(": ok\n")


@pytest.mark.parametrize("address", ["127.0.0.2:1", "[::1]:1", "localhost:1", "lo:1", "unix:socket"])
def test_on_loopback_it_needs_nothing(address):
    assert run("psd", "--check-config", "--listen", address).stdout.endswith(": ok\n")
