"""Every task's folders go through one finder."""

import pytest

from experiments import UserError

from support import task_for


def splits_in(folder, task, files):
    """Each split's files, as one text. The name of an unlabelled split ends in a question mark."""
    for name in files.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("a row")
    return {
        split.name + "?" * (not split.labelled): " ".join(
            file.removeprefix(f"{folder}/") for file in split.files
        )
        for split in task_for(*f"task={task}".split()).reader.native(str(folder))
    }


@pytest.mark.parametrize(
    ("task", "expected", "left_out"),
    [
        ("ner", {"train": "a/train.txt b/train.txt", "eval": "my_dev.conll"}, "train_small.txt"),
        ("ner", {"train": "train.tsv", "eval": "devel.tsv", "test": "test.tsv"}, "train_dev.tsv"),
        ("ner", {"train": "eng.train", "eval": "eng.testa", "test": "eng.testb"}, "eng.raw"),
        ("classify", {"train": "train.csv", "eval": "development.csv"}, "web_development.csv"),
        ("translate", {"train": "train.jsonl", "eval": "val.jsonl"}, "more.jsonl"),
        ("classify", {"train": "train/0.csv train/1.csv", "eval": "dev.csv"}, "train/notes.txt"),
        ("classify", {"train": "settrain.tf_record", "test?": "predict.tf_record"}, "other.tf_record"),
        (
            "squad",
            {"train": "more_train.json train/a.json", "eval": "dev.csv", "test?": "test.json"},
            "train.csv",
        ),
        ("nq", {"train": "train/nq-00.jsonl.gz train/nq-01.jsonl.gz"}, "other.jsonl"),
        ("imdb", {"train": "train.parquet", "test": "test.parquet"}, "unsupervised.parquet"),
        (
            "translate",
            {
                "train": "train.de train.en",
                "test": "test2016.de test2016.en",
                "test_test2017?": "test2017.en",
            },
            "train.tsv",
        ),
        (
            "glue task.name=mnli",
            {"train": "MNLI/train.tsv", "eval_mismatched": "MNLI/dev_mismatched.tsv", "test_ax?": "AX.tsv"},
            "MNLI/train.csv",
        ),
    ],
)
def test_a_layout_gives_its_splits_and_names_what_it_leaves_out(tmp_path, caplog, task, expected, left_out):
    assert splits_in(tmp_path, task, " ".join([*expected.values(), left_out, "README.md"])) == expected
    assert f"left out '{left_out.removeprefix('MNLI/')}'." in caplog.text


@pytest.mark.parametrize(
    ("task", "files", "message"),
    [
        ("squad", "train.json train.parquet", "parts of train or copies"),
        ("squad", "train.json train.json.gz", "parts of train or copies"),
        ("squad", "train-v1.1.json dev-v2.0.json", "both versions"),
        ("nq", "nq-train.jsonl simplified-nq-train.jsonl", "parts of train or copies"),
        ("translate", "train-0-of-2.en train-0-of-2.de", "one of 2 shards, and only 1"),
        ("translate", "train.fr", "neither train.en and train.de"),
        ("imdb", "review.txt", "neither aclImdb_v1.tar.gz"),
        ("ner", "all.conll", "no file with train or dev in its name"),
    ],
)
def test_a_folder_in_doubt_is_refused(tmp_path, task, files, message):
    with pytest.raises(UserError, match=message):
        splits_in(tmp_path, task, files)


def test_a_file_that_a_key_names_is_not_reported_as_left_out(tmp_path, caplog):
    splits_in(tmp_path, f"ner data.eval={tmp_path}/tune.tsv", "train.tsv tune.tsv other.tsv")
    assert "left out 'other.tsv'." in caplog.text
