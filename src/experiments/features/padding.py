"""Padded batches, for runtimes that cannot take packed ones."""

from collections.abc import Iterator, Sequence

import numpy as np

BATCH_TOKENS = 1024  # larger batches are no faster on a CPU
MAX_PADDING = 24  # tokens in a batch. Any more cost as much as another call to the runtime


def padded(
    sequences: Sequence[Sequence[float]], first_segment_lengths: Sequence[float]
) -> dict[str, np.ndarray]:
    places = np.arange(max(map(len, sequences)))
    mask = places < np.array([len(each) for each in sequences])[:, None]
    tokens = np.zeros(mask.shape, np.int32)
    tokens[mask] = np.concatenate(sequences)
    segments = mask & (places >= np.array(first_segment_lengths)[:, None])
    return {"tokens": tokens, "mask": mask.astype(np.int32), "segments": segments.astype(np.int32)}


def by_length(
    sequences: Sequence[Sequence[float]], first_segment_lengths: Sequence[float]
) -> Iterator[tuple[list[int], dict[str, np.ndarray]]]:
    """Batches of similar lengths, which have little padding. Each comes with its sequences' numbers."""
    for batch in _batches(list(map(len, sequences))):
        yield batch, padded([sequences[n] for n in batch], [first_segment_lengths[n] for n in batch])


def _batches(lengths: Sequence[int]) -> list[list[int]]:
    batches: list[list[int]] = []
    width = tokens = 0
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        tokens += lengths[index]
        if batches and (len(batches[-1]) + 1) * width <= min(BATCH_TOKENS, tokens + MAX_PADDING):
            batches[-1].append(index)
        else:
            batches.append([index])
            width = tokens = lengths[index]
    return batches
