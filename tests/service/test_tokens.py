"""Each method and operation against each token, on each transport."""

import json

import pytest
from support.frames import Op, Status, Stream
from support.guarded import ROLES, Caller, Secrets
from support.processes import Cluster, Processes
from support.stock import control, floats, pb, refusal, trainer

STRANGERS = {None: "the server wants a token", "wrong": "the server does not know this token"}
TRANSPORTS = ["grpc", "tcp", "shm"]
UNAUTHENTICATED, DENIED, SHUTDOWN = 20, 21, 28


class Site:
    """One shard behind TLS and tokens, with two variables and a checkpoint."""

    def __init__(self, processes):
        self.secrets = Secrets(processes.directory)
        self.shard = processes.shard(
            "--data-dir=data", *self.secrets.tls_flags(), *self.secrets.token_flags()
        )
        self.admin = self.secrets.stock(self.shard, "admin")
        self.admin.declare("w", shape=[1], optimizer="sgd(lr=1)")
        self.admin.declare("t", width=1, optimizer="sgd(lr=1)")
        self.admin.call("Checkpoint", name="first")

    def psctl(self, token, *arguments, **options):
        return Cluster([self.shard]).psctl(*arguments, **options, **self.secrets.variables(token))

    def state(self):
        status = self.admin.call("Status")
        status.job.run.ClearField("timed")
        for member in status.job.run.members:
            for clock in "silent", "waited", "waited_for":
                member.ClearField(clock)
        return (
            sorted(status.jobs),
            status.job,
            self.admin.get("w"),
            self.admin.call("Prefetch", name="t", ids=[7]),
            self.admin.declare("w", shape=[1], optimizer="sgd(lr=1)"),
            self.admin.call("Checkpoint", phase="PHASE_LIST"),
        )


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("site")) as processes:
        site = Site(processes)
        with site.admin:
            yield site


def below(role):
    return ROLES[: ROLES.index(role)]


METHODS = [
    ("read", "Get", dict(name="w")),
    ("read", "Prefetch", dict(name="t", ids=[7])),
    ("read", "PrefetchMany", dict(tables=[pb.TableIds(name="t", ids=[7])])),
    ("read", "Status", {}),
    ("read", "Checkpoint", dict(phase="PHASE_LIST")),
    ("train", "Declare", dict(job="new", definition=pb.Definition(name="v", shape=[1]))),
    ("train", "Send", dict(name="w", values=floats([1]))),
    ("train", "Send", dict(name="t", ids=[7], values=floats([3]), assign=True)),
    ("train", "Send", dict(name="t", ids=[7], remove=True)),
    ("train", "Get", dict(name="w", trainer=trainer(0, 1))),
    ("train", "Barrier", dict(kind="KIND_COMPLETE", trainer=trainer(0, 1))),
    ("train", "Checkpoint", {}),
    ("admin", "Checkpoint", dict(phase="PHASE_VERIFY", id=1)),
    ("admin", "Checkpoint", dict(phase="PHASE_RESTORE", id=1)),
    ("admin", "Checkpoint", dict(phase="PHASE_ERASE", job="new")),
]


