"""Long texts, unknown tokens, and the settings that a sentence model's makers apply."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from nesyjax import InputError, cached_features, load_encoder
from nesyjax.features.pretrained import encoder as encoders
from nesyjax.features.pretrained import features
from nesyjax.features.pretrained.encoder import reload_encoder
from nesyjax.features.pretrained.texts import MAX_CHARACTERS
from tests.features.pretrained.tiny import LONGEST, WORDS, bert, edit, shard, weights, write_model

SENTENCE, OPTIONS = "config_sentence_transformers.json", "tokenizer_config.json"
CASED = {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True}
CASED |= {"strip_accents": None, "lowercase": False}
UNCASED = CASED | {"lowercase": True}


def load(folder, file, **settings):
    (folder / file).write_text(json.dumps(settings))
    return load_encoder(folder)


def unit(x):
    return x / np.linalg.norm(x)


def pieces(encoder, text):
    return [WORDS[token] for token in encoder.pipeline.inputs.prepare(text)][1:-1]


def test_a_long_text_is_the_mean_of_its_windows_by_their_tokens(tiny):
    encoder, w = tiny("bert"), weights(Path(tiny("bert").name))
    full = ["green"] * (LONGEST - 2)
    texts = [[full, full, ["red", "fox"]], [full], [full, ["blue"]]]
    expected = [unit(sum(len(own) * unit(bert(w, own).mean(0)) for own in text)) for text in texts]
    found = encoder([" ".join(np.concatenate(text)) for text in texts])
    np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_array_equal(found[1:2], encoder([" ".join(full)]))


def test_a_text_past_the_limit_is_refused(tiny):
    with pytest.raises(InputError, match="example 1 has 1,000,001 characters"):
        tiny("bert")(["red", "a" * (MAX_CHARACTERS + 1)])


def test_long_texts_make_smaller_parts_which_are_cached_whole(tiny, monkeypatch, cache):
    texts = ["green" + " " * 2000 + "green " * 8 + word for word in ("red", "blue", "fox")]
    expected = tiny("bert")(texts)
    monkeypatch.setattr(encoders, "PART_CHARACTERS", 2000)
    monkeypatch.setattr(features, "_FEWEST_CHARACTERS", 1000)
    np.testing.assert_allclose(tiny("bert")(texts), expected, atol=1e-6)
    np.testing.assert_allclose(cached_features(tiny("bert"), texts), expected, atol=1e-6)
    assert len(list(cache.glob("*.npz"))) == 3


def test_unknown_tokens_are_counted_in_the_whole_text(tiny, tmp_path):
    unigram = {"type": "Unigram", "unk_id": 1, "vocab": [[word, -1.0] for word in WORDS]}
    edit(write_model(tmp_path, "bert"), "tokenizer.json", model=unigram, normalizer=None)
    edit(tmp_path, "sentence_bert_config.json", do_lower_case=True)
    for encoder in (tiny("bert"), load_encoder(tmp_path)):
        count = encoder.pipeline.inputs.count_unknown
        assert (count("RED fox"), count("อาหาร " + "red " * 500 + "🦊")) == (0, 2)


@pytest.mark.parametrize("included", [True, False])
def test_the_default_prompt_opens_every_window(tiny, tmp_path, included):
    edit(write_model(tmp_path, "bert"), "1_Pooling/config.json", include_prompt=included)
    encoder = load(tmp_path, SENTENCE, prompts={"query": "blue "}, default_prompt_name="query")

    def pool(own):
        return unit(bert(weights(tmp_path), ["blue", *own])[0 if included else 2 :].mean(0))

    expected = [pool(["fox"]), unit(7 * pool(["red"] * 7) + pool(["fox"]))]
    np.testing.assert_allclose(encoder(["fox", "red " * 7 + "fox"]), expected, atol=1e-5)
    assert encoder.digest != load(tmp_path, SENTENCE).digest


def test_truncate_dim_keeps_the_first_features(tiny, tmp_path):
    encoder = load(write_model(tmp_path, "bert"), SENTENCE, truncate_dim=3)
    texts = ["red fox", "green " * 9]
    np.testing.assert_array_equal(encoder(texts), tiny("bert")(texts)[:, :3])
    assert encoder.width == 3
    assert encoder.digest != tiny("bert").digest


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prompts": {}, "default_prompt_name": "query"}, "lacks the weight or setting 'query'"),
        ({"prompts": {"a": "red " * 8}, "default_prompt_name": "a"}, "prompt .* fill its length"),
        ({"truncate_dim": -1}, "truncate_dim must be"),
    ],
)
def test_bad_settings_name_their_cause(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        load(write_model(tmp_path, "bert"), SENTENCE, **settings)


@pytest.mark.parametrize(
    ("normalizer", "options", "expected", "changes"),
    [
        (CASED, {"do_lower_case": True}, "red red [UNK] fox", True),
        (UNCASED, {"do_lower_case": False}, "[UNK] [UNK] [UNK] fox", True),
        (UNCASED, {"strip_accents": False}, "red [UNK] [UNK] fox", True),
        (UNCASED, {"tokenize_chinese_chars": False}, "red red [UNK]", True),
        (UNCASED, {"do_lower_case": True, "strip_accents": True}, "red red [UNK] fox", False),
        (CASED, {"tokenizer_class": "PreTrainedTokenizerFast"}, "[UNK] [UNK] [UNK] fox", False),
    ],
)
def test_the_tokenizers_options_outrank_its_file(tmp_path, normalizer, options, expected, changes):
    edit(write_model(tmp_path, "bert"), "tokenizer.json", normalizer=normalizer)
    before, encoder = load_encoder(tmp_path), load(tmp_path, OPTIONS, **options)
    assert pieces(encoder, "Red réd 狐fox") == expected.split()
    assert (encoder.digest != before.digest) == changes


def test_the_length_is_the_sentence_models_or_else_the_tokenizers(tiny, tmp_path):
    cut = {"max_length": 4, "strategy": "LongestFirst", "direction": "Right", "stride": 0}
    edit(write_model(tmp_path, "bert"), "tokenizer.json", truncation=cut)
    assert load(tmp_path, OPTIONS, model_max_length=6).pipeline.inputs.longest == LONGEST
    encoder = load(tmp_path, "sentence_bert_config.json")
    assert (encoder.pipeline.inputs.longest, len(pieces(encoder, "red " * 4))) == (6, 4)


def test_settings_that_change_nothing_keep_the_digest_that_model_files_hold(tiny, tmp_path):
    load(write_model(tmp_path, "bert"), OPTIONS, model_max_length=512)
    encoder = load(tmp_path, SENTENCE, prompts={"query": "red"}, truncate_dim=8)
    assert encoder.digest == tiny("bert").digest


def test_tokens_that_only_the_options_name_are_refused(tmp_path):
    agreeing = {"added_tokens_decoder": {4: {"content": "red"}}, "unk_token": "[UNK]"}
    load(write_model(tmp_path, "bert"), OPTIONS, **agreeing)
    for options in ({"added_tokens_decoder": {9: {"content": "fox"}}}, {"cls_token": "fox"}):
        with pytest.raises(InputError, match=r"unsupported token .* 'fox'"):
            load(tmp_path, OPTIONS, **options)


def test_a_stored_digest_brings_back_the_features_that_it_stood_for(tiny, tmp_path):
    settings = {"prompts": {"query": "blue "}, "default_prompt_name": "query", "truncate_dim": 3}
    for stored in (tiny("bert"), load(write_model(tmp_path, "bert"), SENTENCE, **settings)):
        found = pickle.loads(pickle.dumps(reload_encoder(tmp_path, None, None, stored.digest)))
        assert found.digest == stored.digest
        np.testing.assert_array_equal(found(["red fox"]), stored(["red fox"]))
    edit(tmp_path, SENTENCE, default_prompt_name="absent")
    assert reload_encoder(tmp_path, None, None, tiny("bert").digest).width == 8


def test_sharded_weights_load_and_a_missing_shard_is_named(tiny, tmp_path):
    shard(write_model(tmp_path, "bert"))
    np.testing.assert_array_equal(load_encoder(tmp_path)(["red"]), tiny("bert")(["red"]))
    (tmp_path / "model-2.safetensors").unlink()
    with pytest.raises(InputError, match=r"has no model-2\.safetensors"):
        load_encoder(tmp_path)
