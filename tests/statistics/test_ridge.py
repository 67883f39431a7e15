import jax
import numpy as np
import pytest
from sklearn.linear_model import Ridge

from nesyjax.statistics import held_out, ridge, scatters
from nesyjax.statistics.gram import gram_bands, join_bands
from nesyjax.statistics.prior import Prior

WIDTH = 16
GROUPS = np.arange(WIDTH) // 8


def sums_of(x, y, dense=True):
    empty, none = scatters.init_low_rank(WIDTH), np.zeros(3, np.float32)
    own = empty.scatters._replace(
        sketches=np.zeros((3, 0, WIDTH), "f"), unsketched=none, repeats=none
    )
    sums = empty._replace(counts=none, class_sums=np.zeros((3, WIDTH), "f"), scatters=own)
    sums = scatters.densify(sums) if dense else sums
    for rows in np.array_split(np.arange(len(y)), 2):
        sums = scatters.add_rows(sums, x[rows], y[rows], np.ones(len(rows), np.float32))
    return sums if dense else scatters.recentre(scatters.compress(sums, range(3)))


@pytest.fixture(scope="module", params=["dense", "factor"])
def problem(request):
    """Only the first group of features tells the classes apart."""
    rng = np.random.default_rng(0)
    y = rng.integers(0, 3, 200)
    x = (5 + rng.normal(size=(200, WIDTH)) + 2 * np.eye(WIDTH)[y]).astype(np.float32)
    x[1:3] = x[0]  # twins, under two labels
    y[:3] = 0, 0, 1
    sums = sums_of(x, y, request.param == "dense")
    return x, y, sums, *ridge.solve_posterior(sums, Prior(GROUPS, GROUPS, None))


def reference(x, y, factor, asked):
    scales = np.asarray(factor.scales, float)
    return Ridge(alpha=1).fit(x * scales, np.eye(3)[y]).predict(asked * scales)


def test_the_sums_are_those_of_all_rows(problem):
    x, _, sums, *_ = problem
    rows = x - np.asarray(sums.origin, float)
    gram = join_bands(scatters.densify(sums).gram)
    np.testing.assert_allclose(np.triu(gram), np.triu(rows.T @ rows), atol=2e-3)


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


def test_leaving_out_equals_fitting_without_the_row_and_its_twins(problem):
    x, y, _, posterior, factor = problem
    same = (x[:5, None] == x).all(axis=2)
    twins = np.float32(same @ np.eye(3)[y])
    found = jax.jit(ridge.leave_out)(posterior, factor, np.float32(200), x[:5], twins)
    for row, regressions in enumerate(found.regressions):
        expected = reference(x[~same[row]], y[~same[row]], factor, x[[row]])[0]
        np.testing.assert_allclose(regressions, expected, atol=1e-4)


def test_a_factor_has_each_classs_scatter_and_gives_rows_back():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(18, WIDTH)).astype(np.float32), np.arange(18) % 3
    sums = scatters.remove_rows(sums_of(x, y, False), x[12:], y[12:], np.ones(6, np.float32))
    factor, owners, *_ = sums.scatters
    for each in range(3):
        own = factor[owners == each]
        assert len(own) == 3
        np.testing.assert_allclose(own.T @ own, 3 * np.cov(x[:12][y[:12] == each].T), atol=1e-4)


def calibrate(ratios, scales, count=8000):
    """Each example is given the class with its best logit, which sets its ratio and its scale."""
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1.5, (count, 2)).astype(np.float32)
    given = logits.argmax(axis=1)
    y = (np.take(ratios, given)[:, None] * logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    nonconformity = np.float32(np.take(scales, given) * rng.exponential(size=count))
    every = np.ones(2, bool), np.stack([nonconformity] * 2), y, np.ones(count, np.float32)
    added = jax.jit(held_out.add_held_out)(held_out.init_calibration(2), logits, *every)
    ones = np.ones(2, np.float32)
    return held_out.fit_calibration(added._replace(errors=ones), ones), nonconformity, given


@pytest.mark.parametrize("ratio", [0.5, 2])
def test_the_temperature_that_made_the_labels_is_found(ratio):
    found = calibrate([ratio] * 2, [1, 1])[0].log_ratios
    np.testing.assert_allclose(np.exp(found), ratio, 0.1)


def test_a_novelty_limit_is_the_quantile_of_its_class_or_of_all():
    calibration, nonconformity, given = calibrate([1, 1], [1, 5])
    flagged = nonconformity > calibration.limits[given]
    assert 0.04 < flagged[given == 1].mean() < 0.05
    assert calibration.limits[0] == pytest.approx(np.quantile(nonconformity, 0.97), rel=0.08)


@pytest.mark.parametrize(("error", "solvable"), [(1e-4, True), (0.5, False)])
@pytest.mark.parametrize("fixed", [False, True])
def test_sums_that_rounding_made_indefinite_are_still_solved(error, solvable, fixed):
    """Every feature is the label, so nothing but the prior keeps the matrix definite."""
    y = np.arange(100) % 3
    x = np.eye(3, dtype=np.float32)[y][:, np.arange(WIDTH) % 3]
    sums = sums_of(x, y)
    gram = tuple(band * (1 - error * np.eye(*band.shape, dtype=np.float32)) for band in sums.gram)
    prior = Prior(GROUPS, GROUPS, 1e4 if fixed else None)
    posterior, _ = ridge.solve_posterior(sums._replace(gram=gram), prior, fixed)
    found = ridge.predict(posterior, x).regressions
    assert np.allclose(found, np.eye(3)[y], atol=0.01) == solvable
