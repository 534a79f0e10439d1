"""Every feature at once, with kills, while trainers and a reader check each value against arithmetic.

A round starts some *chores*, which are an operator's commands, and a *fault* in their midst. No trainer or
reader may see an error or a wrong value. A chore may fail only in a way that EXCUSES has, and must
succeed when it is repeated after the round. The seed decides all but the timing.

It lasts PSD_SOAK_SECONDS, or 30 minutes, with the seed PSD_SOAK_SEED. Run pytest with -s to see the rounds.
"""

import collections
import contextlib
import json
import os
import random
import re
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from arithmetic import N_ROWS, SPREAD, WIDTH, check
from deployment import JOBS, MAX_SHARDS, Deployment
from safetensors.numpy import load_file
from support.processes import TIMEOUT, suspend
from support.waiting import until

SECONDS = float(os.environ.get("PSD_SOAK_SECONDS", 1800))
SEED = int(os.environ.get("PSD_SOAK_SEED", 0))

ALTERATIONS = [  # none changes a value
    *(["--cache", size] for size in ("0", "256K", "1M", "4M")),
    *(["--max-rows", limit] for limit in (0, 10 * N_ROWS)),
    *(["--expire-steps", steps] for steps in (0, 10**8)),
]

TAKEOVERS = {"kill_primary", "restart_primary", "suspend_primary"}
# A chore, the words with which it may fail, and the faults or other chores of which one must be in its round.
EXCUSES = [
    ("backup", "the number of shards has changed|no checkpoint", {"reshard"}),
    ("alter", "the number of shards is being changed", {"reshard"}),
    ("erase", "the partner is not in sync", TAKEOVERS | {"kill_standby"}),
    ("erase", "before-map", {"reshard"}),
    ("erase", "on the followers", {"kill_follower"}),
    ("reshard", "the move is undone", TAKEOVERS),
]


class Refusal(Exception):
    pass


