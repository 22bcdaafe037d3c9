"""The parts of a task: all that the runner, the loops and the exporters know of one.

    files --Reader--> examples --Featurizer--> features --Model--> outputs --Scorer--> predictions and scores

A task's module is imported to check the config, so it must not import TensorFlow. Its model does, and is
imported when it is built.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, Self, TypeVar, cast

import numpy as np

from experiments.config.schema import Config, TaskSettings
from experiments.core.errors import UserError
from experiments.core.escaping import Table
from experiments.core.json_values import Json, JsonObject
from experiments.core.metrics import Metric
from experiments.core.pictures import Picture
from experiments.core.source_code import PACKAGE
from experiments.datasets.examples import Encoded, Skipped, Split
from experiments.features.layout import Feature, Layout
from experiments.models.backbone import Backbone, TrainedHead
from experiments.runs.folder import Run
from experiments.tasks.file_formats import FileFormat, json_lines
from experiments.tasks.findings import Findings

if TYPE_CHECKING:
    from experiments.core.backend import Tensor
    from experiments.features.features import Features
    from experiments.features.pipeline import Batch
    from experiments.kernels.dropout import Dropout
    from experiments.models.parameters import Parameters
    from experiments.runs.account import Account
    from experiments.tasks.evaluation import Evaluation

S = TypeVar("S", bound=TaskSettings)
E = TypeVar("E")  # an example
P = TypeVar("P")  # a prediction: a dict of JSON values, which also has the gold if the example is labelled
Outputs = Mapping[str, np.ndarray]  # the model's, for one feature
Scores = JsonObject  # numbers by the names of metrics, and details such as `per_class`

SAMPLES = PACKAGE / "samples"
# The Hub's names for tasks, and how Transformers' classes for them end.
PIPELINES = {
    "text-classification": "SequenceClassification",
    "token-classification": "TokenClassification",
    "question-answering": "QuestionAnswering",
}


class Reader(ABC, Generic[S, E]):
    """Finds a task's files, and reads examples from them."""

    sample: ClassVar[str] = ""  # its folder among the built-in samples
    takes_unlabelled: ClassVar[bool] = False
    reading_settings: ClassVar[Sequence[str]] = ()  # those that decide what the examples are

    def __init__(self, config: Config) -> None:
        self.config, self.settings = config, cast(S, config.task)

    @abstractmethod
    def read(self, split: Split) -> Iterator[E | Skipped]:
        """The examples in the split's files, in a fixed order, with `Skipped` for those of no use."""

    def native(self, path: str) -> list[Split]:
        """The splits in a folder that has the set's own layout."""
        raise UserError("This task has no layout of its own for data.path. Pass data.train and data.eval.")

    def download(self, *, with_train: bool) -> list[Split]:
        raise UserError("No data was given. Pass data.train=FILE, or try the task with data=sample.")

    def with_label_files(self, files: Sequence[str]) -> tuple[str, ...]:
        """The files that the user named, and any beside them that hold their labels."""
        return tuple(files)

    def columns_of(self, example: E) -> Mapping[str, object]:
        """The whole row that it was read from, if the split `keeps_columns`."""
        raise UserError("keep_columns, data.group and data.time need a task that reads tables.")

    def text_of(self, example: E) -> str:
        """As its `Encoded.text`. Examples with the same one are never parted by a holdout."""
        return ""

    def lacks_labels(self, test: Split, train: Split | None) -> bool:
        """Whether a test set has only placeholders where its labels would be."""
        return False

    def stratum(self, example: E) -> str:
        """Examples with the same one are held out in equal shares."""
        return ""

    def same_stratum(self, stratum: str) -> str:
        """Makes equal what are only spellings of one stratum."""
        return stratum

    def labels_in(self, stratum: str) -> list[str] | None:
        """Where a row may have several labels, those that its stratum stands for."""
        return None

    @property
    def learns_without_steps(self) -> bool:
        """Whether the task needs the training data even in a run of no steps."""
        return False

    @property
    def learns_without_rows(self) -> bool:
        """Whether the featurizer's added examples are enough to start from."""
        return False

    @property
    def text_columns(self) -> Sequence[Sequence[str]]:
        """For each argument of `from_texts`, the names that it may have in a dict or a DataFrame."""
        return [["text"]]

    @property
    def joined_columns(self) -> Sequence[str]:
        """Those that make up the first of them, if several do."""
        return ()

    def from_texts(self, index: int, *texts: str) -> E:
        """An unlabelled example, for the Python API."""
        raise UserError("This task predicts only on files. Use mode=predict with data.test=FILE.")

    def from_row(self, index: int, texts: Sequence[str], columns: Mapping[str, object]) -> E:
        """The same, for a task to which it matters under which names the texts came."""
        return self.from_texts(index, *texts)


