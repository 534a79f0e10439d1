"""A checkpoint has a variable on all shards or on none, so declaring and preparing exclude each other."""

from support.frames import Op, Stream
from support.stock import control, pb, refusal


def test_a_declaration_waits_while_a_checkpoint_is_prepared(processes, stock, tmp_path):
    cluster = processes.cluster(2, "--data-dir", tmp_path / "data")
    cluster.psctl("declare", "old", "--shape", 1)
    second = stock(cluster.shards[1], ticket=7)
    second.call("Checkpoint", phase="PHASE_PREPARE")
    assert (
        refusal(second.call, "Declare", definition=pb.Definition(name="new"), timeout=1)[0]
        == "DEADLINE_EXCEEDED"
    )
    second.call("Checkpoint", phase="PHASE_ABORT")
    assert second.declare("new").created


def test_a_checkpoint_is_not_prepared_while_a_variable_is_half_declared(processes, stock, tmp_path):
    client = stock(processes.shard("--data-dir", tmp_path / "data"), ticket=7)
    stream = Stream(client)
    stream.hello(1)
    stream.do(Op.ATTACH, control.Attach(create=True))
    stream.do(Op.DECLARE, control.Declaration(definition=pb.Definition(name="w"), hold=True))
    assert refusal(client.call, "Checkpoint", phase="PHASE_PREPARE") == (
        "UNAVAILABLE",
        "a variable is being declared",
    )
    stream.do(Op.OPEN, control.Open(name="w", token=1))
    assert client.call("Checkpoint", phase="PHASE_PREPARE").id == 1
    stream.finish()
