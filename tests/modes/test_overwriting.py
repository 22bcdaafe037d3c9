"""No command replaces a file that the user would miss."""

import json
import os
import shutil
from pathlib import Path

import pytest

import experiments
from experiments import UserError

from support import SAMPLES, finish, start_command

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def project(toy, tmp_path_factory):
    """A folder with data, and a run that was trained on it."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "data").mkdir()
    for name, sample in {"data/train.csv": "train", "data/test.csv": "eval", "new.csv": "eval"}.items():
        shutil.copy(SAMPLES / f"tickets/{sample}.csv", folder / name)
    (folder / "linked").symlink_to(folder)
    os.link(folder / "data/train.csv", folder / "hard.csv")
    settings = [
        "task=classify",
        f"data.path={folder}/data",
        "trainer.steps=0",
        f"output_dir={folder}/outputs",
    ]
    return folder, experiments.run(*toy, *settings).run


@pytest.fixture
def predict(project, monkeypatch):
    folder, run = project
    monkeypatch.chdir(folder)
    return lambda *more: experiments.run("mode=predict", f"run={run}", "data.test=new.csv", *more)


@pytest.mark.parametrize(
    "output",
    ["new.csv", "linked/new.csv", "data/train.csv", "linked/data/../data/train.csv", "hard.csv", "data"],
)
def test_an_input_of_the_command_or_of_its_run_is_never_replaced(project, predict, output):
    before = {path: path.read_bytes() for pattern in ("*.csv", "data/*") for path in project[0].glob(pattern)}
    with pytest.raises(UserError, match="would overwrite the input"):
        predict(f"output={output}")
    assert {
        path: path.read_bytes() for pattern in ("*.csv", "data/*") for path in project[0].glob(pattern)
    } == before


def test_in_a_folder_only_our_own_output_is_replaced_and_a_named_file_always(predict, tmp_path):
    for _ in range(2):
        table, _ = map(Path, predict(f"output={tmp_path}/out").details["files"])
    table.write_text(edited := table.read_text() + "checked by hand\n")
    with pytest.raises(UserError, match="did not write, or that has been edited"):
        predict(f"output={tmp_path}/out")
    assert table.read_text() == edited
    predict(f"output={table}")
    assert len(table.read_text().splitlines()) == 41


@pytest.mark.heavy
def test_predictions_made_at_once_each_get_a_folder(project, tmp_path):
    folder, run = project
    copy = shutil.copytree(run, tmp_path / "run")
    tests = [folder / "new.csv", folder / "data/train.csv"]
    for process in [
        start_command("mode=predict", f"run={copy}", f"data.test={each}", cwd=tmp_path) for each in tests
    ]:
        finish(process)
    assert sorted(
        len(path.read_text().splitlines()) for path in copy.glob("predictions/predict-*/test.csv")
    ) == [41, 121]


@pytest.mark.heavy
def test_an_export_replaces_only_an_earlier_one_and_never_the_runs_source(project, run, tmp_path, capfd):
    def export(folder):
        return experiments.run(
            "mode=export", f"run={folder}", f"output={tmp_path}/out", "export_format=huggingface"
        )

    folder = tmp_path / "out/huggingface"
    export(project[1])
    (folder / "notes.txt").write_text("mine")
    continued = run(f"model.source={folder} trainer.steps=0").run
    with pytest.raises(UserError, match="would overwrite the input"):
        export(continued)
    other = run("trainer.steps=0 seed=3").run
    export(other)
    assert f"Replacing the export of another run, {project[1]}" in capfd.readouterr().err
    assert (json.loads((folder / "export.json").read_text())["run"], (folder / "notes.txt").read_text()) == (
        other,
        "mine",
    )
