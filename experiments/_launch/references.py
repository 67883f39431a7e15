"""scikit-learn's classifiers, trained on all tasks at once, to set continual learners beside."""

import importlib.util
import warnings

import numpy as np
from absl import flags

from experiments._launch.launcher import Flags
from nesyjax.core.records import Examples
from nesyjax.data.streams.splits import VALIDATION_FRACTION, hold_out
from nesyjax.errors import InputError

_PROBE_GRID = (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0, 10.0)  # each starts from the last
_PROBE_STEPS = 500  # of L-BFGS; only the weakest regularisation comes near it


def reference_flag(options: Flags) -> None:
    text = "Also train a scikit-learn classifier on all tasks at once."
    flags.DEFINE_bool("reference", True, text, options)


def require_sklearn() -> None:
    if importlib.util.find_spec("sklearn") is None:
        raise InputError(
            'the reference needs scikit-learn: pip install "nesyjax[sklearn]" or --noreference'
        )


def forest_accuracy(train: Examples, test: Examples, seed: int) -> float:
    """Returns the test accuracy of a random forest with scikit-learn's default settings."""
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(random_state=seed).fit(*train)
    return float(forest.score(*test))


def probe_labels(train: Examples, x: np.ndarray) -> tuple[np.ndarray, float]:
    """Returns a linear probe's labels for `x`, and the C that it chose on validation data."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    # One scale for all features, so that the grid suits any encoder and the geometry stays its own.
    centre = train.x.mean(axis=0)
    scale = np.sqrt(train.x.var(axis=0).mean()) or 1
    train = Examples((train.x - centre) / scale, train.y)
    fit, held = hold_out(train, VALIDATION_FRACTION, seed=0)
    probe = LogisticRegression(max_iter=_PROBE_STEPS, warm_start=True)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        accuracies = [probe.set_params(C=c).fit(*fit).score(*held) for c in _PROBE_GRID]
        best = _PROBE_GRID[int(np.argmax(accuracies))]
        probe.set_params(C=best, warm_start=False).fit(*train)
    return probe.predict((x - centre) / scale), best
