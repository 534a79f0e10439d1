"""Learns from GroupLens's MovieLens ratings in the order in which they were given, as a live site would.

    python live_train.py ratings.csv

Each batch is predicted before it is learnt from, which gives an honest error. live_serve.py serves the model.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import ratings

import psclient

WIDTH = 17  # a bias, and 16 factors
BATCH = 100
L2 = 0.05


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a recommender on MovieLens in the order of time.")
    parser.add_argument("ratings", type=Path, help="a CSV file with userId, movieId, rating and timestamp")
    parser.add_argument("--seconds", type=float, default=60, help="for which the replay is to last")
    flags = parser.parse_args()
    try:
        user_ids, film_ids, stars, times = map(np.asarray, ratings.load(flags.ratings, with_times=True))
    except (OSError, ValueError) as error:
        parser.exit(1, f"{error}\n")
    batches = np.array_split(np.argsort(times, kind="stable"), max(len(times) // BATCH, 1))

    with psclient.connect(trainers=1) as client:
        mean = client.declare_dense("mean", 1, init="constant(val=3.5)", optimizer="sgd(lr=0.0001)")
        users, films = (
            client.declare_table(name, WIDTH, init="normal(std=0.02)", optimizer="adagrad(lr=0.1,eps=1)")
            for name in ("users", "films")
        )
        squares = 0.0
        for batch in batches:
            reads = client.read_many([mean, (users, user_ids[batch]), (films, film_ids[batch])])
            offset, user, film = reads.result()
            errors = offset + user[:, 0] + film[:, 0] + (user[:, 1:] * film[:, 1:]).sum(1) - stars[batch]
            squares += float(errors @ errors)
            for table, ids, own, other in (users, user_ids, user, film), (films, film_ids, film, user):
                slopes = np.concatenate([np.ones_like(other[:, :1]), other[:, 1:]], 1)
                table.send(ids[batch], errors[:, None] * slopes + L2 * own)
            mean.send(errors.sum(keepdims=True))
            client.step()
            time.sleep(flags.seconds / len(batches))
    print(f"{len(batches)} steps; rmse {(squares / len(times)) ** 0.5:.4f}")


if __name__ == "__main__":
    main()
