import jax
import numpy as np
import pytest

from nesyjax.statistics.gram import gram
from nesyjax.statistics.moments import RunningSum, init_means, update_means, zero_remainders


@pytest.mark.parametrize(("size", "offset"), [(1, 0), (50, 0), (20_000, 0), (1, 1e5), (50, 1e5)])
def test_batches_of_any_size_give_the_moments_of_all_data(size, offset):
    rng = np.random.default_rng(0)
    y = np.sort(rng.integers(-1, 3, 20_000))  # class 3 never comes, and -1 is padding
    x = (offset + rng.normal(size=(len(y), 4)) + y[:, None]).astype(np.float32)
    x[y < 0] = np.nan

    def step(carry, batch):
        classes, deviations = update_means(carry[0], *batch)
        return (classes, carry[1].add(gram(deviations))), None

    start = zero_remainders((init_means(4, 4), RunningSum(np.zeros((4, 4), np.float32))))
    (classes, scatter), _ = jax.lax.scan(step, start, (x.reshape(-1, size, 4), y.reshape(-1, size)))
    groups = [x[y == each].astype(float) for each in range(3)]
    assert classes.counts.tolist() == [*map(len, groups), 0]
    means = [*(own.mean(axis=0) for own in groups), np.zeros(4)]
    np.testing.assert_allclose(classes.means.value, means, rtol=2e-7, atol=1e-5)
    expected = sum(len(own) * np.cov(own.T, bias=True) for own in groups)
    np.testing.assert_allclose(scatter.value, expected, atol=1e-5 * expected.max())
