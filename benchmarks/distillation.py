"""Distillation on Banking77: `python benchmarks/distillation.py [full] [ten] [OVERRIDES]`.

The teacher is MiniLM under `recipe=quick`, and every student has three of its six layers. Overrides go to the
students. Scores are the accuracy on the test set. Runs are found again, so an interrupted benchmark goes on.
"""

import csv
import sys
import time

import experiments

from commands import DATA, call, train

BANKING = DATA / "banking77"
TEACHER = f"task=classify recipe=quick task.label=category data.test={BANKING}/test.csv".split()
STUDENT = ["model.keep_layers=3", "trainer.epochs=6", *(word for word in sys.argv[1:] if "=" in word)]
ROUNDS = 5


def show(name, result, teacher):
    accuracy = result["test"]["accuracy"]
    print(
        f"{name}: {accuracy:.4f}, or {accuracy / teacher['test']['accuracy']:.1%} of the teacher's",
        flush=True,
    )


def taught_by(teacher):
    return "method=distill", f"method.distill.teacher={teacher['run']}"


def onnx_speeds(*results):
    """Texts a second, with tokenizing. The models take turns, and the fastest round of each counts."""
    with open(BANKING / "test.csv", newline="", encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    models = []
    for result in results:
        if not (folder := result["run"] / "benchmark_onnx").exists():
            call("mode=export", f"run={result['run']}", "export_format=onnx", f"output={folder}")
        models.append(experiments.load(folder))
    speeds = [0.0] * len(models)
    for _ in range(ROUNDS):
        for number, model in enumerate(models):
            began = time.perf_counter()
            model.predict(texts)
            speeds[number] = max(speeds[number], len(texts) / (time.perf_counter() - began))
    return speeds


def full(teacher):
    student = train(f"like={teacher['run']}", *STUDENT, *taught_by(teacher))
    show("student", student, teacher)
    alone = [word for word in STUDENT if not word.startswith("method.")]
    show("student without a teacher", train(f"like={teacher['run']}", *alone), teacher)
    slow, fast = onnx_speeds(teacher, student)
    print(f"ONNX: {slow:,.0f} and {fast:,.0f} texts/s, or {fast / slow:.2f} times as fast", flush=True)


def ten(teacher):
    """The student has ten labelled rows for each class, and the other training texts without labels."""
    few, pool = f"data.train={BANKING}/train_10.csv", f"data.unlabelled={BANKING}/train.csv"
    alone = [word for word in STUDENT if not word.startswith("method.")]
    show("ten rows a class, without a teacher", train(*TEACHER, few, pool, *alone), teacher)
    show("ten rows a class", train(*TEACHER, few, pool, *STUDENT, *taught_by(teacher)), teacher)


if __name__ == "__main__":
    teacher = train(*TEACHER, f"data.train={BANKING}/train.csv")
    show("teacher", teacher, teacher)
    for part in [part for part in (full, ten) if part.__name__ in sys.argv] or (full, ten):
        part(teacher)
