"""Outliers, the ranges of the other rows, and the scalings that follow from them."""

import numpy as np
import pytest

from nesyjax.features.ranges import find_outliers, no_ranges, spare_far_classes, widen_ranges
from nesyjax.features.scaling import fit_offset, fit_scaling, scale_ranges


def table(rows=100, columns=4, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, columns))


def ranges_after(*tasks):
    ranges = no_ranges()
    for x in tasks:
        ranges = widen_ranges(ranges, x, "vector")
    return ranges


@pytest.mark.parametrize(("rows", "far"), [(5, [2]), (12, [0]), (100, [0, 50, 99])])
@pytest.mark.parametrize("value", [-999, 9999, 1e25])
def test_one_cell_makes_an_outlier(rows, far, value):
    x = table(rows)
    x[far, 1] = value
    assert np.flatnonzero(find_outliers(x, "vector")).tolist() == far


def test_long_tails_rare_values_and_a_second_kind_of_row_are_no_outliers():
    rng = np.random.default_rng(0)
    rare = np.zeros(1000)
    rare[:3] = 1, 2, 200
    columns = rng.lognormal(size=1000), rare, rng.normal(size=1000) + 999 * (np.arange(1000) < 300)
    assert not find_outliers(np.stack(columns, axis=1), "vector").any()


def test_small_tables_seldom_have_outliers_by_chance():
    found = [
        find_outliers(table(rows, seed=seed), "vector") for rows in (4, 6, 9) for seed in range(99)
    ]
    assert np.concatenate(found).mean() < 0.002


def test_a_spike_makes_a_series_an_outlier():
    x = table(20, 100).reshape(20, 50, 2)
    x[3, 7, 1] = -999
    assert np.flatnonzero(find_outliers(x, "series")).tolist() == [3]
    assert (fit_scaling(x, "series").unit < 10).all()


def test_a_class_that_lies_far_out_as_a_whole_has_no_outliers():
    far, y = np.array([1, 0, 0, 0, 1, 1], bool), np.array([0, 0, 0, 0, 1, 1])
    assert np.flatnonzero(spare_far_classes(far, y)).tolist() == [0]


def test_units_and_outliers_change_no_scaled_value():
    x = table()
    other = x * [1e-9, 1, 60, 1e9] + [0, 273, 0, 0]
    scaling = fit_scaling(np.vstack([other, np.full(4, -1e20)]), "vector")
    np.testing.assert_allclose(scaling(other), fit_scaling(x, "vector")(x), atol=1e-4)


def test_far_values_stay_finite_and_in_order():
    scaled = fit_scaling(1e-20 * table(columns=1), "vector")(np.float32([[0], [1e-9], [1], [1e30]]))
    assert np.isfinite(scaled).all()
    assert (np.diff(scaled[:, 0]) > 0).all()


def test_an_offset_keeps_the_digits_of_large_values():
    x = 1.7e9 + table()
    np.testing.assert_allclose(np.diff(fit_offset(x)(x), axis=0), np.diff(x, axis=0), atol=1e-4)


def test_only_a_range_that_few_values_showed_follows_a_later_task():
    first, second = table(), 1e-3 * table(seed=1)
    first[:, 0] = 5
    unit = scale_ranges(ranges_after(first, second), revisable=True).unit
    np.testing.assert_allclose(unit, [np.ptp(second[:, 0]), *np.ptp(first[:, 1:], axis=0)], 1e-4)


@pytest.mark.parametrize("place", [4, 15])
def test_earlier_tasks_judge_an_outlier_that_comes_alone(place):
    x = table(25)
    with_outlier = np.insert(x, place, -999, axis=0)
    np.testing.assert_array_equal(ranges_after(*with_outlier[:, None]), ranges_after(*x[:, None]))