class Featurizer(ABC, Generic[E]):
    """Turns examples into features. `Task.fit` makes it, and it does not change afterwards."""

    layout: Layout
    shard_size: ClassVar[int] = 4096  # examples
    ignored_settings: ClassVar[Sequence[str]] = ()  # a change to these does not prepare the features again

    @abstractmethod
    def featurize(self, examples: Sequence[E], split: Split) -> Iterable[Encoded | Skipped]: ...

    @abstractmethod
    def fingerprint(self) -> Json:
        """All that the features depend on besides the task's settings, such as the tokenizer."""

    def added_examples(self) -> Sequence[E]:
        """Made-up ones that follow those of the training set."""
        return ()

    def wants_workers(self, split: Split) -> bool:
        """Whether it is slow enough to be worth sending to other processes."""
        return False


class Model(Protocol):
    """Works on one part of a batch. Every tensor that it returns has a row for each feature."""

    logged: Sequence[str]  # the keys of `losses`, "loss" first

    def losses(self, batch: "Batch", dropout: "Dropout") -> dict[str, "Tensor"]:
        """The loss to train on, and other figures to average and log."""

    def outputs(self, batch: "Batch") -> dict[str, "Tensor"]:
        """The loss and what `Scorer.decode` needs. Only the first axis may vary between batches."""

    def serve(self, tokens: "Tensor", mask: "Tensor", segments: "Tensor") -> dict[str, "Tensor"]:
        """What an exported model returns for padded token ids."""


class Scorer(ABC, Generic[P]):
    """Turns a model's outputs into predictions, and those into scores, files and tables."""

    own_fields: ClassVar[Sequence[str]] = ()  # of its predictions, which an input's column must not take
    metrics: Sequence[Metric[P]]  # those that can choose the best weights, the main one first

    @property
    def shown_metrics(self) -> list[str]:
        return [metric.name for metric in self.metrics[:3]]

    @abstractmethod
    def decode(self, metadata: JsonObject, outputs: Sequence[Outputs]) -> P:
        """One example's prediction, from the outputs for all of its features."""

    def score(self, predictions: Sequence[P]) -> Scores:
        scores = {metric.name: float(metric.score(predictions)) for metric in self.metrics if metric.score}
        return scores | self.details(predictions)

    def details(self, predictions: Sequence[P]) -> Scores:
        """What else to report beside the metrics."""
        return {}

    def file_formats(self, split: str, scores: Scores, with_gold: bool) -> dict[str, FileFormat[P]]:
        """The files of predictions, by name. `scores` are those on the evaluation set, if there was one."""
        return {f"{split}.jsonl": json_lines()}

    def tables(self, predictions: Sequence[P]) -> Mapping[str, Table]:
        """For TensorBoard."""
        return {}

    def pictures(self, predictions: Sequence[P]) -> Mapping[str, Picture]:
        """For TensorBoard, at the end of a run."""
        return {}

    def confidence(self, prediction: P) -> float | None:
        """From 0 to 1. None where the task has no such measure."""
        return None

    def abstaining(self, prediction: P, least: float) -> P:
        """The prediction without what the model is less sure of than that."""
        raise UserError("abstain_below needs a confidence, and this task's predictions have none.")

    def closing_remarks(self, predictions: Sequence[P]) -> dict[str, str]:
        """To print beside the final score: such as a `baseline` or a `note`.

        A key may start with `warning`.
        """
        return {}

    def find_metric(self, name: str) -> Metric[P] | None:
        """Any that it can compute, whether or not it reports it."""
        return next((metric for metric in self.metrics if metric.name == name), None)

    def scope(self, predictions: Sequence[P]) -> str:
        """For a score's account: what its averages are over, where that is not plain."""
        return ""

    def caveats(self, predictions: Sequence[P]) -> dict[str, str]:
        """For a score's account: what else is wrong with these rows, in a few words and in full."""
        return {}

    def tune(self, predictions: Sequence[P]) -> "Tuned[P] | None":
        """Chooses how to decide from the validation set's predictions, if there is anything to choose."""
        return None

    def with_metric(self, metric: Metric[P]) -> Self:
        scorer = copy.copy(self)
        scorer.metrics = [*self.metrics, metric]
        return scorer


@dataclass(frozen=True)
class Tuned(Generic[P]):
    scorer: Scorer[P]  # which decides as was chosen
    decide: Callable[[P], P]  # an earlier prediction, as that scorer would have made it
    chosen: JsonObject  # kept in the run's `model/decisions.json`


@dataclass(frozen=True)
class ModelBuilder:
    source: str  # where the first weights come from, for messages
    initial_weights: Callable[[], Mapping[str, np.ndarray]]
    build: Callable[["Parameters"], Model]
    assets: Mapping[str, bytes] = field(default_factory=dict)  # kept with a run, for `fit` to read again


