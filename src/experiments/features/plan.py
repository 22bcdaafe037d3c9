"""Decides ahead, from the stored lengths alone, which features each step takes and where they go.

An epoch's order depends only on the seed and the epoch's number, so any step can be planned without
running those before it. A step is cut into parts, one per replica and accumulation, and each part's
features are packed into as few rows as will hold them.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from experiments.features.features import Features
from experiments.features.layout import Layout

BLOCK_NUMBERS = 2**26  # int32 values held in memory at a time: 256 MB
ORDERED_BLOCK_NUMBERS = 2**21  # the same, where nothing is shuffled
SORTED_STEPS = 64
MAX_WIDENED_ROW = 512  # beyond that, attention costs more than the padding did


class Block(NamedTuple):
    """Steps that draw on the same shards, which are in memory together."""

    shards: np.ndarray
    features: np.ndarray  # of all its steps, in order
    step_sizes: np.ndarray


@dataclass(frozen=True)
class Batching:
    features: Features
    size: int  # features per step
    tokens: int | None = None  # or as many as fill so many slots, grouped by length
    seed: int | None = None  # None keeps the features in order
    sorts: bool = False  # by length, within every `SORTED_STEPS` steps

    def steps_per_epoch(self) -> int:
        return sum(len(block.step_sizes) for block in self.epoch(0))

    def epoch(self, number: int) -> Iterator[Block]:
        """Shuffles the shards, cuts them into blocks, and shuffles the features within each block."""
        sizes = np.array(self.features.shard_sizes)
        starts = np.cumsum(sizes) - sizes
        shard_of = np.repeat(np.arange(len(sizes)), sizes)
        random = np.random.RandomState([self.seed or 0, number])
        shards = np.arange(len(sizes))
        if self.seed is not None:
            # Token batches keep their blocks, so that every epoch has the same number of steps.
            shards = (np.random.RandomState(0) if self.tokens else random).permutation(shards)
        order = np.concatenate([np.arange(starts[shard], starts[shard] + sizes[shard]) for shard in shards])
        derived = sum(field.size for field in self.features.layout.fields if field.is_derived)
        numbers = self.features.record_size(self.features.lengths.mean()) - derived
        held = ORDERED_BLOCK_NUMBERS if self.seed is None else BLOCK_NUMBERS
        block_size = max(1, int(held / numbers) // self.size) * self.size
        for start in range(0, len(order), block_size):
            chosen = order[start : start + block_size]
            if self.seed is not None:
                chosen = random.permutation(chosen)
            if self.sorts:
                spans = np.arange(len(chosen)) // (SORTED_STEPS * self.size)
                chosen = chosen[np.lexsort((-self.features.slots[chosen], spans))]
            if self.tokens:
                chosen, step_sizes = _by_tokens(chosen, self.features.slots, self.tokens, random)
            else:
                step_sizes = np.diff([*range(0, len(chosen), self.size), len(chosen)])
            yield Block(np.unique(shard_of[chosen]), chosen.astype(np.int32), step_sizes)

    def blocks(self, first_step: int, last_step: int) -> Iterator[Block]:
        """The blocks of the steps from `first_step` up to, and without, `last_step`."""
        first_epoch, skip = divmod(first_step, self.steps_per_epoch())
        left = last_step - first_step
        for block in itertools.chain.from_iterable(map(self.epoch, itertools.count(first_epoch))):
            sizes = block.step_sizes[skip : skip + left]
            if len(sizes):
                start = block.step_sizes[:skip].sum()
                yield Block(block.shards, block.features[start : start + sizes.sum()], sizes)
            skip, left = max(0, skip - len(block.step_sizes)), left - len(sizes)
            if not left:
                return


def _by_tokens(
    chosen: np.ndarray, slots: np.ndarray, budget: int, random: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Batches of similar lengths in which features times the longest stays within the budget."""
    chosen = chosen[np.argsort(-slots[chosen], kind="stable")]
    batches, start = [], 0
    while start < len(chosen):
        batches.append(chosen[start : start + max(1, budget // slots[chosen[start]])])
        start += len(batches[-1])
    batches = [batches[index] for index in random.permutation(len(batches))]
    return np.concatenate(batches), np.array([len(batch) for batch in batches])


def first_fit_decreasing(lengths: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Each feature's first slot, counted along the rows. `lengths` is `[parts, features]`, 0 for none."""
    parts = np.arange(len(lengths))
    free = np.repeat(widths[:, None], lengths.shape[1], axis=1)
    offsets = np.zeros_like(lengths)
    for rank, feature in enumerate(np.argsort(-lengths, axis=1, kind="stable").T):
        length = lengths[parts, feature]
        row = np.argmax(free[:, : rank + 1] >= length[:, None], axis=1)
        offsets[parts, feature] = (row + 1) * widths - free[parts, row]
        free[parts, row] -= length
    return np.where(lengths > 0, offsets, 0)


@dataclass(frozen=True)
class Plan:
    """Flat arrays that `tf.data` can follow without calling Python."""

    batching: Batching
    first_step: int
    replicas: int
    accumulate: int
    static: bool  # every part has the same shape, as XLA needs
    block_shards: list[np.ndarray]
    block_steps: np.ndarray  # [blocks + 1] bounds
    step_sizes: np.ndarray  # [steps]
    step_weights: np.ndarray  # [steps] one over the number of terms in the step's mean loss
    part_bounds: np.ndarray  # [parts + 1] into the next three
    features: np.ndarray
    records: np.ndarray  # each feature's place among the records of its block
    offsets: np.ndarray  # each feature's first slot
    shapes: np.ndarray  # [parts, 3] features, rows, width

    @classmethod
    def of(
        cls, batching: Batching, steps: range, replicas: int = 1, accumulate: int = 1, static: bool = False
    ) -> "Plan":
        blocks = list(batching.blocks(steps.start, steps.stop))
        slots, is_single = batching.features.slots, len(batching.features.layout.sequences) == 1
        if static and replicas * accumulate > 1:
            blocks = [_balanced(block, slots, replicas * accumulate) for block in blocks]
        features = np.concatenate([block.features for block in blocks])
        step_sizes = np.concatenate([block.step_sizes for block in blocks])
        step_starts = np.cumsum(step_sizes) - step_sizes
        parts = replicas * accumulate
        cuts = step_starts[:, None] + -(-step_sizes[:, None] * np.arange(parts) // parts)
        part_bounds = np.append(cuts.ravel(), len(features))
        multiple = _width_multiple(batching.features.layout, static)
        narrowest = int(batching.features.slots.max()) if static else 1
        offsets, shapes = _pack(slots[features], part_bounds, narrowest, multiple)
        # Every part gets as many rows as the fullest needs, so one wide row may waste less.
        if static and is_single:
            fullest = int(np.diff(np.append(0, np.cumsum(slots[features]))[part_bounds]).max())
            if (
                narrowest < fullest <= MAX_WIDENED_ROW
                and fullest + -fullest % multiple < shapes[:, 1:].max(axis=0).prod()
            ):
                offsets, shapes = _pack(slots[features], part_bounds, fullest, multiple)
        counts = np.add.reduceat(batching.features.loss_terms[features], step_starts)
        return cls(
            batching=batching,
            first_step=steps.start,
            replicas=replicas,
            accumulate=accumulate,
            static=static,
            block_shards=[block.shards for block in blocks],
            block_steps=np.cumsum([0, *(len(block.step_sizes) for block in blocks)]),
            step_sizes=step_sizes,
            step_weights=(1 / np.maximum(counts, 1)).astype(np.float32),
            part_bounds=part_bounds,
            features=features,
            records=np.concatenate([_places(block, batching.features) for block in blocks]),
            offsets=offsets,
            shapes=np.broadcast_to(shapes.max(axis=0), shapes.shape) if static else shapes,
        )

    @property
    def real_share(self) -> float:
        """Of the slots that a static step computes on, those that hold a token."""
        features = self.batching.features
        slots = self.shapes[:, 1:].prod(axis=1).sum() * len(features.layout.sequences)
        return float(features.lengths[self.features].sum() / slots)


def one_part(slots: np.ndarray, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and the shape of a part that holds features of these lengths."""
    offsets, [shape] = _pack(slots, np.array([0, len(slots)]), 1, _width_multiple(layout, static=False))
    return offsets, shape


def _width_multiple(layout: Layout, static: bool) -> int:
    # A TPU's tiles are 8 wide, and a CPU generates code for each new shape of attention's products.
    # But a model of several sequences computes on every slot, so there wider rows would cost more.
    return 8 if static or len(layout.sequences) == 1 else 1


def _balanced(block: Block, slots: np.ndarray, parts: int) -> Block:
    """Deals out each step's features, back and forth from the longest, so that its parts are equally full."""
    features = block.features.copy()
    starts = np.cumsum(block.step_sizes) - block.step_sizes
    for size in np.unique(block.step_sizes).tolist():
        part = np.repeat(np.arange(parts), np.diff(-(-size * np.arange(parts + 1) // parts)))
        turn = np.arange(size) - np.searchsorted(part, part)
        # The place of the longest, the next, and so on.
        dealt = np.lexsort((np.where(turn % 2, -part, part), turn))
        places = starts[block.step_sizes == size, None] + np.arange(size)
        own = block.features[places]
        features[places[:, dealt]] = np.take_along_axis(
            own, np.argsort(-slots[own], axis=1, kind="stable"), 1
        )
    return block._replace(features=features)


def _places(block: Block, features: Features) -> np.ndarray:
    sizes = np.array(features.shard_sizes)
    absent = np.ones(len(sizes), bool)
    absent[block.shards] = False
    shard = np.searchsorted(np.cumsum(sizes), block.features, side="right")
    return (block.features - np.cumsum(sizes * absent)[shard]).astype(np.int32)


def _pack(
    slots: np.ndarray, bounds: np.ndarray, narrowest: int, multiple: int
) -> tuple[np.ndarray, np.ndarray]:
    """Offsets and shapes. A part's rows are as wide as its longest feature, rounded up."""
    sizes = np.diff(bounds)
    offsets, shapes = np.zeros(len(slots), np.int32), np.ones((len(sizes), 3), np.int32)
    group = max(1, 2**18 // int(sizes.max()))  # parts packed side by side, few enough to stay in cache
    for start in range(0, len(sizes), group):
        some = slice(start, start + group)
        span = slice(bounds[start], bounds[min(start + group, len(sizes))])
        present = np.arange(max(1, sizes[some].max())) < sizes[some, None]
        lengths = np.zeros(present.shape, np.int32)
        lengths[present] = slots[span]
        widths = np.maximum(lengths.max(axis=1), narrowest)
        widths += -widths % multiple
        packed = first_fit_decreasing(lengths, widths)
        offsets[span] = packed[present]
        shapes[some] = np.stack(
            [np.maximum(sizes[some], 1), packed.max(axis=1) // widths + 1, widths], axis=1
        )
    return offsets, shapes
