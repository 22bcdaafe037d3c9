"""The installed command, and its tab completion."""

import os
import pty
import select
import subprocess
import sys
import time
import tomllib

import pytest

from experiments.commands.completion import candidates

from support import ROOT, SAMPLES


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("trai", ["trainer."]),
        ("trainer.ep", ["trainer.epochs="]),
        ("+trainer.ep", ["+trainer.epochs="]),
        ("opti", ["optimizer.", "optimizer="]),
        ("task=n", ["task=ner ", "task=nq "]),
        ("-m optimizer=lamb,ra", ["optimizer=lamb,radam "]),
        ("method=[ema,rd", ["method=[ema,rdrop"]),
        ("method.rdrop.al", ["method.rdrop.alpha="]),
        ("mode=pre", ["mode=predict ", "mode=prepare "]),
        ("task.keep=l", ["task.keep=last "]),
        ("trainer.xla=", ["trainer.xla=false ", "trainer.xla=true "]),
        ("export_format=onnx_", ["export_format=onnx_int8 "]),
        ("task.doc", ["task.doc_stride="]),
        ("task=classify task.doc", []),
        ("task=squad task.doc", ["task.doc_stride="]),
        ("data.train=", []),  # bash then offers files
        ("comp", ["compare "]),
        (f"--config-dir {ROOT}/examples/capitals/conf task=cap", ["task=capitals "]),
    ],
)
def test_candidates(line, expected):
    *earlier, word = line.split(" ")
    assert candidates(earlier, word) == expected


@pytest.fixture
def installed(tmp_path):
    """An environment that has the command as an installer would write it."""
    target = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["experiments"]
    module, function = target.split(":")
    (script := tmp_path / "bin/experiments").parent.mkdir()
    script.write_text(f"#!{sys.executable}\nfrom {module} import {function}\n{function}()\n")
    script.chmod(0o755)
    return os.environ | {"PATH": f"{script.parent}:{os.environ['PATH']}"}


def test_completing_a_key_imports_nothing_slow(installed):
    environment = installed | {"COMP_LINE": "experiments trainer.ep", "PYTHONPROFILEIMPORTTIME": "1"}
    line = ["experiments", "--complete", "experiments", "trainer.ep", "experiments"]
    done = subprocess.run(line, env=environment, capture_output=True, text=True, check=True)
    assert done.stdout == "trainer.epochs=\n"
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "yaml" in imported and imported.isdisjoint(["tensorflow", "hydra", "pydantic", "numpy"])


@pytest.mark.slow
def test_bash_completes_keys_options_and_files(installed, tmp_path):
    (tmp_path / "tickets.csv").touch()
    terminal, bash_side = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), bash_side)
    environment = installed | {"HISTFILE": "", "INPUTRC": os.devnull}
    with subprocess.Popen(
        ["bash", "--norc", "-i"], cwd=tmp_path, env=environment, start_new_session=True, **streams
    ) as bash:
        try:
            os.write(terminal, b'eval "$(experiments --shell-completion)"; PS1=$((6*7))"> "\n')
            _wait_for(terminal, b"42> ")
            # Ctrl-A goes to the start of the completed line, which is then printed and not run.
            os.write(terminal, b"experiments task=cla\ttrai\tep\t2 data.train=tick\t\x01echo $((6*8)) \n")
            _wait_for(terminal, b"48 experiments task=classify trainer.epochs=2 data.train=tickets.csv\r\n")
        finally:
            bash.kill()
            os.close(terminal)
            os.close(bash_side)


def _wait_for(terminal, text):
    shown, deadline = b"", time.monotonic() + 30
    while text not in shown:
        assert time.monotonic() < deadline, shown
        shown += os.read(terminal, 4096) if select.select([terminal], [], [], 0.1)[0] else b""


@pytest.mark.heavy
def test_the_command_finds_a_users_module_and_outlives_the_reader_of_its_output(installed, toy, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from experiments.extend import Metric\n"
        "LOUD = Metric('loud', lambda rows: print('scored') or len(rows))\n"
    )
    train = f"experiments {' '.join(toy)} data.train={SAMPLES}/tickets/train.csv trainer.metric=mine.LOUD"
    script = f"""set -eo pipefail
        {train} trainer.steps=4 run=mine 2>&1 | head -n 1
        experiments mode=list run=mine | true
        experiments compare mine --json | true
        cat mine/result.json"""
    environment = installed | {"PYTHONUNBUFFERED": "1"}
    done = subprocess.run(
        ["bash", "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert '"status": "finished"' in done.stdout and '"metric": "loud"' in done.stdout
