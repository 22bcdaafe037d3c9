"""Runs the real command for the benchmarks, and reads what it leaves."""

import json
import os
import re
import subprocess
import sys
import tarfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("EXPERIMENTS_TEST_DATA", ROOT.parent / "shared/data")).resolve()
OUTPUTS = Path(os.environ.get("EXPERIMENTS_BENCH_OUTPUTS", ROOT / "outputs/benchmarks"))
GLUE = f"data.path={DATA / 'glue'}"
IMDB = f"data.path={DATA / 'imdb/aclImdb_v1.tar.gz'}"


def command(*overrides, output_dir=OUTPUTS):
    return [sys.executable, "-m", "experiments", f"output_dir={output_dir}", *map(str, overrides)]


def call(*overrides):
    done = subprocess.run(command(*overrides), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done


def train(*overrides):
    """The run's result.json, with its folder under `run`. A finished run is not repeated."""
    path = Path(re.findall(r"^Results: (.+)$", call(*overrides).stderr, re.MULTILINE)[-1])
    return json.loads(path.read_text()) | {"run": path.parent}


def evaluate(*overrides):
    return json.loads(call("mode=eval", *overrides).stdout)


def measured(*overrides):
    """Seconds, and the peak of the memory that the command and its workers hold together, in MB."""
    started, peak = time.perf_counter(), 0
    with psutil.Popen(command(*overrides), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(
                    peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)])
                )
            time.sleep(0.1)
    if process.returncode:
        call(*overrides)  # shows why
    return time.perf_counter() - started, peak / 1e6


def imdb_reviews():
    """50,000 different real texts."""
    with tarfile.open(DATA / "imdb/aclImdb_v1.tar.gz") as tar:
        files = (tar.extractfile(member) for member in tar if re.search(r"/(pos|neg)/.+\.txt$", member.name))
        return [file.read().decode().replace("<br />", " ") for file in files]


def nq_page(number, question, paragraphs, gold=None, short=None):
    """A line of simplified NQ. Paragraphs are lists of words; `short` is a range in paragraph `gold`."""
    tokens, candidates = [], []
    for words in paragraphs:
        candidates.append(
            {"start_token": len(tokens), "end_token": len(tokens) + len(words) + 2, "top_level": True}
        )
        tokens += ["<P>", *words, "</P>"]
    long = {"start_token": -1, "end_token": -1} if gold is None else candidates[gold]
    shorts = (
        [dict(zip(("start_token", "end_token"), (long["start_token"] + 1 + n for n in short), strict=True))]
        if short
        else []
    )
    page = {"example_id": number, "question_text": question, "document_text": " ".join(tokens)}
    annotation = {"long_answer": long, "short_answers": shorts, "yes_no_answer": "NONE"}
    return json.dumps(page | {"long_answer_candidates": candidates, "annotations": [annotation]}) + "\n"
