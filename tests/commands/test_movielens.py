"""The MovieLens example. $MOVIELENS is the path of ratings.csv in GroupLens's ml-latest-small of 2016, which
has 100,004 ratings."""

import os
import re
from pathlib import Path

import pytest
from support.processes import BUILD, TIMEOUT, run

HEADER = "userId,movieId,rating,timestamp\n"
USERS, FILMS = [1, 7, -5, 2**63 - 1], [31, 2**32, 2**33, 0, 163949]
RATINGS = [(user, film, 1 + i / 2 + j / 2) for i, user in enumerate(USERS) for j, film in enumerate(FILMS)]
BODY = "".join(f"{user},{film},{stars},1260759144\n" for user, film, stars in RATINGS)
CLEAN = HEADER + BODY


@pytest.fixture
def movielens():
    if not os.environ.get("MOVIELENS"):
        pytest.skip("MOVIELENS does not name a ratings.csv")
    return Path(os.environ["MOVIELENS"]).resolve()


def save(directory, content):
    path = directory / "ratings.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def train(processes, path, n_shards=1, n_trainers=1, mode="sync"):
    """Returns the cluster and the output of rank 0."""
    cluster = processes.cluster(n_shards)
    variables = dict(PS_SERVERS=cluster.servers, PS_TRAINERS=n_trainers, PS_MODE=mode)
    trainers = [processes.start("movielens", path, PS_RANK=rank, **variables) for rank in range(n_trainers)]
    outputs = [trainer.communicate(timeout=TIMEOUT) for trainer in trainers]
    assert [trainer.returncode for trainer in trainers] == [0] * n_trainers, outputs
    return cluster, outputs[0][0]


def rmse_of(output):
    return float(re.fullmatch(r"rmse (\d\.\d{4})", output.splitlines()[-1])[1])


def rows_of(cluster, table, ids):
    """As text, whose numbers read back to the same bits."""
    return cluster.psctl("prefetch", table, "--ids=" + ",".join(map(str, ids))).stdout


def refusal(directory, path):
    return run("movielens", path, status=1, PS_SERVERS=f"unix:{directory}/none").stderr


@pytest.mark.parametrize("mode, bound", [("sync", 0.875), ("async", 0.88)])
def test_two_trainers_reach_the_error_of_pytorch_through_two_shards(processes, movielens, mode, bound):
    _, output = train(processes, movielens, 2, 2, mode)
    assert re.match(r"90004 ratings to train on, .*; 10000 held out\n", output)
    assert 0.85 < rmse_of(output) <= bound


@pytest.mark.slow
def test_the_rows_have_the_same_bits_on_1_and_3_shards(processes, movielens):
    ratings = [line.split(",") for line in movielens.read_text().splitlines()[1:]]
    users, films = (sorted({rating[column] for rating in ratings}) for column in (0, 1))
    models = set()
    for n_shards in 1, 3:
        cluster, output = train(processes, movielens, n_shards, 2)
        models.add((output, rows_of(cluster, "users", users), rows_of(cluster, "films", films)))
    assert len(models) == 1


def test_every_tenth_rating_is_held_out_and_makes_no_row(processes, tmp_path):
    lines = [f"{i},{100 + i},5\n" if i % 10 == 0 else f"{i % 3},{i % 2},3\n" for i in range(1, 30)]
    cluster, output = train(processes, save(tmp_path, "".join(lines)))
    assert output.startswith("27 ratings to train on, with a mean of 3.0000; 2 held out\n")
    assert rmse_of(output) == pytest.approx(2, abs=0.05)
    assert {table["name"]: table["rows"] for table in cluster.json("ls")} == {"users": 3, "films": 2}


def test_trainers_without_a_share_of_the_batch_change_nothing(tmp_path):
    path = save(tmp_path, "".join(BODY.splitlines(keepends=True)[:10]))
    alone, crowd = (
        rmse_of(run("psctl", "run", "-n", n, "-s", 2, "--", BUILD / "movielens", path).stdout)
        for n in (1, 10)
    )
    assert crowd == pytest.approx(alone, abs=2e-4)


def test_a_file_as_people_save_it_reads_like_a_clean_one(processes, tmp_path):
    forms = {
        "clean": CLEAN,
        "byte order mark": "\ufeff" + CLEAN,
        "no header": BODY,
        "byte order mark and no header": "\ufeff" + BODY,
        "CRLF": CLEAN.replace("\n", "\r\n"),
        "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
        "no final newline": CLEAN.rstrip(),
        "blank lines": "\n" + CLEAN.replace("\n", "\n \r\n,,,\n"),
        "spaces": CLEAN.replace(",", " , "),
        "capitals": CLEAN.upper(),
        "no timestamps": re.sub(r",\w+\n", "\n", CLEAN),
    }
    cluster, results = processes.cluster(), {}
    for job, (name, content) in enumerate(forms.items()):
        output = run("movielens", save(tmp_path, content), PS_SERVERS=cluster.servers, PS_JOB=job).stdout
        results[name] = output
    assert results["clean"].startswith("18 ratings to train on, with a mean of 2.6111; 2 held out\n")
    assert results == dict.fromkeys(forms, results["clean"])


@pytest.mark.parametrize(
    "line, message",
    [
        ("ann,31,2.5,0", "userId is 'ann', not a whole number"),
        ("1,,2.5,0", "movieId is '', not a whole number"),
        ("1,3.5,2.5,0", "movieId is '3.5', not a whole number"),
        (f"{2**63},31,2.5,0", f"userId is '{2**63}', not a whole number of 64 bits"),
        ("1,31,,0", "rating is '', not a number"),
        ("1,31,nan,0", "rating is 'nan', not a number"),
        ("1,31,35,0", "rating is '35', not a number from 0 to 5"),
        ('1,31,"2.5,0', "rating is '\"2.5', not a number"),
        ("1,31,2", "there are 3 fields, but 4 in the lines before"),
        ("1,31,2,5,0", "expected userId,movieId,rating[,timestamp] with commas between, but found 5 fields"),
        (HEADER, "userId is 'userId'"),
    ],
)
def test_a_bad_line_is_an_error_with_its_number(tmp_path, line, message):
    path = save(tmp_path, f"{CLEAN}\n{line}\n{BODY}")
    assert f"{path}, line 23: {message}" in refusal(tmp_path, path)


@pytest.mark.parametrize(
    "content, message",
    [
        (CLEAN.replace(",", ";"), "line 1: expected userId,movieId,rating[,timestamp] with commas"),
        (CLEAN.replace("\n", "\r"), "line 1: lines must end with LF or CRLF"),
        (CLEAN.encode("utf-16"), "line 1: there is a zero byte; save the file as CSV in UTF-8"),
        ("movieId,userId,rating,timestamp\n" + BODY, "line 1: userId is 'movieId'"),
        ("", "too few ratings to hold out every tenth: 0"),
        (HEADER + "1,2,3,4\n" * 9, "too few ratings to hold out every tenth: 9"),
    ],
    ids=["semicolons", "CR", "UTF-16", "other columns", "empty", "short"],
)
def test_a_file_of_another_kind_is_refused_with_the_reason(tmp_path, content, message):
    assert message in refusal(tmp_path, save(tmp_path, content))


@pytest.mark.parametrize("name, message", [("absent.csv", "No such file"), (".", "Is a directory")])
def test_a_path_that_is_no_file_is_named(tmp_path, name, message):
    assert f"{tmp_path / name}: {message}" in refusal(tmp_path, tmp_path / name)
