"""A cross-encoder that scores how well each of a page's candidates suits a question.

It runs on ONNX Runtime, so that preparing features and serving an export need no TensorFlow.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from experiments.config.schema import EncoderConfig
from experiments.core import fingerprints
from experiments.core.errors import UserError, listing
from experiments.core.onnx_session import OnnxSession
from experiments.features import padding
from experiments.models.backbone import Backbone
from experiments.models.family import family_named
from experiments.models.tokenizer import Tokenizer
from experiments.runs.folder import Run
from experiments.runs.stored_backbone import open_backbone

MODEL_FILE = "ranker.onnx"
DESCRIPTION_FILE = "ranker.json"
MAX_LENGTH = 256  # of a question and the start of a candidate, in tokens
RELEVANT = {"1", "true", "yes", "relevant", "positive", "entailment"}  # what such a class may be called


def backbone_of(source: str) -> Backbone:
    unset: dict[str, Any] = dict.fromkeys(("revision", "dropout", "head_dropout", "vocab", "lowercase"))
    try:
        return open_backbone(EncoderConfig(kind="encoder", source=source, pretrained=True, **unset))
    except UserError as error:
        first_line = str(error).partition("\n")[0]
        raise UserError(f"task.ranker cannot be used: {first_line.replace('model.source=', '')}") from error


@dataclass(frozen=True)
class Ranker:
    model: bytes
    tokenizer: Tokenizer
    max_length: int

    @classmethod
    def of_backbone(cls, backbone: Backbone) -> Self:
        return cls(_model_of(backbone), backbone.tokenizer, min(MAX_LENGTH, backbone.architecture.max_length))

    @classmethod
    def of_run(cls, run: Run) -> Self:
        described = run.json_asset(DESCRIPTION_FILE)
        return cls(run.asset(MODEL_FILE), Tokenizer(described["tokenizer"]), described["max_length"])

    @property
    def assets(self) -> dict[str, bytes]:
        """A run keeps its ranker, and so outlives the source."""
        described = {"tokenizer": self.tokenizer.description, "max_length": self.max_length}
        return {MODEL_FILE: self.model, DESCRIPTION_FILE: json.dumps(described).encode()}

    @cached_property
    def fingerprint(self) -> list[str]:
        return [fingerprints.of_bytes(self.model), self.tokenizer.fingerprint]

    @cached_property
    def _session(self) -> OnnxSession:
        return OnnxSession(self.model)

    def scores(self, question: str, candidates: Sequence[Sequence[str]]) -> list[float]:
        """For each candidate's words, the log-odds that they hold the answer."""
        tokenizer = self.tokenizer
        query, *texts = tokenizer.encode(
            [question, *(" ".join(each[: self.max_length]) for each in candidates)]
        )
        first = tokenizer.start + query[: self.max_length // 4] + tokenizer.between
        room = self.max_length - len(first) - len(tokenizer.end)
        pairs = [first + text[:room] + tokenizer.end for text in texts]
        outputs = padding.by_sequence(self._session.run, pairs, [len(first)] * len(pairs))
        return [round(score.item(), 4) for output in outputs for score in output.values()]


def _model_of(backbone: Backbone) -> bytes:
    from experiments.models.onnx_encoder import FusedGraph

    architecture = backbone.architecture
    if not family_named(architecture.family).has_bert_layout:
        raise UserError(
            f"task.ranker={backbone.name} is a {architecture.family} model. A ranker must have the layout of "
            "BERT, as MiniLM, DistilBERT, ELECTRA and RoBERTa do."
        )
    weights = backbone.read_weights()
    graph = FusedGraph(architecture, weights)
    if "head/classifier/bias" in weights and "pooler/kernel" in weights:
        head = "head/classifier"
        first = graph.encoder("tokens", "mask", "segments", first_only=True)
        pooled = graph.dense(first, "pooler", architecture.pooler_activation)
    elif "head/mean/classifier/bias" in weights and not architecture.options.get("sentences"):
        head = "head/mean/classifier"
        vectors = graph.encoder("tokens", "mask", "segments", first_only=False)
        is_real = graph.node("Unsqueeze", graph.node("Cast", "mask", to=1), np.array([1]))
        pooled = graph.node("LpNormalization", graph.node("MatMul", is_real, vectors), axis=-1)
    else:
        raise UserError(
            f"task.ranker={backbone.name} has no trained classifier. Give a cross-encoder, such as "
            "task.ranker=cross-encoder/ms-marco-MiniLM-L6-v2, or a run that was trained on pairs of texts."
        )
    signs = _signs(backbone, len(weights[f"{head}/bias"]))
    return graph.model(["tokens", "mask", "segments"], graph.node("MatMul", graph.dense(pooled, head), signs))


def _signs(backbone: Backbone, outputs: int) -> np.ndarray:
    """What turns the head's outputs into one score."""
    names = [name.lower() for name in backbone.head.labels or map(str, range(outputs))]
    signs = [1 if name in RELEVANT or outputs == 1 else -1 for name in names]
    if sorted(signs) not in ([1], [-1, 1]):
        raise UserError(
            f"task.ranker={backbone.name} predicts {listing(names)}. A ranker needs one score, "
            "or two classes "
            f"of which one is called {' or '.join(sorted(RELEVANT))}."
        )
    return np.array(signs, np.float32)[:, None]
