"""The headline's path: NQ on a remote worker, with every path in a bucket."""

import json
import signal
from pathlib import Path

from stand_ins import network
from support import finish, start_command
from user_callbacks import disturb

SETTINGS = (
    "task=nq trainer.precision=float32 trainer.steps=6 trainer.eval_every=3 trainer.steps_per_loop=1 "
    "trainer.batch_size=4 task.max_length=64 task.include_unknowns=0.5 optimizer.lr=1e-3 "
    "optimizer.epsilon=1e-5 model.dropout=0"
)
QUESTION = ("when did it open", "The bridge opened in 1871 .")


def train_kill_resume_predict_export(private_network, scratch, model, pages, *overrides):
    """Returns the bucket, its run, and the answer to QUESTION. `pages` has train.jsonl and dev.jsonl."""
    coordinators_own = Path(scratch, "coordinator")
    coordinators_own.mkdir()
    with (
        network.bucket_in(private_network, Path(scratch, "bucket")) as bucket,
        network.worker_beside(private_network, bucket, hidden=coordinators_own) as address,
    ):
        bucket.put_folder("model", model)
        bucket.put_folder("nq", pages)

        def command(*arguments, status=0, module="stand_ins.remote_tpu"):
            process = start_command(
                *arguments,
                cwd=coordinators_own,
                module=module,
                env=bucket.client_environment() | {"TMPDIR": str(coordinators_own)},
                prefix=private_network,
            )
            return finish(process, status)

        tpu = ["strategy=tpu", f"strategy.address={address}"]
        paths = [
            "model.source=gs://bucket/model",
            "data.path=gs://bucket/nq",
            "output_dir=gs://bucket/outputs",
        ]
        training = [*SETTINGS.split(), *overrides, *tpu, *paths]
        command(*training, disturb(5, "SIGKILL"), status=-signal.SIGKILL)
        errors = command(*training, "trainer.loop=fit", "export=true").stderr
        assert "Resuming from step 3" in errors, errors
        assert "Traceback" not in errors, errors
        [run] = [
            name.removesuffix("/result.json") for name in bucket.names() if name.endswith("/result.json")
        ]
        assert json.loads(bucket.file(f"{run}/result.json").read_text())["status"] == "finished"
        arguments = [f"gs://bucket/{run}", "gs://bucket/nq/dev.jsonl", "gs://bucket/answers.json", *tpu]
        answered = command(*arguments, module="stand_ins.nq_on_remote_tpu").stdout
        return bucket, run, json.loads(answered)


if __name__ == "__main__":
    import sys

    import experiments

    from stand_ins.remote_tpu import replace_the_chips

    replace_the_chips()
    folder, test, output, *tpu = sys.argv[1:]
    experiments.run("mode=predict", f"run={folder}", f"data.test={test}", f"output={output}", *tpu)
    [answer] = experiments.load(folder, *tpu).predict([QUESTION])
    print(json.dumps(answer))
