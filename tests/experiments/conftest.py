import os
import pickle
from pathlib import Path

import pytest

from experiments import scaling, speed
from experiments._launch import launcher
from experiments._studies import own_data
from experiments._timing import encoders, training
from nesyjax.evaluation.reports import figures
from tests.toys import write_digits


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    """Each test runs in its own folder, beside a tiny data set in `digits`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NESYJAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(launcher, "enable_compile_cache", lambda: None)  # it is process-wide
    write_digits(tmp_path / "digits")


@pytest.fixture(autouse=True)
def unrendered_figures(monkeypatch):
    """Builds the two figures of every benchmark without rendering them, which outlasts most runs.

    A test that parametrizes this name gets them rendered.
    """

    def without_rendering(plot):
        def build(runs):
            figure = plot(runs)
            figure.savefig = lambda *_, **__: None
            return figure

        return build

    for name in ("plot_accuracy", "plot_matrices"):
        monkeypatch.setattr(figures, name, without_rendering(getattr(figures, name)))


@pytest.fixture
def subprocesses(tmp_path, monkeypatch):
    """Lets an experiment in another process find this checkout, and what the tests compiled."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/compiled").symlink_to(os.environ["JAX_COMPILATION_CACHE_DIR"])


@pytest.fixture
def same_process(monkeypatch):
    """Takes measurements in this process. Their work and results must still pickle."""

    def call(*message):
        work, *arguments = pickle.loads(pickle.dumps(message))
        return pickle.loads(pickle.dumps(work(*arguments)))

    for module in (scaling, speed, own_data, encoders, training):
        monkeypatch.setattr(module, "in_fresh_process", call)
