"""An ordinary Paddle Fluid job, for Paddle's own Python. It knows nothing of psd.

usage: fluid_job.py MODEL sync|async STEPS ENDPOINTS (trainer RANK [DIRECTORY] | pserver INDEX | programs DIRECTORY)
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from paddle import fluid

TRAINERS, BATCH, FEATURES, HEIGHT, WIDTH = 2, 32, 64, 4000, 16

OPTIMIZERS = {
    "dense": lambda: fluid.optimizer.Momentum(0.01, 0.9, regularization=fluid.regularizer.L2Decay(0.01)),
    "dense-adam": lambda: fluid.optimizer.Adam(0.001),
    "sparse": lambda: fluid.optimizer.SGD(0.2),
    "sparse-momentum": lambda: fluid.optimizer.Momentum(0.05, 0.9),
    "distributed": lambda: fluid.optimizer.SGD(0.2),
    "scheduled": lambda: fluid.optimizer.SGD(fluid.layers.exponential_decay(0.1, 10, 0.5)),
}


def build(model):
    """The first layer is large enough to be sliced over two servers."""
    if model.startswith("sparse") or model == "distributed":
        distributed = model == "distributed"
        # The distributed table hands out its starting rows in the order in which ids arrive.
        init = fluid.initializer.Constant(0.1) if distributed else fluid.initializer.Uniform(-0.1, 0.1)
        hidden = fluid.layers.embedding(
            fluid.layers.data("x", [1], dtype="int64"),
            [HEIGHT, WIDTH],
            is_sparse=True,
            is_distributed=distributed,
            param_attr=fluid.ParamAttr("emb", initializer=init),
        )
    else:
        hidden = fluid.layers.fc(fluid.layers.data("x", [FEATURES]), 512, act="tanh")
    error = fluid.layers.square_error_cost(fluid.layers.fc(hidden, 1), fluid.layers.data("y", [1]))
    loss = fluid.layers.mean(error)
    OPTIMIZERS[model]().minimize(loss)
    return loss


def batch(model, random):
    if model.startswith("dense"):
        x = random.normal(size=(BATCH, FEATURES)).astype("float32")
        return {"x": x, "y": x[:, :1] - x[:, 1:2]}
    ids = random.randint(0, 40, (BATCH, 1)) * 99  # with repeats, and on both servers
    return {"x": ids, "y": np.sin(ids).astype("float32")}


def train(model, program, loss, rank, n_steps, directory):
    executor, random = fluid.Executor(fluid.CPUPlace()), np.random.RandomState(rank)
    executor.run(fluid.default_startup_program())
    losses, seconds = [], []
    for _ in range(n_steps):
        feed, began = batch(model, random), time.perf_counter()
        losses.append(executor.run(program, feed, [loss])[0].item())
        seconds.append(time.perf_counter() - began)
    if directory and rank == 0:
        fluid.io.save_persistables(executor, directory, program)
    executor.close()
    print(json.dumps({"losses": losses, "seconds": float(np.median(seconds))}))


def main(model, mode, n_steps, endpoints, role, argument, directory=None):
    fluid.default_startup_program().random_seed = fluid.default_main_program().random_seed = 1
    loss = build(model)
    rank = int(argument) if role == "trainer" else 0
    if model == "distributed":  # 1.8.5 compares an op's type with a list here, and so finds no table
        fluid.transpiler.distribute_transpiler.LOOKUP_TABLE_TYPE = "lookup_table"
    transpiler = fluid.DistributeTranspiler()
    transpiler.transpile(rank, pservers=endpoints, trainers=TRAINERS, sync_mode=mode == "sync")
    if role == "trainer":
        train(model, transpiler.get_trainer_program(wait_port=False), loss, rank, int(n_steps), directory)
    elif role == "pserver":
        for program in reversed(transpiler.get_pserver_programs(endpoints.split(",")[int(argument)])):
            fluid.Executor(fluid.CPUPlace()).run(program)
    else:
        for index, endpoint in enumerate(endpoints.split(",")):
            main, startup = transpiler.get_pserver_programs(endpoint)
            Path(argument, f"main{index}").write_bytes(main.desc.serialize_to_string())
            Path(argument, f"startup{index}").write_bytes(startup.desc.serialize_to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
