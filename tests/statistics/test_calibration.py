import dataclasses

import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_auc_score

import nesyjax
from nesyjax.statistics.calibration import auroc, calibration_error, calibration_gaps
from tests.toys import toy_stream


def test_calibration_error_pools_the_tasks_before_it_takes_gaps():
    rng = np.random.default_rng(0)
    confidence = rng.random(600)
    right = rng.random(600) < confidence**2
    accuracy, mean = calibration_curve(right, confidence, n_bins=15)
    expected = np.histogram(confidence, 15, (0, 1))[0] @ abs(accuracy - mean) / 600
    gaps = [calibration_gaps(confidence[i::3], right[i::3]) for i in range(3)]
    assert calibration_error(gaps) == pytest.approx(expected)


def test_a_run_that_is_right_but_unsure_has_that_gap():
    sure = nesyjax.slda().method

    def apply(*arguments):
        return nesyjax.Outputs(np.log(0.4 * np.exp(sure.apply(*arguments).log_probs) + 0.1))

    unsure = nesyjax.Learner(dataclasses.replace(sure, apply=apply))
    (run,) = nesyjax.compare(unsure, toy_stream())
    assert (run.a_all, run.calibration_error) == (1, pytest.approx(0.5))


def test_auroc_equals_scikit_learns_with_ties():
    rng = np.random.default_rng(0)
    known, novel = rng.integers(0, 6, 50), rng.integers(2, 9, 30)
    expected = roc_auc_score(np.arange(80) >= 50, np.concatenate([known, novel]))
    assert auroc(known, novel) == pytest.approx(expected)
