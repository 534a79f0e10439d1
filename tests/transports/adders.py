"""Trainers in processes of their own (adder.c), which check every value that they read."""

from support.processes import BUILD, TIMEOUT

LENGTH = 300007  # five blocks, so that each of two shards has some


def start(processes, servers, length=LENGTH, prefix=(), **variables):
    """Its first line is the transport to each shard, or why it did not connect."""
    program = BUILD / "tests/transports/adder"
    variables = dict(PS_SERVERS=servers, PS_TIMEOUT=TIMEOUT) | variables
    return processes.start("/usr/bin/env", *prefix, program, length, **variables)


def line(adder):
    return adder.stdout.readline().strip()


def transports(adder):
    print("transports", file=adder.stdin, flush=True)
    return line(adder)


def train(adders, n_steps):
    for adder in adders:
        print(n_steps, file=adder.stdin, flush=True)
    assert [line(adder) for adder in adders] == ["done"] * len(adders)


def finish(adders):
    for adder in adders:
        adder.stdin.close()
    assert [(adder.stdout.read(), adder.wait(TIMEOUT)) for adder in adders] == [("", 0)] * len(adders)
