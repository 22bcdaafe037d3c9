"""Runs the real command for the benchmarks, and reads what it leaves."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("EXPERIMENTS_TEST_DATA", ROOT.parent / "shared/data")).resolve()
OUTPUTS = Path(os.environ.get("EXPERIMENTS_BENCH_OUTPUTS", ROOT / "outputs/benchmarks"))
GLUE = f"data.path={DATA / 'glue'}"
IMDB = f"data.path={DATA / 'imdb/aclImdb_v1.tar.gz'}"


def command(*overrides):
    return [sys.executable, "-m", "experiments", f"output_dir={OUTPUTS}", *map(str, overrides)]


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