class Soak:
    def __init__(self, processes):
        self.cluster, self.directory = Deployment(processes), processes.directory
        self.trainers = self.cluster.start_trainers(SEED)
        until(lambda: all(trainer.step() for job in JOBS for trainer in self.trainers[job]))
        self.cluster.psctl("--job", "sync", "checkpoint")
        self.reader = self.cluster.start_client(
            "reader", SEED, PS_SERVERS=self.cluster.followed, PS_JOB="sync", PS_OBSERVER=1
        )
        self.removed, self.n_erased, self.counts = [], 0, collections.Counter()

    def psctl(self, *arguments, **options):
        done = self.cluster.psctl("--json", *arguments, status=None, **options)
        if done.returncode == 1:
            raise Refusal(done.stderr.strip())
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout or "null")

    def check_export(self, step, *arguments, is_final=True, **options):
        """Every row and element of the model must be that after `step`. At the end, no erased row is back."""
        path = self.directory / "model.safetensors"
        self.psctl(*arguments[:2], "export", path, *arguments[2:], **options)
        model = load_file(path)
        is_trained = model["rows.ids"] >= 0
        assert is_trained.all() or not is_final
        indexes = model["rows.ids"][is_trained] // SPREAD
        assert len(set(indexes)) == len(indexes)
        rows = np.zeros((N_ROWS, WIDTH), np.float32)
        rows[indexes] = model["rows.values"][is_trained]
        check(step, model["dense"], np.arange(N_ROWS), rows)

    # ---- Chores. Each returns its work, which may be repeated. ----

    def checkpoint(self, chance):
        job = chance.choice(JOBS)
        return lambda: self.psctl("--job", job, "checkpoint")

    def backup(self, chance):
        def work():
            shutil.rmtree(backup := self.directory / "backup", ignore_errors=True)
            saved = self.psctl("--job", "sync", "backup", backup)
            self.check_export(saved["step"], "--job", "sync", "--from", backup, is_final=False)

        return work

    def alter(self, chance):
        job, change = chance.choice(JOBS), chance.choice(ALTERATIONS)
        return lambda: self.psctl("--job", job, "alter", "rows", *change)

    def erase(self, chance):
        """Rows with negative ids, which no trainer has, are saved now, and erased in the round."""
        job, self.n_erased = chance.choice(JOBS), self.n_erased + 1
        ids = ",".join(str(-self.n_erased * 100 - i) for i in range(50))
        row = np.full(WIDTH, -self.n_erased - 0.5, np.float32)
        self.psctl("--job", job, "assign", "rows", f"--ids={ids}", json.dumps(row.tolist() * 50))
        self.psctl("--job", job, "checkpoint")
        saver = self.cluster.followers[0]

        def has_rows(servers):
            return any(self.psctl("--servers", servers, "--job", job, "prefetch", "rows", f"--ids={ids}"))

        until(lambda: all(has_rows(follower.address) for follower in self.cluster.followers))
        self.psctl("--servers", saver.address, "--job", job, "checkpoint")

        def find_copies():
            return {psd for psd in self.running() if any(row.tobytes() in file for file in files_of(psd))}

        def work():
            self.psctl("--job", job, "erase", "rows", f"--ids={ids}", "--followers", self.cluster.followed)
            for servers in (self.cluster.servers, *self.cluster.followed.split("|")):
                assert not has_rows(servers), servers
            assert not find_copies()

        assert find_copies() > {saver}
        return work

    def reshard(self, chance):
        for pair in self.removed:
            self.retire(pair)
        self.removed = []
        n_shards = chance.choice([n for n in range(1, MAX_SHARDS + 1) if n != len(self.cluster.psds)])
        servers = self.cluster.add(n_shards)

        def work():
            self.psctl("reshard", "--to", servers, "--rate", "4M")
            self.removed += self.cluster.psds[n_shards:]
            del self.cluster.psds[n_shards:]

        return work

    # ---- Faults. Each lasts for `seconds`, and returns when its victim is back. ----

    def kill(self, psd, seconds, how=signal.SIGKILL):
        psd.stop(how)
        time.sleep(seconds)
        psd.start(**self.cluster.server)

    def kill_primary(self, pair, seconds):
        self.kill(pair[0], seconds)

    def kill_standby(self, pair, seconds):
        self.kill(pair[1], seconds)

    def restart_primary(self, pair, seconds):
        self.kill(pair[0], seconds, signal.SIGTERM)

    def suspend_primary(self, pair, seconds):
        suspend(pair[0].process)
        time.sleep(seconds)
        pair[0].process.send_signal(signal.SIGCONT)

    def kill_follower(self, pair, seconds):
        self.kill(self.cluster.followers[self.counts["kill_follower"] % 2], seconds)

    def kill_etcd(self, pair, seconds):
        self.cluster.etcd.kill()
        time.sleep(seconds)
        self.cluster.etcd.start()

    def stall_spill_disk(self, pair, seconds):
        (self.cluster.faults / "stalled").touch()
        time.sleep(seconds)
        (self.cluster.faults / "stalled").unlink()

    CHORES = [checkpoint, backup, alter, erase, reshard]
    FAULTS = [kill_primary] * 3 + [
        kill_standby,
        restart_primary,
        suspend_primary,
        kill_follower,
        kill_etcd,
        stall_spill_disk,
    ]

    # ---- Rounds ----

    def running(self):
        return [psd for pair in self.cluster.psds for psd in pair] + self.cluster.followers

    def retire(self, pair):
        """A removed shard exits by itself. One of its psds may have restarted, and have no partner left."""
        until(lambda: any(psd.process.poll() is not None for psd in pair))
        for psd in pair:
            if psd.process.poll() is None:
                psd.stop()
            assert psd.process.returncode == 0, psd.log
            shutil.rmtree(psd.data)

    def remove_old_maps(self):
        for psd in self.running():
            for directory in psd.data.glob("before-map.*"):
                shutil.rmtree(directory)

    def steps(self):
        """The reader comes last, since it also fails for a trainer's fault."""
        return [client.step() for client in (*(t for job in JOBS for t in self.trainers[job]), self.reader)]

    def play_round(self, chance):
        chores, fault = chance.sample(self.CHORES, chance.randint(1, 3)), chance.choice(self.FAULTS)
        works = {chore.__name__: chore(self, chance) for chore in chores}
        roles = self.cluster.roles()
        shard, delay, seconds = (
            chance.randrange(len(roles)),
            chance.random() ** 2 * 2,
            chance.uniform(0.1, 2.5),
        )
        print(*works, f"and {fault.__name__} on {shard} of {len(roles)}", flush=True)
        with ThreadPoolExecutor() as pool:
            futures = [pool.submit(work) for work in works.values()]
            time.sleep(delay)
            fault(self, roles[shard], seconds)
        self.counts.update([fault.__name__, *works])
        for (name, work), future in zip(works.items(), futures, strict=True):
            try:
                future.result()
            except Refusal as refusal:
                print(f"    {name}: {refusal}", flush=True)
                assert any(
                    name == chore and re.search(words, str(refusal)) and causes & {fault.__name__, *works}
                    for chore, words, causes in EXCUSES
                )
                self.cluster.roles()
                self.remove_old_maps()
                work()
        self.cluster.roles()
        self.remove_old_maps()
        before = self.steps()
        until(lambda: all(now > then for now, then in zip(self.steps(), before, strict=True)))

    def finish(self):
        """Checks all values on the shards, on each follower, and on the disks after a stop."""
        self.reader.finish()
        for job in JOBS:
            (step,) = {trainer.finish() for trainer in self.trainers[job]}
            self.counts[f"{job} steps"] = step
            self.check_export(step, "--job", job)
            for follower in self.cluster.followers:
                until(lambda: self.serves(follower, job, step))  # noqa: B023
                self.psctl("--servers", follower.address, "--job", job, "hold")
                self.check_export(step, "--job", job, PS_SERVERS=follower.address)
        self.psctl("shutdown")
        for pair in self.cluster.psds:
            assert [psd.process.wait(TIMEOUT) for psd in pair] == [0, 0]
        for job in JOBS:
            for side in zip(*self.cluster.psds, strict=True):
                self.check_export(
                    self.counts[f"{job} steps"], "--job", job, "--from", *(p.data for p in side)
                )

    def serves(self, follower, job, step):
        dense = self.psctl("--servers", follower.address, "--job", job, "get", "dense")
        return dense[:2] == [step, 2 * step]


def files_of(psd):
    """The bytes of each file in its data directory, from which checkpoints are removed all the time."""
    for directory, _, names in os.walk(psd.data):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                yield Path(directory, name).read_bytes()


@pytest.mark.slow
def test_every_value_is_right_while_all_features_run_at_once_and_psds_are_killed(processes):
    soak, chance, began = Soak(processes), random.Random(SEED), time.monotonic()
    kinds, struck = {each.__name__ for each in Soak.CHORES + Soak.FAULTS}, soak.cluster.faults / "struck"
    while (elapsed := time.monotonic() - began) < SECONDS or kinds - set(soak.counts) or not struck.exists():
        print(f"{time.strftime('%T')} {elapsed:4.0f} s:", end=" ")
        soak.play_round(chance)
    soak.finish()

    logs = "".join(psd.log for psd in processes.psds)
    print(dict(soak.counts))
    assert "TAKES OVER" in logs and "SKIPPED" not in logs and "went on without" not in logs
