"""Watches a labelled stream for a change, block by block.

Each block is tested against a random sample of the task's earlier examples. While nothing changes,
these p-values are independent and no smaller than uniform ones. CUSUM multiplies their e-values,
so the mean number of blocks to a false alarm is at least its threshold: Vovk, "Testing Randomness
Online".
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from nesyjax.statistics.two_sample import Sample, change_point, join_samples, p_value

BLOCK = 50  # examples; three blocks of a plain change are enough for the default rate
REFERENCE = 200  # examples that stand for a task; more add little to a test of one block
MAX_LOOKBACK = 1000  # examples: how far back a boundary may be placed
SKETCH_WIDTH = 64  # a random projection to so many columns keeps distances to about a tenth
_PERMUTATIONS = 9_999  # at most; it caps what one block can show
_BET = 0.3  # κ of the e-value κ · p^(κ − 1). Less suits plain changes, and more subtle ones
_RETURN_PERMUTATIONS = 999  # so 1 return in 1,000 is taken for a new task


class Monitor(NamedTuple):
    """The state of the change detector, for the task in progress.

    Attributes:
        blocks: sketches of its examples.
        log_cusum: the log of the CUSUM statistic.
        lookback: the number of examples since that was last 0.
        learnt: how many of the first sketches stand for examples that are no longer held.
    """

    blocks: tuple[Sample, ...] = ()
    log_cusum: float = 0.0
    lookback: int = 0
    learnt: int = 0

    @property
    def size(self) -> int:
        return sum(len(block.y) for block in self.blocks)

    def update(self, rng: np.random.Generator, block: Sample) -> "Monitor":
        """Tests one more block: log_cusum ← max(log_cusum + log(κ · p^(κ − 1)), 0)."""
        if not self.blocks:
            return Monitor((block,))
        p = p_value(rng, self.reference(rng), block, _PERMUTATIONS)
        log_cusum = max(self.log_cusum + math.log(_BET * p ** (_BET - 1)), 0)
        lookback = self.lookback + len(block.y) if log_cusum else 0
        return Monitor((*self.blocks, block), log_cusum, lookback, self.learnt)

    def is_alarmed(self, false_alarms: float) -> bool:
        return self.log_cusum >= -math.log(false_alarms * BLOCK)

    def reference(self, rng: np.random.Generator, among: int | None = None) -> Sample:
        """Draws a uniform sample of its examples, or of the first so many."""
        starts = np.cumsum([0, *(len(block.y) for block in self.blocks)])
        among = among or starts[-1]
        rows = rng.choice(among, min(REFERENCE, among), replace=False)
        indices = starts.searchsorted(rows, "right") - 1
        places = zip(indices.tolist(), (rows - starts[indices]).tolist(), strict=True)
        pairs = [(self.blocks[at].x[row], self.blocks[at].y[row]) for at, row in places]
        return Sample(*map(np.array, zip(*pairs, strict=True)))

    def boundary(self, rng: np.random.Generator) -> int:
        """Counts, after an alarm, the examples that belong to the task that has ended."""
        # The change may lie in the block before the statistic left 0.
        first = max(self.size - min(self.lookback + BLOCK, MAX_LOOKBACK), self.learnt, 1)
        return first + change_point(self.reference(rng, first), self.since(first))

    def since(self, first: int) -> Sample:
        return Sample(*(part[first:] for part in join_samples(*self.blocks)))


def sketch_examples(x: np.ndarray, y: np.ndarray) -> Sample:
    rows = x.reshape(len(x), -1).astype(np.float32)
    return Sample(rows @ _projection(rows.shape[1]) if rows.shape[1] > SKETCH_WIDTH else rows, y)


def closest_task(rng: np.random.Generator, new: Sample, known: dict[int, Sample]) -> int | None:
    """Returns the known task that a test cannot tell from the new examples, if there is one."""
    p_values = {task: p_value(rng, old, new, _RETURN_PERMUTATIONS) for task, old in known.items()}
    alike = [t for t, p in p_values.items() if p > 1 / (_RETURN_PERMUTATIONS + 1)]
    return max(alike, key=p_values.__getitem__, default=None)


@functools.lru_cache(maxsize=1)
def _projection(columns: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((columns, SKETCH_WIDTH), np.float32)
