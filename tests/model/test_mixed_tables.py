"""Texts beside numbers and categories, in one model."""

import numpy as np
import pandas as pd
import pytest

import nesyjax
from tests.data.inputs import Reader
from tests.features.pretrained.tiny import write_model


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return nesyjax.load_encoder(write_model(tmp_path_factory.mktemp("bert"), "bert"))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NESYJAX_CACHE", str(tmp_path))


def tickets(rows=240):
    rng = np.random.default_rng(0)
    texts = [f"{colour} fox" for colour in rng.choice(["red", "blue", "green"], rows)]
    amounts = rng.uniform(0, 40, rows) + 60 * rng.integers(2, size=rows)
    return pd.DataFrame({"text": texts, "amount": amounts, "shop": rng.choice(["n", "s"], rows)})


def test_each_text_gets_its_own_features_before_the_other_inputs(encoder):
    table = tickets(9).assign(reply="red red blue green fox", label="a")
    reader = Reader(table, encoder=encoder)
    assert list(reader.roles.values()) == ["text", "number", "category", "text"]
    expected = np.column_stack(
        [encoder(list(table.text)), encoder(list(table.reply)), table.amount]
    )
    np.testing.assert_allclose(reader.x[:, : expected.shape[1]], expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("cue", ["text", "amount", "shop"])
def test_the_evidence_finds_the_column_that_tells_the_label(tmp_path, encoder, cue):
    table = tickets()
    table["label"] = table.amount > 50 if cue == "amount" else table[cue].str[0].str.upper()
    method = nesyjax.analytic(embedding=True, width=768)
    nesyjax.save(nesyjax.Model(method, encoder=encoder).learn(table[:160]), tmp_path / "m")
    assert nesyjax.load(tmp_path / "m").evaluate(table[160:])["accuracy"] >= 0.95
