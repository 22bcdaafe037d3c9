"""`gs://` through TensorFlow's real client, with an account that may touch objects only."""

import pytest

from support import run_script


@pytest.fixture
def client(bucket, private_network, tmp_path):
    def client(script, **variables):
        return run_script(
            script, cwd=tmp_path, env=bucket.client_environment() | variables, prefix=private_network
        )

    return client


FILES = """
import os, signal, threading, time
import pytest
from experiments.core import lease
from experiments.core import storage
from experiments.core.backend import tf

# Folders, and the bucket's own top.
storage.write("gs://bucket/a/b/c.txt", "text")
storage.write("gs://bucket/empty", "")
assert (storage.children("gs://bucket"), storage.children("gs://bucket/none")) == (["a", "empty"], [])
assert storage.files_under("gs://bucket") == ["gs://bucket/a/b/c.txt", "gs://bucket/empty"]
assert storage.read_bytes("gs://bucket/empty") == b""
with storage.open_binary("gs://bucket/a/b/c.txt") as file:
    assert (file.seek(-3, os.SEEK_END), file.read()) == (1, b"ext")
storage.remove("gs://bucket/a")
assert not storage.exists("gs://bucket/a")

# An upload that a signal interrupts leaves the old object or the new one.
content = os.urandom(40_000_000)
signal.signal(signal.SIGALRM, signal.default_int_handler)
for seconds in (0.001, 0.01, 0.03, 0.06):
    storage.write("gs://bucket/large", "old")
    with pytest.raises(KeyboardInterrupt), storage.replacing("gs://bucket/large") as draft:
        open(draft, "wb").write(content)
        signal.setitimer(signal.ITIMER_REAL, seconds)
    assert storage.read_bytes("gs://bucket/large") in (b"old", content)

# Renewals keep a claim's length, which a client in another process may have remembered.
lease.RENEW_SECONDS = 0.01
with lease.Lease("gs://bucket/run"):
    [claim] = storage.files_under("gs://bucket/run/.lease")
    claims = set()
    while len(claims) < 20:
        claims.add(storage.read_bytes(claim))
assert len(set(map(len, claims))) == 1

# Any other file may be shortened by another process between two looks at it.
storage.write("gs://bucket/result.json", "[1, 2, 3]")
assert storage.exists("gs://bucket/result.json")
open("bucket/objects/result.json", "w").write("[]")
assert storage.read_json("gs://bucket/result.json") == []
"""


@pytest.mark.heavy
def test_files_are_whole_and_need_no_access_to_the_bucket_itself(client, bucket):
    client(FILES)
    statuses = {request[2] for request in bucket.requests()}
    assert 200 in statuses and 403 not in statuses


PREPARATION = """
from experiments.datasets.examples import Facts, Keyed, Split
from experiments.features import featurizer, preparation
from experiments.features.layout import Layout

featurizer.SHARD_SIZE = 1
sharder = preparation.Sharder(featurizer.AsGiven(Layout()), lambda _: Facts(), Split("train", ()))
rows = [Keyed(number, {"tokens": [number]}) for number in range(48)]
assert preparation.prepare("gs://bucket/features", "", lambda: rows, sharder).shard_sizes == [1] * 48
"""


@pytest.mark.heavy
def test_preparation_waits_for_fewer_than_four_requests_a_shard(client, bucket):
    bucket.delay_answers(0.05)
    client(PREPARATION)
    in_a_row, free_at = 0, 0
    for *_, started, ended in sorted(bucket.requests(), key=lambda request: request[-1]):
        if started >= free_at:
            in_a_row, free_at = in_a_row + 1, ended
    assert in_a_row < 4 * 48
