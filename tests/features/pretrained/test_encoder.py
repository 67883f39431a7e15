"""The encoders' features against references, their inputs, and their use as networks."""

import pickle
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image
from PIL.Image import Resampling
from safetensors.numpy import load_file, save_file

import nesyjax
from nesyjax import InputError, load_encoder
from tests.features.pretrained import tiny as reference
from tests.features.pretrained.tiny import edit, images, normalised, weights, write_model
from tests.nets.portability import assert_exports_and_traces_in_x64
from tests.toys import assert_same, learn_all, small

# torch.nn.functional.interpolate(mode="bicubic"), from 3 places to 2.
BICUBIC = np.array([[0.7734375, 0.26171875, -0.03515625], [-0.03515625, 0.26171875, 0.7734375]])


def assert_close(found, expected):
    assert found.dtype == np.float32
    assert np.ptp(expected, axis=0).max() > 5e-3  # or the inputs would not matter
    np.testing.assert_allclose(found, expected, atol=2e-4, rtol=2e-4)


def cosines(a, b):
    return (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


@pytest.mark.slow
def test_a_bottleneck_resnet_matches_the_reference(tiny):
    encoder, x = tiny("resnet50"), images(2, (25, 50, 3)) // np.uint8([1, 8])[:, None, None, None]
    w = weights(Path(encoder.name))
    crops = [normalised(image, (100, 50), (30, 5), 40, Resampling.BICUBIC) for image in x]
    assert_close(encoder(x), [reference.resnet(w, crop) for crop in crops])


@pytest.mark.parametrize(
    ("kind", "size", "corner", "resampling"),
    [
        ("vit", (12, 12), (0, 0), Resampling.BILINEAR),
        ("dinov2", (24, 18), (6, 3), Resampling.BICUBIC),
    ],
)
def test_vision_transformers_match_the_reference(tiny, kind, size, corner, resampling):
    encoder, x = tiny(kind), images(5)
    w = weights(Path(encoder.name))
    crops = [normalised(image, size, corner, 12, resampling) for image in x]
    assert_close(encoder(x), [reference.vit(w, kind, crop) for crop in crops])
    assert (encoder.side, encoder.width, encoder.takes, encoder.revision) == (12, 8, "image", None)


def test_another_side_scales_the_resize_and_the_positions(tiny):
    encoder, x = load_encoder(tiny("dinov2").name, side=8), images(3)
    w = weights(Path(encoder.name))
    crops = [normalised(image, (16, 12), (4, 2), 8, Resampling.BICUBIC) for image in x]
    assert_close(encoder(x), [reference.vit(w, "dinov2", crop, BICUBIC) for crop in crops])
    assert pickle.loads(pickle.dumps(encoder)) == encoder


@pytest.mark.slow
def test_sentences_match_the_reference_however_they_are_padded(tiny):
    texts = {
        "Red foxes": ["red", "fox", "##es"],
        "": [],
        "blue wolf\ud800": ["blue", "[UNK]"],
        "green " * 8: ["green"] * (reference.LONGEST - 2),
    }
    encoder = tiny("bert")
    w = weights(Path(encoder.name))
    means = np.array([reference.bert(w, pieces).mean(axis=0) for pieces in texts.values()])
    assert_close(encoder(list(texts)), means / np.linalg.norm(means, axis=1, keepdims=True))
    assert (encoder.side, encoder.takes, encoder([]).shape) == (None, "text", (0, 8))


@pytest.mark.parametrize(("mode", "pool"), [("cls", lambda x: x[0]), ("max", lambda x: x.max(0))])
def test_the_pooling_is_the_models_own(tmp_path, mode, pool):
    edit(write_model(tmp_path, "bert"), "1_Pooling/config.json", pooling_mode=mode)
    pooled = np.array([pool(reference.bert(weights(tmp_path), [w])) for w in ("red", "fox")])
    expected = pooled / np.linalg.norm(pooled, axis=1, keepdims=True)
    assert_close(load_encoder(tmp_path)(["red", "fox"]), expected)


@pytest.mark.slow
def test_the_real_resnet18_matches_timm():
    """The file holds what `experiments/_timing/encoder_peer.py` makes of the two photographs."""
    from sklearn.datasets import load_sample_images

    encoder = load_encoder("timm/resnet18.a1_in1k")
    expected = np.load(Path(__file__).with_name("resnet18_by_timm.npy"))
    assert cosines(encoder(load_sample_images().images), expected).min() >= 0.9999
    assert (encoder.side, encoder.width, len(encoder.revision)) == (224, 512, 40)


def test_every_form_of_an_image_gives_the_same_features(tiny):
    grey = images(1, (14, 19))[0]
    rgb = np.dstack([grey] * 3)
    opaque = np.dstack([rgb, np.full_like(grey, 255)])
    forms = [grey, grey[..., None], opaque, rgb / 255, rgb.tolist(), Image.fromarray(rgb)]
    found = tiny("vit")([*forms, rgb.astype(np.uint16) * 257])
    np.testing.assert_allclose(found, tiny("vit")([rgb]).repeat(len(found), axis=0), atol=1e-6)


def test_images_of_floats_and_of_bytes_do_not_affect_each_other(tiny):
    x = [images(1)[0], images(1)[0] / 65535, images(1)[0] / 65535 / 2]
    found = tiny("vit")(x)
    np.testing.assert_array_equal(found, [tiny("vit")([image])[0] for image in x])
    assert not np.array_equal(found[1], found[2])


@pytest.mark.parametrize(
    ("kind", "examples", "message"),
    [
        ("vit", images(1)[0], "one example's; put it in a list"),
        ("vit", ["red"], "example 0 is of type str"),
        ("vit", images(2, (3, 14, 19)), r"has shape \(3, 14, 19\)"),
        ("vit", images(2) - 0.5, "floats from 0 to 1"),
        ("vit", [np.zeros((5, 5)), np.full((5, 5), np.nan)], "example 1 has values"),
        ("bert", "red", "got one str"),
        ("bert", ["red", None], "example 1 is of type NoneType"),
    ],
)
def test_bad_examples_name_their_cause(tiny, kind, examples, message):
    with pytest.raises(InputError, match=message):
        tiny(kind)(examples)


def cut_off(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def without_a_weight(folder):
    kept = load_file(folder / "model.safetensors")
    del kept["layernorm.bias"]
    save_file(kept, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: edit(f, model_type="gpt2"), "unsupported architecture, gpt2"),
        (lambda f: edit(f, use_swiglu_ffn=True), "unsupported architecture, with use_swiglu"),
        (lambda f: edit(f, "preprocessor_config.json", do_resize=False), "unsupported preproc"),
        (lambda f: edit(f, mlp_ratio=3), "do not describe one model: .* has shape"),
        (without_a_weight, "lacks the weight or setting 'layernorm.bias'"),
        (lambda f: cut_off(f / "model.safetensors"), "model.safetensors is cut off or damaged"),
        (lambda f: cut_off(f / "config.json"), "config.json is cut off or damaged"),
        (lambda f: (f / "config.json").unlink(), "has no config.json"),
        (lambda f: (f / "model.safetensors").rename(f / "model.pt"), "pickled weights could run"),
    ],
)
def test_a_bad_folder_names_its_cause_in_one_line(tmp_path, spoil, message):
    spoil(write_model(tmp_path, "dinov2"))
    with pytest.raises(InputError, match=message) as caught:
        load_encoder(tmp_path)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("vit", {"side": 10}, "multiple of 4"),
        ("vit", {"side": 0}, "side must be"),
        ("vit", {"side": 4096}, "at most 1024"),
        ("vit", {"revision": "main"}, "a folder, which has no revision"),
        ("bert", {"side": 8}, "side is for images"),
    ],
)
def test_bad_options_name_their_cause(tiny, kind, options, message):
    with pytest.raises(InputError, match=message):
        load_encoder(tiny(kind).name, **options)