@dataclass(frozen=True)
class Serving:
    """What an exporter needs to know of a model."""

    head: str  # as Transformers' classes end, such as "SequenceClassification"; or in words, if it has none
    vocab_size: int
    max_length: int
    inputs: Sequence[str] = ("input_ids", "attention_mask", "token_type_ids")
    backbone: Backbone | None = None
    labels: TrainedHead | None = None
    text_inputs: Sequence[str] = ()  # if its features are just one text, or a pair, cut to length
    joined_columns: Sequence[str] = ()  # that made up the text in training, with line breaks between them
    keep: str = "first"  # which part of a long text
    is_word_based: bool = False  # whether each word is tokenized by itself, as if after a space
    # From an export's logits for one feature to what `Model.outputs` gives, for a runtime without TensorFlow.
    from_logits: Callable[[Outputs, Feature], Outputs] | None = None
    pipeline: str = ""  # the Hub's name for what it does, if `head` does not tell
    prompt: str = ""  # that the model expects before every text

    @property
    def pipeline_tag(self) -> str | None:
        return self.pipeline or next((tag for tag, head in PIPELINES.items() if head == self.head), None)


class Forward(Protocol):
    """Runs a function of a batch over all features, and stacks what it returns for each."""

    @property
    def precision(self) -> str: ...

    def __call__(
        self, function: Callable[["Batch"], dict[str, "Tensor"]], features: "Features"
    ) -> Outputs: ...


RunModel = Callable[[str, "Features"], Outputs]  # runs the model's method of that name over the features


@dataclass(frozen=True)
class Start:
    """What a task makes of its untouched model and the data, before the first step."""

    features: Mapping[str, "Features"]  # in place of the prepared ones
    # Training starts from these, and evaluates them as step 0.
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)
    estimate: "tuple[Evaluation, Account] | None" = None  # of those weights, where nothing is held out
    assets: Mapping[str, bytes] = field(default_factory=dict)  # kept with the run, beside the model's


@dataclass(frozen=True)
class Baselines:
    scores: dict[str, Scores]  # by the baseline's name
    remarks: dict[str, str]  # as those of `Scorer.closing_remarks`


@dataclass(frozen=True)
class FittedTask:
    featurizer: Featurizer[Any]
    model: ModelBuilder
    scorer: Scorer[Any]
    serving: Serving | None = None  # None if it cannot be exported
    # A stage before training. It gets the prepared features, the untouched model, and a way to run that.
    start: Callable[[Mapping[str, "Features"], Model, Forward], Start] | None = None
    # Gets a split's name, the model's scores on it, and the metric.
    baselines: Callable[[str, Scores, Metric[Any]], Baselines] | None = None
    # Splits once more, each under a `Split.view`. They are reported where their score differs.
    views: Mapping[str, Split] = field(default_factory=dict)


class Task(ABC, Generic[S]):
    Settings: ClassVar[type[TaskSettings]] = TaskSettings
    model_kind: ClassVar[str] = "encoder"
    samples_features: ClassVar[bool] = False  # whether its features depend on `data.seed`

    def __init__(self, config: Config, trained: Run | None = None) -> None:
        """With `trained`, the model is that run's, and nothing is learnt from the data."""
        self.config, self.trained = config, trained
        self.settings = cast(S, config.task)

    @property
    @abstractmethod
    def reader(self) -> Reader[S, Any]: ...

    @abstractmethod
    def weights_fingerprint(self) -> str:
        """Of the weights that training starts from."""

    def tokenizer_fingerprint(self) -> str | None:
        """Of a tokenizer that comes with those weights."""
        return None

    def other_inputs(self) -> dict[str, str]:
        """By a name for each, the files besides the splits that bear on the result."""
        return {}

    @abstractmethod
    def fit(self, splits: Mapping[str, Split]) -> FittedTask:
        """Learns from the data what the other parts depend on, such as the labels or a vocabulary."""

    def load(self, run: Run | None, splits: Mapping[str, Split] = {}) -> FittedTask:
        """The parts as a run fitted them, or without one as `model.source` has them, for use on these splits.

        A task need not override this if its `fit` learns nothing from the data, or looks at `self.trained`.
        """
        return self.fit(splits)

    def review(self, scorer: Scorer[Any], examples: Sequence[Any], predictions: Sequence[Any]) -> Findings:
        """For `mode=report`. An example is None where the data's files are no longer as the run read them."""
        return Findings()

    def against_gold(
        self, scorer: Scorer[Any], split: Split, evaluate: Callable[[Split], "Evaluation"]
    ) -> tuple[Scorer[Any], "Evaluation"]:
        """For a comparison on a file that may have labels which the model never learnt."""
        return scorer, evaluate(split)

    def suggest(self, fitted: FittedTask, count: int, run_model: "RunModel") -> Table:
        """For `mode=suggest`: the rows of `data.unlabelled` that are most worth labelling."""
        raise UserError("mode=suggest is for task=classify.")

    def score_file(self, path: str, gold: Split) -> Scores:
        """Scores a file of predictions, without a model."""
        raise UserError("This task cannot score a file of predictions. Use mode=eval.")


AnyTask = Task[Any]
AnyReader = Reader[Any, Any]
Prediction = JsonObject  # of whichever task
