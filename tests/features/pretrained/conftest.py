import functools

import pytest

import nesyjax
from tests.features.pretrained.tiny import write_model


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives the tiny encoder of a kind. Its `name` is its folder."""
    root = tmp_path_factory.mktemp("models")
    return functools.cache(lambda kind: nesyjax.load_encoder(write_model(root / kind, kind)))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NESYJAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
