"""Recommends films over HTTP, from the model that live_train.py is training.

    PS_SERVERS=FOLLOWERS python live_serve.py 8000
    curl 127.0.0.1:8000/15

It reads from followers, so it never waits for the trainer, and goes on when the training shards are gone.
"""

import argparse
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any, cast

import numpy as np

import psclient


def recommend(client: psclient.Client, user_id: int) -> dict[str, Any]:
    """All films are candidates here. A large site would look up a few hundred that an index has chosen."""
    mean, users, films = cast(Any, map(client.open, ["mean", "users", "films"]))
    with client.pin() as version:
        offset, [user] = client.read_many([mean, (users, [user_id])], detached=True).result()
        scored = [
            pair
            for ids, rows in films.scan()
            for pair in zip(
                (offset + user[0] + rows[:, 0] + rows[:, 1:] @ user[1:]).tolist(), ids.tolist(), strict=True
            )
        ]
    best = [{"film": film, "stars": round(stars, 2)} for stars, film in sorted(scored, reverse=True)[:3]]
    return {"step": version.step, "age": round(version.age, 2), "films": best}


def main() -> None:
    parser = argparse.ArgumentParser(description="Serves recommendations from psd's followers.")
    parser.add_argument("port", type=int)
    flags = parser.parse_args()
    client = psclient.connect(observer=True)  # waits until a follower has a version

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            try:
                status, answer = 200, recommend(client, int(np.int64(self.path[1:])))
            except (ValueError, OverflowError):
                status, answer = 404, {"error": "ask for /USER, where USER is a number"}
            except psclient.Error as error:
                status, answer = 503, {"error": str(error)}
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode() + b"\n")

    with HTTPServer(("127.0.0.1", flags.port), Handler) as server:
        print(f"serving on 127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
