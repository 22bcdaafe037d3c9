"""Makes the archive of run folders by which the tests hold later releases to an earlier one.

Check out the release, and run this with its Python: `python make_archive.py format_N.tar.gz`.
The archive has a toy model, its data, the runs, and in `expected.json` what that release made of them.
"""

import contextlib
import csv
import json
import os
import secrets
import shutil
import string
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import experiments

HERE = Path(__file__).resolve().parent
PACKAGE = Path(experiments.__file__).parent
sys.path.insert(0, str(HERE.parent))
from relocation import PLACEHOLDER, relocate, rewrite  # noqa: E402
from toy_models import write_toy_bert  # noqa: E402

TOY = "model.source=toy task.max_length=96"
SHORT = "trainer.precision=float32 trainer.steps=6 trainer.eval_every=3 trainer.steps_per_loop=1"
TICKETS = f"task=classify {TOY} data.train=data/tickets/train.csv"
TRANSLATE = (
    "task=translate model=transformer_tiny model.layers=1 model.hidden_size=8 model.filter_size=8 "
    "task.vocab_size=80 task.extra_length=2 data.path=data/translate"
)
REPEATED = f"task=classify {TOY} data.train=repeated.csv"
QUICK = f"recipe=quick {TOY} task=classify"
MANUALS = f"{TOY} data.train=manuals.csv data.holdout=0.25"
# The command, and a file to predict on.
RUNS = {
    "finished": (f"{TICKETS} optimizer.lr=0.02", "tickets.csv"),
    "interrupted": (f"{REPEATED} optimizer.lr=0.01 optimizer=lamb schedule=cosine", "tickets.csv"),
    "quick": (f"{QUICK} data.train=data/tickets/train.csv", "tickets.csv"),
    "thresholds": (
        f"{QUICK} task.kind=multilabel data.train=data/tickets/multilabel/train.csv data.holdout=0.3",
        "tickets.csv",
    ),
    "few_labels": (
        f"{QUICK} data.train=few.csv data.eval=data/tickets/eval.csv task.labels=labels.txt "
        "data.unlabelled=pile.csv",
        "tickets.csv",
    ),
    "grouped": (
        f"task=classify {TOY} data.train=customers.csv data.group=customer optimizer.lr=0.02",
        "tickets.csv",
    ),
    "tagger": (f"task=ner {TOY} data.path=data/ner optimizer.lr=0.05", "data/ner/dev.conll"),
    "lora": (f"task=glue {TOY} data.path=data/glue tuning=lora optimizer.lr=0.05", "data/glue/MRPC/test.tsv"),
    "nq": (f"task=nq {TOY} data.path=data/nq optimizer.lr=0.01", "data/nq/dev.jsonl"),
    "ranked": (
        f"task=nq {TOY} data.path=data/nq optimizer.lr=0.01 task.ranker=ranker task.top_candidates=2",
        "data/nq/dev.jsonl",
    ),
    "nq_table": (f"task=nq {MANUALS} optimizer.lr=0.01", "questions.csv"),
    "nq_table_interrupted": (f"task=nq {MANUALS} optimizer.lr=0.02", "questions.csv"),
    "squad_table": (f"task=squad {MANUALS} optimizer.lr=0.01", "questions.csv"),
    "translation": (TRANSLATE, "data/translate/test.en"),
    "mood": (f"--config-dir my_conf task=mood {TOY} data.train=diary.txt optimizer.lr=0.01", "diary.txt"),
    "capitals": (
        f"--config-dir my_conf task=capitals {TOY} data.train=lines.txt data.eval=lines.txt "
        "optimizer.lr=0.01",
        "lines.txt",
    ),
    "own_parts": (
        f"--config-dir my_conf {TICKETS} task.head=my_parts.FirstAndSum optimizer=sgd optimizer.lr=0.1 "
        "schedule._target_=my_parts.halving",
        "tickets.csv",
    ),
}
SEARCH = (
    f"-m hydra/sweeper=optuna {TICKETS} {SHORT} output_dir=search optimizer.lr=tag(log,interval(1e-3,1e-1))"
)
FOLDS = f"-m {REPEATED} {SHORT} optimizer.lr=0.02 output_dir=folds data.folds=3 data.fold=0,1,2"
STUDY = """\
settings:
  task: glue
  data.path: data/glue
  model.source: toy
  task.max_length: 96
  trainer.precision: float32
  trainer.steps: 6
  trainer.eval_every: 6
  output_dir: studied
first:
  mrpc: {task.name: mrpc, optimizer.lr: 0.02}
rows:
  Plain: {optimizer.lr: 0.02}
  After MRPC: {model.source: "${run:mrpc}", tune: {optimizer.lr: [0.003, 0.05]}}
columns:
  STS-B: {task.name: stsb}
seeds: [1, 2]
"""
EXPORTS = {
    "finished": ("saved_model", "huggingface", "onnx", "onnx_int8"),
    "quick": ("sentence_transformers",),
    "ranked": ("onnx",),
}
# Without their optimizer state and earlier checkpoints, the archive is much smaller.
CLEANED = ("quick", "thresholds", "tagger", "lora", "nq", "ranked", "translation", "mood", "own_parts")
STOP = "trainer.callbacks=[{_target_:stop.AtStepFour}]"
STOP_MODULE = """
import os, signal, tf_keras
class AtStepFour(tf_keras.callbacks.Callback):
    only_watches = True
    def on_train_batch_end(self, batch, logs):
        if batch == 3 and os.getenv("STOP"):
            os.kill(os.getpid(), signal.SIGTERM)
"""
LABELS = "account\tlogging in\nbilling\tcharges and refunds\nshipping\tparcels\ntechnical\terrors\n"


