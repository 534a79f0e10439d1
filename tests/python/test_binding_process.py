"""Ctrl-C, fork(), the interpreter's end, and local()'s servers."""

import signal
from pathlib import Path

import pytest
from support.waiting import until

import psclient

# Its reads wait for a trainer that never comes, and nothing times out.
STUCK = """
client = psclient.connect(rank=0, trainers=2, timeout=1e6, join_timeout=1e4, max_queued=4096)
variable = client.declare_dense("w", 1 << 20, optimizer="sgd")
client.step().result()
future = variable.get()
"""


def interrupted(statement):
    """The timer is a Python thread, so it also needs the statement to let go of the GIL."""
    return f"""
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    {statement}
except KeyboardInterrupt:
    print("interrupted")
"""


def test_ctrl_c_stops_every_wait_and_the_calls_go_on(python):
    waits = ["future.result()", "client.wait()", "client.join()", "client.progress()", "client.recover()"]
    waits += ["client.wait_for_peers()", "client.complete()"]
    program = STUCK + "".join(map(interrupted, waits))
    program += """
with psclient.connect(rank=1, trainers=2) as other:
    other.step()
    print(future.result().sum())
client.close()
"""
    assert python(program) == ["interrupted"] * len(waits) + ["0.0"]


def test_ctrl_c_stops_a_call_that_waits_for_room_and_then_a_close(python):
    program = STUCK + "out = np.empty(1 << 20, np.float32)\n"
    program += interrupted("while True: variable.get(out)") + interrupted("client.close()")
    program += "print(client.closed, type(future.exception(0)).__name__)"
    assert python(program) == ["interrupted", "interrupted", "True", "CancelledError"]


def test_ctrl_c_stops_connecting(python, tmp_path):
    program = interrupted(f"psclient.connect(servers='unix:{tmp_path}/absent', timeout=1e6)")
    assert python(program) == ["interrupted"]


def test_ctrl_c_stops_a_declaration(python, processes):
    shard = processes.shard()
    program = f"client = psclient.connect(servers='{shard.address}', timeout=1e6, lease=3000)\n"
    program += f"os.kill({shard.process.pid}, signal.SIGSTOP)\n"
    program += interrupted("[client.declare_dense(str(i), 1) for i in range(10**6)]")
    program += f"os.kill({shard.process.pid}, signal.SIGCONT)\n"
    program += "print(client.declare_dense('after', 1).get().result()); client.close()"
    assert python(program) == ["interrupted", "[0.]"]


def test_a_signal_handler_that_returns_may_use_the_client_and_ends_no_wait(python):
    program = """
def handle(*_):
    print(client.open("w").name)
    try:
        client.close()
    except psclient.MisuseError:
        print("refused")
    with psclient.connect(rank=1, trainers=2) as other:
        other.step()
signal.signal(signal.SIGALRM, handle)
signal.setitimer(signal.ITIMER_REAL, 0.3)
print(future.result().sum())
client.close()
"""
    assert python(STUCK + program) == ["w", "refused", "0.0"]


def test_python_exits_with_calls_callbacks_and_waiting_threads_left(python):
    program = """
variable.get(callback=lambda future: print(type(future.exception()).__name__))
threading.Thread(target=future.exception, daemon=True).start()
sys.exit(7)
"""
    assert python(STUCK + program, status=7) == ["CancelledError"]


def test_a_last_write_arrives_though_nobody_waits_or_closes(python, connect):
    python("v = psclient.connect().declare_dense('v', 1 << 22); v.assign(np.ones(1 << 22, np.float32))")
    assert connect(observer=True).open("v").get().result().min() == 1


def test_a_forked_child_does_no_harm_also_when_it_exits_through_with(python):
    program = """
        with psclient.local() as servers, servers.connect() as client:
            variable = client.declare_dense("v", 1)
            message = client.receive()
            sys.stdout.flush()
            if not (child := os.fork()):
                for attempt in (variable.get, message.result):
                    try:
                        attempt()
                    except psclient.MisuseError as error:
                        print("fork" in str(error))
                sys.exit()
            print(os.waitpid(child, 0)[1])
            client.post(0, b"alive")
            print(bytes(message.result().data).decode())
    """
    assert python(program) == ["True", "True", "0", "alive"]


def directory_of(servers):
    return Path(servers.split(",")[0].removeprefix("unix:")).parent


def test_local_servers_end_with_their_block():
    with psclient.local(shards=3) as servers, servers.connect() as client:
        assert client.shards == 3 and directory_of(servers.servers).exists()
    assert not directory_of(servers.servers).exists()


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("os.kill(os.getpid(), 9)", -signal.SIGKILL)])
def test_local_servers_do_not_outlive_python(python, ending, status):
    [servers] = python(f"print(psclient.local().servers, flush=True); {ending}", status)
    until(lambda: not directory_of(servers).exists())


def test_local_servers_outlive_their_thread_and_a_ctrl_c(python):
    program = """
        os.setpgid(0, 0)
        signal.signal(signal.SIGINT, lambda *_: None)
        made = []
        thread = threading.Thread(target=lambda: made.append(psclient.local()))
        thread.start(), thread.join()
        os.killpg(0, signal.SIGINT)
        with made[0].connect(timeout=60) as client:
            print(client.list())
    """
    assert python(program) == ["[]"]


def test_local_says_that_it_could_not_start(capfd):
    with pytest.raises(psclient.IoError, match="did not start"):
        psclient.local(shards=0)
    assert "shards" in capfd.readouterr().err
