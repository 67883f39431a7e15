import jax
import numpy as np
import pytest
from sklearn.linear_model import Ridge

from nesyjax.statistics import held_out, ridge
from nesyjax.statistics.gram import gram_bands, join_bands
from nesyjax.statistics.sums import add_examples, init_sums

WIDTH = 16
GROUPS = np.arange(WIDTH) // 8


@pytest.fixture(scope="module")
def problem():
    """Only the first group of features tells the classes apart."""
    rng = np.random.default_rng(0)
    y = rng.integers(0, 3, 200)
    x = (5 + rng.normal(size=(200, WIDTH)) + 2 * np.eye(WIDTH)[y]).astype(np.float32)
    sums = init_sums(3, WIDTH)._replace(origin=x[0])
    for rows in np.split(np.arange(200), 2):
        sums = jax.jit(add_examples)(sums, x[rows], y[rows], np.ones(100, np.float32))
    return x, y, sums, *ridge.solve_posterior(sums, ridge.Prior(GROUPS, GROUPS, None))


def reference(x, y, factor, asked):
    scales = np.asarray(factor.scales, float)
    return Ridge(alpha=1).fit(x * scales, np.eye(3)[y]).predict(asked * scales)


def test_the_sums_are_those_of_all_rows(problem):
    x, _, sums, *_ = problem
    rows = x - np.asarray(sums.origin, float)
    np.testing.assert_allclose(np.triu(join_bands(sums.gram)), np.triu(rows.T @ rows), atol=1e-3)


@pytest.mark.parametrize("width", [1, 11, 515])
def test_bands_hold_the_upper_triangle_at_any_width(width):
    rows = np.random.default_rng(0).normal(size=(5, width)).astype(np.float32)
    weights = np.float32([1, 0, -1, 0.5, 2])
    found = jax.jit(lambda *given: join_bands(gram_bands(*given)))(rows, weights)
    np.testing.assert_allclose(np.triu(found), np.triu(rows.T * weights @ rows), atol=1e-4)


def test_the_posterior_mean_is_scikit_learns_ridge(problem):
    x, y, _, posterior, factor = problem
    found = ridge.predict(posterior, x).regressions
    np.testing.assert_allclose(found, reference(x, y, factor, x), atol=1e-4)


def test_the_evidence_turns_down_a_group_of_noise(problem):
    scales = problem[-1].scales
    assert scales[0] > 3 * scales[-1]


def test_probes_estimate_the_predictive_variance(problem):
    x, _, _, posterior, factor = problem
    rows = (x - x.mean(axis=0)) * np.asarray(factor.scales, float)
    exact = (rows @ np.linalg.inv(rows.T @ rows + np.eye(WIDTH)) * rows).sum(axis=1)
    errors = ridge.predict(posterior, x).variances / exact - 1
    assert np.sqrt(np.mean(errors**2)) < 1.3 * np.sqrt(2 / ridge.PROBES)


def test_leaving_one_out_equals_fitting_without_it(problem):
    x, y, sums, posterior, factor = problem
    found = jax.jit(ridge.leave_one_out)(posterior, factor, sums, x[:5], y[:5], np.ones(5))
    for row, regressions in enumerate(found.regressions):
        others = np.arange(len(y)) != row
        expected = reference(x[others], y[others], factor, x[[row]])[0]
        np.testing.assert_allclose(regressions, expected, atol=1e-4)


def calibrate(inverse_temperature, count=4000):
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 0.2, (count, 4)).astype(np.float32)
    y = (inverse_temperature * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    nonconformity = rng.exponential(size=count).astype(np.float32)
    every = np.ones(4, bool), nonconformity, y, np.ones(count, np.float32)
    return jax.jit(held_out.add_held_out)(
        held_out.init_calibration(), scores, *every
    ), nonconformity


@pytest.mark.parametrize("true", [3.0, 20.0])
def test_the_temperature_that_made_the_labels_is_found(true):
    assert held_out.inverse_temperature(calibrate(true)[0]) == pytest.approx(true, rel=0.1)


def test_the_novelty_limit_is_the_quantile_of_the_nonconformity():
    calibration, nonconformity = calibrate(8.0)
    flagged = np.mean(nonconformity > held_out.novelty_limit(calibration))
    assert 0.8 * held_out.FALSE_ALARMS < flagged < held_out.FALSE_ALARMS


@pytest.mark.parametrize(("error", "solvable"), [(1e-4, True), (0.5, False)])
@pytest.mark.parametrize("fixed", [False, True])
def test_sums_that_rounding_made_indefinite_are_still_solved(error, solvable, fixed):
    """Every feature is the label, so nothing but the prior keeps the matrix definite."""
    y = np.arange(100) % 3
    x = np.eye(3, dtype=np.float32)[y][:, np.arange(WIDTH) % 3]
    sums = jax.jit(add_examples)(init_sums(3, WIDTH), x, y, np.ones(100, np.float32))
    gram = tuple(band * (1 - error * np.eye(*band.shape, dtype=np.float32)) for band in sums.gram)
    prior = ridge.Prior(GROUPS, GROUPS, 1e4 if fixed else None)
    posterior, _ = ridge.solve_posterior(sums._replace(gram=gram), prior, fixed)
    found = ridge.predict(posterior, x).regressions
    assert np.allclose(found, np.eye(3)[y], atol=0.01) == solvable
