"""Runs an ONNX export on examples. Nothing here needs TensorFlow."""

import numpy as np

from experiments.core import fingerprints, storage
from experiments.core.errors import DamagedFile
from experiments.inference.padded_runner import PaddedRunner
from experiments.runs import migrations
from experiments.runs.exported import MODEL_FILE, RECORD
from experiments.tasks.protocols import FittedTask, Outputs

INPUTS = {"input_ids": "tokens", "attention_mask": "mask", "token_type_ids": "segments"}


class OnnxRunner(PaddedRunner):
    def __init__(self, folder: str, fitted: FittedTask) -> None:
        import onnxruntime

        super().__init__(fitted, self._logits)
        path, record = storage.join(folder, MODEL_FILE), storage.join(folder, RECORD)
        content, options = storage.read_bytes(path), onnxruntime.SessionOptions()
        if storage.exists(record):
            expected = migrations.migrated(storage.read_json(record), record).get("model_digest")
            if expected not in (None, fingerprints.of_bytes(content)):
                raise DamagedFile(f"{path} is not the file that {record} describes. Export it again.")
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._output_names = [each.name for each in self._session.get_outputs()]

    def _logits(self, padded: Outputs) -> dict[str, np.ndarray]:
        inputs = {name: padded[INPUTS[name]].astype(np.int64) for name in self._inputs}
        return dict(zip(self._output_names, self._session.run(None, inputs), strict=True))