def test_a_unary_call_needs_a_token_of_its_role_and_else_changes_nothing(site):
    declared = {method.name for method in pb.DESCRIPTOR.services_by_name["ParameterServer"].methods}
    assert {method for _, method, _ in METHODS} == declared - {"Exchange"}
    clients = {token: site.secrets.stock(site.shard, token) for token in [*STRANGERS, *ROLES]}
    for role, method, fields in METHODS:
        before = site.state()
        for token, words in STRANGERS.items():
            code, message = refusal(clients[token].call, method, **fields)
            assert code == "UNAUTHENTICATED" and words in message, (method, message)
        for token in below(role):
            code, message = refusal(clients[token].call, method, **fields)
            assert code == "PERMISSION_DENIED" and f"but the token has the role {token}" in message, method
        assert site.state() == before
        clients[role].call(method, **fields)
    for client in clients.values():
        client.channel.close()


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("observer", [0, 1])
def test_the_library_is_refused_at_once_without_a_known_token(site, processes, transport, observer):
    before = site.state()
    for token, words in STRANGERS.items():
        variables = site.secrets.variables(token)
        caller = Caller(
            processes, site.shard.address, PS_TRANSPORTS=transport, PS_OBSERVER=observer, **variables
        )
        status, message = caller.attempt("connect")
        assert status == "PS_UNAUTHENTICATED" and words in message and site.shard.address in message
        caller.close()
    assert site.state() == before


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_the_library_reads_with_the_role_read_and_writes_only_with_train(site, processes, transport):
    def caller(token, **variables):
        variables |= site.secrets.variables(token)
        return Caller(processes, site.shard.address, PS_TRANSPORTS=transport, **variables)

    writes = "declare send assign send_rows assign_rows delete_rows checkpoint"
    before = site.state()
    reader, intruder, writer = caller("read", PS_OBSERVER=1), caller("read"), caller("train")
    reader.do("connect open list progress scan prefetch get")
    for status, message in [intruder.attempt("connect"), *map(reader.attempt, [*writes.split(), "tune"])]:
        assert status == "PS_DENIED" and "needs the role train, but the token has the role read" in message
    assert site.state() == before
    assert writer.do(f"connect {writes} step barrier assign get tune complete") == 1
    assert reader.do("get") == 1
    for client in (reader, intruder, writer):
        client.close()
    site.psctl("train", "tune", "w", "lr=1")


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_command_of_psctl_needs_a_token_of_its_role_and_else_changes_nothing(site, tmp_path, transport):
    for role, *command in [
        ("read", "status"),
        ("read", "checkpoints"),
        ("read", "export", tmp_path / "model"),
        ("read", "backup", tmp_path / "backup"),
        ("train", "declare", "extra", "--shape", "1"),
        ("train", "import", tmp_path / "model"),
        ("train", "checkpoint", "spare"),
        ("admin", "drop", "extra"),
        ("admin", "drop", "spare"),
        ("admin", "restore", "first"),
        ("admin", "restore", "--from", tmp_path / "backup"),
    ]:
        before = site.state()
        token = [None, *below(role)][-1]
        done = site.psctl(token, *command, status=1, PS_TRANSPORTS=transport)
        assert (f"needs the role {role}" if token else STRANGERS[None]) in done.stderr
        assert site.state() == before
        site.psctl(role, *command, PS_TRANSPORTS=transport)
    before = site.state()
    for command in (["drop", "--all"], ["shutdown"]):
        assert (
            "needs the role admin" in site.psctl("train", *command, status=1, PS_TRANSPORTS=transport).stderr
        )
    assert site.state() == before


def test_each_operation_of_the_stream_has_its_role(site):
    needs = dict(train=[5, 6, 8, 9, 10, 11, 12, 13, 16, 24, 27], admin=[22, 26, SHUTDOWN])
    before = site.state()
    for identity, token in enumerate(["read", "train"], 100):
        stream = Stream(site.admin)
        assert stream.hello(identity, token=f"{token}-secret").status == Status.OK
        stream.do(Op.ATTACH, control.Attach())
        for op in needs["admin"] + needs["train"] * (token == "read"):
            assert stream.ask(op).status == DENIED, op
        stream.finish()
    assert site.state() == before


def test_a_ticket_to_shared_memory_is_given_only_for_a_token(site):
    stream = Stream(site.admin)
    answer = stream.hello(200, token="admin-secre", transports=["shm"])
    assert (answer.status, answer.payload.decode()) == (UNAUTHENTICATED, STRANGERS["wrong"])
    assert refusal(stream.ask, Op.STATUS) == ("INVALID_ARGUMENT", "a connection begins with a hello")


def test_no_token_reaches_the_log(processes):
    secrets = Secrets(processes.directory)
    cluster = processes.cluster(1, *secrets.token_flags())
    cluster.psctl("status", status=1, PS_TOKEN_FILE=secrets / "wrong")
    cluster.psctl("shutdown", status=1, PS_TOKEN_FILE=secrets / "read")
    assert json.loads(cluster.psctl("--json", "shutdown", PS_TOKEN_FILE=secrets / "admin").stdout) == {
        "shards": 1
    }
    log = cluster.shards[0].process.communicate()[1]
    assert "an unknown token" in log and "needs the role admin" in log and "secret" not in log


def test_a_reader_cannot_give_a_job_another_identity(processes):
    secrets = Secrets(processes.directory)
    (secrets / "psd.conf").write_text("[variable w]\nshape = 1\n")
    cluster = processes.cluster(2, "--config=psd.conf", *secrets.token_flags())
    with secrets.stock(cluster.shards[1], ca=None) as client:
        stream = Stream(client)
        assert stream.hello(1, token="read-secret", shard=1, shards=2).status == Status.OK
        stream.do(Op.ATTACH, control.Attach(identity=12345))
        stream.finish()
    assert cluster.json("get", "w", PS_TOKEN_FILE=secrets / "read") == [0]
    cluster.psctl("assign", "w", "[4]", PS_TOKEN_FILE=secrets / "train")
    assert cluster.json("get", "w", PS_TOKEN_FILE=secrets / "read") == [4]
