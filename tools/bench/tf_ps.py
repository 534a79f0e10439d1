"""The four workloads on a TensorFlow `ps` task (gRPC, graph mode). Prints one JSON object, as psbench does.

Its servers listen on every interface: start it as compare.py does, in a network namespace.
"""

import json
import os
import subprocess
import sys

import tensorflow.compat.v1 as tf
import workloads

PS, WORKER = "/job:ps/task:0", "/job:worker/task:0"


def configuration() -> tf.ConfigProto:
    config = tf.ConfigProto(inter_op_parallelism_threads=2, intra_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return config


def serve(job: str, ps: str, worker: str) -> tf.distribute.Server:
    return tf.distribute.Server({"ps": [ps], "worker": [worker]}, job_name=job, config=configuration())


def variable(device: str, *shape: int) -> tf.Variable:
    with tf.device(device):
        return tf.Variable(tf.ones(shape), use_resource=True)


def dense_step(size: int, pull: bool) -> tf.Operation:
    weights, gradient = variable(PS, size), variable(WORKER, size)
    with tf.device(PS):
        update = tf.raw_ops.ResourceApplyGradientDescent(
            var=weights.handle, alpha=workloads.RATE, delta=gradient.read_value()
        )
    if not pull:
        return update
    with tf.control_dependencies([update]):
        fresh = weights.read_value()
    with tf.device(WORKER):
        return tf.identity(fresh).op


def sparse_step() -> tf.Operation:
    table = variable(PS, workloads.SPARSE_ROWS, workloads.SPARSE_WIDTH)
    gradients = variable(WORKER, workloads.SPARSE_IDS, workloads.SPARSE_WIDTH)
    with tf.device(WORKER):
        ids = tf.random.uniform([workloads.SPARSE_IDS], 0, workloads.SPARSE_ROWS, tf.int64)
    with tf.device(PS):
        rows = table.sparse_read(ids)
    with tf.device(WORKER), tf.control_dependencies([tf.identity(rows)]):
        after_pull = tf.identity(gradients.read_value())
    with tf.device(PS):
        return tf.raw_ops.ResourceScatterSub(resource=table.handle, indices=ids, updates=after_pull)


def train(server: tf.distribute.Server) -> workloads.Figures:
    operations = {
        "ping": dense_step(workloads.PING_SIZE, pull=False),
        "many": tf.group([dense_step(workloads.MANY_SIZE, pull=True) for _ in range(workloads.MANY_COUNT)]),
        "dense": dense_step(workloads.DENSE_SIZE, pull=True),
        "sparse": sparse_step(),
    }
    with tf.Session(server.target, config=configuration()) as session:
        session.run(tf.global_variables_initializer())
        return workloads.measure({name: session.make_callable(step) for name, step in operations.items()})


def main() -> None:
    """The `ps` task is this script again, with the two addresses. It lives until its input closes."""
    tf.disable_eager_execution()
    if len(sys.argv) == 3:
        server = serve("ps", *sys.argv[1:])
        sys.stdin.read()
    else:
        addresses = [f"{workloads.LOOPBACK}:{workloads.free_port()}" for _ in range(2)]
        with subprocess.Popen([sys.executable, __file__, *addresses], stdin=subprocess.PIPE):
            server = serve("worker", *addresses)
            print(json.dumps(train(server)), flush=True)
    os._exit(0)  # TensorFlow cannot stop a server


if __name__ == "__main__":
    main()