def as_if_typed(text, module="experiments"):
    """A run records the command of its process."""
    sys.orig_argv[:] = ["python", "-m", module, *text.split()]


def run(text):
    as_if_typed(text)
    words = text.removeprefix("--config-dir my_conf").split()
    return experiments.run(*words, config_dir="my_conf" if text.startswith("--config-dir") else None)


def interrupt(text):
    """Returns the folder of the run, which has stopped after step 4."""
    os.environ["STOP"] = "1"
    with contextlib.suppress(experiments.Interrupted):
        run(f"{text} {STOP}")
    del os.environ["STOP"]
    newest = experiments.results().iloc[-1]
    assert newest["status"] == "interrupted"
    return newest["folder"]


def jsonl(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_table(path, header, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def write_tickets():
    with open("data/tickets/train.csv") as file:
        header, *rows = csv.reader(file)
    write_table("repeated.csv", header, rows + rows[::2])
    write_table("few.csv", header, rows[:16])
    write_table("pile.csv", ["text"], [[text] for text, _ in rows[16:]])
    customers = [[*row, f"c{index % 23}"] for index, row in enumerate(rows)]
    write_table("customers.csv", [*header, "customer"], customers)
    lines = Path("data/tickets/eval.csv").read_text().splitlines(keepends=True)
    Path("tickets.csv").write_text("".join(lines[:9]))
    Path("labels.txt").write_text(LABELS)


def write_manuals():
    """The same four questions about each of six pages."""
    rows = []
    for number, town in enumerate(["Harwick", "Lisbon", "Oslo", "Quito", "Perth", "Turin"]):
        weight, price, years = f"{number + 2} kg", f"{10 * number + 15} euros", f"{number + 3} years"
        page = f"It is made in {town}.\nIt weighs {weight} and costs {price}.\nIt lasts {years}."
        answers = {"made where?": town, "how heavy?": weight, "what price?": price, "how long?": years}
        rows += [[f"{town}-{n}", asked, page, answer] for n, (asked, answer) in enumerate(answers.items())]
    write_table("manuals.csv", ["id", "question", "context", "answer"], rows)
    write_table("questions.csv", ["id", "question", "context"], [row[:3] for row in rows[::5]])


def write_inputs():
    letters = string.ascii_lowercase + string.digits
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *letters, *".,?'", *(f"##{char}" for char in letters)]
    write_toy_bert(Path("toy"), hidden=4, vocabulary=vocabulary, max_position_embeddings=96)
    write_toy_bert(
        Path("ranker"), 1, hidden=4, head=["LABEL_0"], vocabulary=vocabulary, max_position_embeddings=256
    )
    shutil.copytree(PACKAGE / "samples", "data")
    shutil.copytree(HERE / "user_code", ".", dirs_exist_ok=True)
    capitals = PACKAGE.parents[1] / "examples/capitals"
    shutil.copytree(capitals, ".", ignore=shutil.ignore_patterns("conf", "outputs"), dirs_exist_ok=True)
    shutil.copytree(capitals / "conf", "my_conf", dirs_exist_ok=True)
    write_tickets()
    write_manuals()
    Path("stop.py").write_text(STOP_MODULE)
    Path("paper.yaml").write_text(STUDY)


def make_run(name, command, test):
    """For an interrupted run, the results are those of an unbroken one."""
    stopped = interrupt(command) if name.endswith("interrupted") else None
    result = run(f"{command} output_dir=scratch" if stopped else command)
    run(f"mode=predict run={result.run} data.test={test} output=scratch/{name}")
    scored = jsonl(f"{result.run}/predictions/eval.jsonl") if result.eval else []
    return {
        "command": command,
        "folder": os.path.relpath(stopped or result.run),
        "test": test,
        "eval": result.eval,
        "accounts": result.details.get("accounts", {}),
        "scored_ids": [row.get("id") for row in scored],
        "predictions": jsonl(f"scratch/{name}/test.jsonl"),
    }


def make_runs():
    runs = {name: make_run(name, f"{settings} {SHORT}", test) for name, (settings, test) in RUNS.items()}
    for name, formats in EXPORTS.items():
        for export_format in formats:
            run(f"mode=export run={runs[name]['folder']} export_format={export_format}")
    run(f"mode=report run={runs['finished']['folder']}")
    run(f"mode=predict run={runs['finished']['folder']} data.test=tickets.csv output=predicted")
    for name in CLEANED:
        run(f"mode=clean run={runs[name]['folder']} confirm=true")
    return runs


def make_sweeps():
    as_if_typed(FOLDS)
    experiments.sweep(*FOLDS.split()[1:])
    compared = subprocess.check_output([sys.executable, "-m", "experiments.compare", "folds", "--json"])
    as_if_typed(SEARCH)
    experiments.sweep(*SEARCH.split()[1:], "hydra.sweeper.n_trials=2")
    as_if_typed("paper.yaml", "experiments.study")
    jobs = experiments.run_study("paper.yaml")
    assert set(jobs["status"]) == {"finished"}
    for folder in ("folds", "studied"):
        run(f"mode=clean output_dir={folder} confirm=true")
    return {
        "search": SEARCH,
        "folds": FOLDS,
        "pooled_score": json.loads(compared)["tables"][0]["rows"][0]["mean"],
        "study": {
            "file": "paper.yaml",
            "jobs": [[job.stage, job.row, os.path.relpath(job.folder)] for job in jobs.itertuples()],
            "tables": {name: Path("studied/paper", name).read_text() for name in ("table.md", "table.csv")},
        },
    }


def forget_this_machine(root):
    from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
    from tensorboard.summary.writer.record_writer import RecordWriter

    shutil.rmtree("scratch")
    for path in filter(Path.is_file, Path().rglob("*")):
        if path.name.startswith("events."):
            records = list(RawEventFileLoader(str(path)).Load())
            with open(path, "wb") as file:
                for record in records:
                    RecordWriter(file).write(record.replace(root.encode(), PLACEHOLDER.encode()))
        elif path.name == "environment.json":
            rewrite(path, without_machine)
        elif path.name == "README.md":
            rewrite(path, lambda text: text.replace(sys.executable, "python"))
    relocate(Path(), root, PLACEHOLDER)


def without_machine(environment):
    stored = json.loads(environment)
    return json.dumps(stored | {"platform": "Linux"})


def as_archived(member):
    if Path(member.name).name in ("scratch", ".sweeps", "__pycache__"):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    # As long as the placeholder, so that it can be replaced inside TensorBoard's records.
    root = f"/tmp/{secrets.token_hex(16)}"[: len(PLACEHOLDER)]
    os.mkdir(root)
    os.chdir(root)
    os.mkdir("scratch")
    os.environ["XDG_CACHE_HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = f"{root}/scratch"
    sys.path.insert(0, root)
    write_inputs()
    Path("expected.json").write_text(json.dumps(make_sweeps() | {"runs": make_runs()}))
    forget_this_machine(root)
    with tarfile.open(target, "w:gz") as archive:
        archive.add(".", filter=as_archived)
    shutil.rmtree(root)