@pytest.mark.parametrize("package", ["safetensors", "tokenizers"])
def test_a_missing_extra_names_the_install_command(tiny, monkeypatch, package):
    folder = tiny("bert").name
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=rf"need {package}.*install 'nesyjax\[pretrained\]'"):
        load_encoder(folder)


def test_the_digest_follows_the_files_and_not_the_folder(tiny, tmp_path):
    assert load_encoder(write_model(tmp_path, "vit")).digest == tiny("vit").digest
    assert load_encoder(write_model(tmp_path, "vit", seed=1)).digest != tiny("vit").digest


@pytest.mark.slow
def test_as_a_network_it_preprocesses_as_the_encoder_does(tiny):
    encoder, x = tiny("dinov2"), 64 + images(3) // 2
    module, variables = encoder.as_linen()
    apply = jax.jit(module.apply)
    for scaled in (x / 255, x.astype(float)):
        assert cosines(apply(variables, scaled), encoder(x)).min() > 0.9999
    with pytest.raises(InputError, match="takes text"):
        tiny("bert").as_linen()


@pytest.mark.parametrize("kind", ["dinov2", pytest.param("resnet18", marks=pytest.mark.slow)])
def test_as_a_network_it_exports_for_any_batch_size_and_traces_in_x64(tiny, kind):
    assert_exports_and_traces_in_x64(*tiny(kind).as_linen(), (14, 19, 3))


@pytest.mark.slow
def test_a_learner_starts_from_its_weights_and_trains_those_not_frozen(tiny):
    before = tiny("resnet18").as_linen()[1]["params"]
    frozen = {name: True for name in before if name != "block_7"}
    learner = small("finetune", network=tiny("resnet18"), frozen=frozen, batch_size=4, steps=3)
    stream = nesyjax.stream_from_arrays(images(20), np.arange(20) % 2, tasks=1)
    state = learn_all(learner, stream)
    assert_same(state.memory.frozen, {name: before[name] for name in frozen})
    after = learner.params(state)["body"]
    assert set(after) == {"block_7"}
    moved = jax.tree.map(lambda a, b: np.abs(a - b).max(), after["block_7"], before["block_7"])
    assert 0 < max(jax.tree.leaves(moved)) < 0.05
