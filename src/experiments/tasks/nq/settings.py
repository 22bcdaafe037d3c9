"""The keys of `task=nq`."""

from dataclasses import dataclass, replace
from typing import Annotated

from experiments.config.effects import Idle, InTraining
from experiments.config.roles import Added, AfterFeatures, Input, Kept
from experiments.config.schema import Count, DataConfig, Share
from experiments.tasks.qa.settings import WindowSettings
from experiments.tasks.retrieve.second_models import ModelSource

USUAL_TOP = 4
BERT_JOINT_CONTEXTS = 48
BERT_JOINT_UNKNOWNS = 0.02
USUAL_RETRIEVED = 20
USUAL_RETRIEVER = "sentence-transformers/all-MiniLM-L6-v2"
HAS_RANKER = Idle(
    lambda config: config.task.ranker or config.data.corpus,
    "task.ranker chooses the candidates",
    BERT_JOINT_CONTEXTS,
)
NO_RANKER = Idle(
    lambda config: not (config.task.ranker or config.data.corpus), "there is no task.ranker", USUAL_TOP
)
NO_CORPUS = Idle(lambda config: not config.data.corpus, "there is no data.corpus")


@dataclass(frozen=True, kw_only=True)
class NqSettings(WindowSettings):
    max_contexts: Annotated[Count | None, HAS_RANKER]
    """Without a ranker, the most candidates that are read of a page, counting the empty first one. By default
    your own page is read whole, and NQ's records have a limit of 48."""
    max_position: Count
    """The number at which markers such as [Paragraph=7] stop counting."""
    skip_nested_contexts: bool
    """Whether only top-level candidates are kept."""
    include_unknowns: InTraining[Share | None]
    """The share of the training windows without an answer that is kept. By default about four are kept for
    each question on your own page, and 0.02 of those of NQ's records. Evaluation keeps all."""
    ranker: AfterFeatures[Input[ModelSource | None]] = None
    """A cross-encoder that orders all of a page's candidates. It is a Hub id, a folder or an earlier run.
    With data.corpus, it is by default cross-encoder/ms-marco-MiniLM-L6-v2."""
    top_candidates: Annotated[Added[Count], NO_RANKER] = USUAL_TOP
    """How many of the ranker's best candidates are read."""
    by_question: Kept[bool] = False
    """Whether a holdout takes whole questions and not whole pages. A run keeps its own value."""
    retriever: Annotated[AfterFeatures[Input[ModelSource]], NO_CORPUS] = USUAL_RETRIEVER
    """The sentence encoder that searches data.corpus, beside BM25. It is a Hub id, a folder or a run of
    task=retrieve."""
    retrieved: Annotated[Added[Count], replace(NO_CORPUS, usual=USUAL_RETRIEVED)] = USUAL_RETRIEVED
    """How many of the best passages of data.corpus the ranker gets."""

    def searches(self, data: DataConfig) -> bool:
        return bool(data.corpus)
