"""The texts in `data.unlabelled` that are neither labelled nor scored."""

import heapq
from collections.abc import Iterable, Iterator

from experiments.datasets.dataset import Dataset
from experiments.datasets.examples import Split, digest_of
from experiments.readers.columns import folded
from experiments.tasks.text_labels.examples import Example, text_of


def key_of(example: Example) -> int:
    """Equal for texts that differ only in letter case and spacing."""
    return digest_of(folded(text_of(example)))


def examples(dataset: Dataset[Example], pool: Split, labelled: Iterable[Split]) -> Iterator[Example]:
    taken = {key for split in labelled for key in dataset.survey(split)["digests"]}
    return (each for each in dataset.examples(pool) if text_of(each) and key_of(each) not in taken)


def sample(examples: Iterable[Example], size: int) -> list[Example]:
    """Of different texts. It goes by their digests, so it hardly changes when rows come, go or move."""
    heap: list[int] = []
    kept: dict[int, Example] = {}
    for example in examples:
        if (key := key_of(example)) not in kept:
            kept[key] = example
            heapq.heappush(heap, key)
            if len(heap) > size:
                del kept[heapq.heappop(heap)]
    return [kept[key] for key in sorted(kept)]
