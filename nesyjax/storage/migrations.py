"""All code that opens the files of earlier releases. It works on plain arrays and JSON.

| What | Format | What changed |
|---|---|---|
| packed state | 1 | It has no number. Within it, `density` gained fields after release 0.1. |
| | 2 | Closed-form methods share a layout, and frozen weights are held once. |
| | 3 | `analytic` has low-rank sums, fingerprints, and expectations and limits by class. |
| | | `density` has `mean_shares`, and `nesy_rules` marks its `written` tasks. |
| checkpoint, results | 2 | Settings name our functions without their module. |
| model, perception | 2 | Encoders, columns that wait to be filled, and the names of attributes. |
| | 3 | Settings as in a checkpoint of format 2, and the factory that made the learner. |
| | 4 | A `schema` with each column's role, in place of the `encoding`. |

To change a format, raise its number, add the step here, and add files of the new format to the
tests. A step spells out its names and constants, since those of the library may change again.
"""

import hashlib
import itertools
import re
import unicodedata
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from scipy.special import softmax

from nesyjax.storage.arrays import Arrays, arrays_under, decode_json, encode_json, named_arrays

STATE_FORMAT = 3
CHECKPOINT_FORMAT = 2
RESULTS_FORMAT = 2
MODEL_FORMAT = 4  # of perception files too

Json = dict[str, Any]

# Parts of arrays' names, in states of format 1 and of format 2. A row applies at any depth, but
# only where it leads to a name that the learner expects, so it never harms another method.
_RENAMED_IN_STATE_2 = (
    # The hybrids.
    ("mixture", "networks/merged"),
    ("model_states", "networks/model_states"),
    ("powers", "inverse_temperatures"),
    # er, gem, joint and bnn.
    ("kept", "kept/items"),
    # ncm, slda and fecam.
    ("counts", "statistics/counts"),
    ("means", "statistics/means/value"),
    ("statistics", "statistics/classes"),
    ("weights", "solution"),
    ("scatters", "statistics/scatters"),
    # analytic.
    ("parameters", "feature_params"),
    ("sums", "statistics"),
    ("by_class", "class_sums"),
    ("posterior", "solution"),
    ("misfit", "residual_error"),
    ("yardsticks", "inverse_variances"),
    ("tallies", "calibration"),
    # ranpac.
    ("projection", "feature_params"),
    ("gram", "statistics/gram"),
    ("classes/counts", "statistics/counts"),
    ("classes/sums", "statistics/class_sums"),
    ("classes/weights", "solution"),
    ("ridge", "calibration"),
    # density and cbln_routed.
    ("homes", "component_indices"),
    ("ranges/moved", "ranges/counts"),
    ("generative", "generative/density"),
)
_GONE_IN_STATE_3 = (
    "memory/solution/residual_error",
    "memory/solution/variance",
    "memory/calibration/histogram",
)
_WRITTEN, _WEIGHTS = "memory/generative/written", "memory/generative/weights"
_RENAMED_IN_DETECTION_2 = {"homes": "learnt_tasks", "evidence": "log_cusum", "doubted": "lookback"}

_OUR_MODULE = re.compile(r"\bnesyjax(\.\w+)+:")
_MERGE_NOISE = 1e-6  # merging moved a frozen weight by less than this


def state_format(arrays: Mapping[str, np.ndarray]) -> int:
    return decode_json(arrays["syllabus"]).get("format", 1)


def migrate_state(arrays: Mapping[str, np.ndarray], fresh: Arrays, config: Any) -> Arrays:
    """Brings a packed state to today's format.

    Args:
        arrays: from `pack`, in any release.
        fresh: what the learner packs today before its first task. A state does not name its method,
            so these names tell which steps apply.
        config: the learner's settings.
    """
    arrays = _add_mean_shares(dict(arrays), fresh) if state_format(arrays) < 3 else dict(arrays)
    if state_format(arrays) < 2 and arrays.keys() != fresh.keys():
        arrays = _complete_density(arrays, "memory/")
        arrays = _complete_routed_density(arrays)
        arrays = _mark_tasks_without_network(arrays)
        expected = {*fresh, *(_GONE_IN_STATE_3 if "memory/ledger/salt" in fresh else ())}
        arrays = {_rename(name, _RENAMED_IN_STATE_2, expected): arrays[name] for name in arrays}
        for convert in (_complete_reservoir, _trim_analytic, _complete_ranpac, _convert_slda):
            arrays = convert(arrays)
        arrays = _narrow_density(arrays)
        arrays = _gather_frozen(arrays, fresh, config)
    if state_format(arrays) < 3 and _WRITTEN in fresh and _WEIGHTS in arrays:
        arrays[_WRITTEN] = np.zeros(len(arrays[_WEIGHTS]), bool)
    if state_format(arrays) < 3 and arrays.keys() >= set(_GONE_IN_STATE_3):
        arrays = _analytic_by_class(arrays, fresh)
    return arrays


def migrate_detection(arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Does the same for the part of a state that `detect_tasks` adds to its learner's."""
    arrays = dict(arrays)
    if state_format(arrays) < 2:
        plain = decode_json(arrays["memory/plain"])
        plain = {_RENAMED_IN_DETECTION_2.get(name, name): plain[name] for name in plain}
        arrays["memory/plain"] = encode_json(plain)
    return arrays


def migrate_checkpoint(manifest: Json, settings: Json) -> Json:
    """Brings a checkpoint's manifest to today's format, given the settings of the run."""
    if manifest["format"] < 2:
        manifest = {"curve": [], "head_starts": []} | manifest  # release 0.1 kept neither
        manifest["settings"] = _migrate_settings(manifest["settings"], settings)
    return manifest


def migrate_results(header: Json, current: Mapping[str, Any]) -> Json:
    """Does the same for a `settings.json` or a `results.json`, given the header of the run."""
    if header["format"] < 2:
        header = _migrate_settings(header, current) | {"format": 2}
    return header


def migrate_model(manifest: Json, settings: Json | None = None) -> Json:
    """Does the same for a model or a perception, given the settings of any learner to load into."""
    if manifest["format"] < 3:
        manifest = {"encoder": None} | manifest
    if manifest["format"] < 3 and manifest["holds"] == "model":
        manifest = {"factory": manifest["method"], "probe": None, "shapes": None} | manifest
        # In release 0.1, each image file of floats had a white of its own.
        manifest["encoding"] = {"one_white": False, "names": None} | manifest["encoding"]
        manifest["settings"] = _migrate_settings(manifest["settings"], settings)
    if manifest["format"] < 4 and manifest["holds"] == "model":
        embedded = bool(manifest["encoder"]) and not manifest["vocabulary"]
        manifest = manifest | {"schema": _schema_of(manifest["encoding"], embedded)}
    return manifest


def _schema_of(encoding: Json, embedded: bool) -> Json:
    """Has no hashed inputs, so later categories go on sharing 8 inputs of their column."""

    def column(
        fill: float | None,
        categories: list[str] | None,
        reserved: int = 0,
        unit: float = 1.0,
        reason: str = "",
        dates: str = "",
    ) -> Json:
        unknown = {"extent": None, "hashes": None}
        if categories is not None:
            width = reserved or len(categories) + 8
            return {"role": "category", "width": width, "categories": _hash(categories)} | unknown
        if fill is not None:
            scale = {"fill": fill, "centre": fill if reserved else 0.0, "unit": unit}
            role = {"role": "date" if dates else "number", "date_format": dates}
            return role | {"width": reserved or 1} | scale | unknown
        role = {"role": "empty" if reserved and not reason else "left out"}
        return role | {"width": reserved, "reason": reason.replace("--drop asks", "you asked")}

    schema = {name: value for name, value in encoding.items() if name != "one_white"}
    schema["columns"] = [column(*each) for each in encoding["columns"]]
    layout, shape = encoding["layout"], encoding["shape"]
    if encoding["kind"] == "text" and layout:
        schema["columns"] = [{"role": "text"}]
    if encoding["kind"] == "series":  # whether its first task's lengths varied shows only in tables
        schema["sizes"] = [[1 if layout and layout[1] is None else shape[0]], shape[:1]]
    # Each image file of floats had a white of its own behind an encoder, and in release 0.1.
    return schema | {"own_white": 2.0 if embedded else 0.0 if encoding["one_white"] else 1.0}


def _hash(categories: list[str]) -> list[int]:
    """Categories were kept as text. 2.0 is now hashed as 2 is, unless a column had both."""
    whole = (re.sub(r"^([-+]*\d+)\.0+$", r"\1", each) for each in categories)
    keys = [unicodedata.normalize("NFC", each) for each in whole]
    keys = [key if keys.count(key) == 1 else old for key, old in zip(keys, categories, strict=True)]
    digests = (hashlib.blake2b(f"0 {key}".encode(), digest_size=6).digest() for key in keys)
    return list(map(int.from_bytes, digests))


def _migrate_settings(stored: Any, current: Any) -> Any:
    """Drops the module from our functions' names.

    Release 0.1 did not record the values that are bound into a function, so it gets today's.
    """
    if isinstance(stored, dict):
        current = current if isinstance(current, dict) else {}
        return {name: _migrate_settings(stored[name], current.get(name)) for name in stored}
    if isinstance(stored, list):
        others = itertools.chain(current if isinstance(current, list) else (), itertools.repeat(0))
        return list(map(_migrate_settings, stored, others))
    if not isinstance(stored, str) or ":" not in stored:
        return stored
    name = _OUR_MODULE.sub("nesyjax:", stored)
    return current if isinstance(current, str) and current.startswith(f"{name}(") else name


def _tasks(arrays: Arrays) -> list[list[int]]:
    return decode_json(arrays["syllabus"])["tasks"]


def _rename(name: str, table: Collection[tuple[str, str]], expected: Collection[str]) -> str:
    names = [f"{name}/"]
    for old, new in table:
        names += [each.replace(f"/{old}/", f"/{new}/", 1) for each in names if f"/{old}/" in each]
    return next((each[:-1] for each in names if each[:-1] in expected), name)


def _complete_density(arrays: Arrays, folder: str) -> Arrays:
    """Release 0.1 had a Gaussian for each entry, and a scaling that was settled from the start."""
    own, spec = arrays_under(folder, arrays), decode_json(arrays["syllabus"])["spec"]
    if "homes" in own or not own.keys() >= {"scaling/offset", "scaling/unit", "subspaces/counts"}:
        return arrays
    offset, unit, counts = own["scaling/offset"], own["scaling/unit"], own["subspaces/counts"]
    columns = slice(None if len(counts) else 0)  # before any task there are no ranges
    bounded = spec["shape"][0] if spec["kind"] == "vector" and len(spec["shape"]) == 1 else 0
    unbounded = np.array([[-1], [1]], np.float32) * np.finfo(np.float32).max
    values_to_settle, kept_distances = 30, 128
    added = {
        "ranges/low": offset[columns],
        "ranges/high": (offset + unit)[columns],
        "ranges/moved": np.full(len(offset), values_to_settle, np.int32)[columns],
        "distances": np.zeros((len(counts), kept_distances), np.float32),
        "bounds": np.tile(unbounded, (len(counts), 1, bounded)),
        "homes": np.arange(len(counts), dtype=np.int32),
        "sizes": counts,
    }
    return arrays | named_arrays(added, folder)


def _add_mean_shares(arrays: Arrays, fresh: Arrays) -> Arrays:
    """Gaussians that were stored without `mean_shares` get zeros, which keep their limits."""
    if not any(name.endswith("/mean_shares") for name in fresh):
        return arrays
    added = {
        name.removesuffix("subspaces/counts") + "mean_shares": np.zeros(len(counts), np.float32)
        for name, counts in arrays.items()
        if name.endswith("/subspaces/counts")
    }
    return added | arrays


def _complete_routed_density(arrays: Arrays) -> Arrays:
    """In release 0.1, every network of `cbln_routed` read the one scaling of the first task."""
    completed = _complete_density(arrays, "memory/generative/")
    if completed is arrays:
        return arrays
    tasks = len(_tasks(arrays))
    scaling = arrays_under("memory/generative/scaling/", arrays)
    rows = {name: np.tile(array, (tasks, 1)) for name, array in scaling.items()}
    return completed | named_arrays(rows, "memory/generative/scalings/")


def _mark_tasks_without_network(arrays: Arrays) -> Arrays:
    """A hybrid's task of one class gets no network. Release 0.1 did not mark it with zeros."""
    if not arrays.keys() >= {"memory/powers", "memory/mixture/owner"}:
        return arrays
    several = np.array([len(each) > 1 for each in _tasks(arrays)], bool)
    return arrays | {"memory/powers": arrays["memory/powers"] * several[:, None]}


def _complete_reservoir(arrays: Arrays) -> Arrays:
    """Examples that were stored with no reservoir around them fill one exactly."""
    if "memory/kept/items/y" not in arrays or "memory/kept/seen" in arrays:
        return arrays
    count = np.int32(len(arrays["memory/kept/items/y"]))
    return arrays | named_arrays({"seen": count, "capacity": count}, "memory/kept/")


def _trim_analytic(arrays: Arrays) -> Arrays:
    """`analytic` stored a row for every label of the spec, and now for those that tasks had."""
    if "memory/solution/gains" not in arrays:
        return arrays
    seen = sorted(set().union(*_tasks(arrays)))
    names = ["memory/statistics/counts", "memory/statistics/class_sums"]
    names += [f"memory/solution/{name}" for name in ("weights", "shares", "gains")]
    return arrays | {name: arrays[name][seen] for name in names}


def _analytic_by_class(arrays: Arrays, fresh: Arrays) -> Arrays:
    """Every class gets what all once shared. It has no fingerprints, and no sketch."""
    error, variance, histogram = (arrays[name] for name in _GONE_IN_STATE_3)
    counts, shares = arrays["memory/statistics/counts"], arrays["memory/solution/shares"]
    width, ones = len(arrays["memory/statistics/origin"]), np.ones_like(counts)
    at_most = np.cumsum(histogram)
    rank = 0.97 * (at_most[-1] + 1)
    rank += np.sqrt(0.03 * rank)
    limit = 2 ** (np.argmax(at_most >= min(rank, at_most[-1] - 1.5)) / 32 - 4)
    old_losses = arrays["memory/calibration/losses"]
    losses, sharpness, log_ratio = _relative_losses(old_losses, error, len(counts))
    added = {
        "statistics/scatters": {
            "factor": np.zeros((0, width), np.float32),
            "owners": np.zeros(0, np.int32),
            "sketches": np.zeros((len(counts), 4, width), np.float32),
            "strays": np.zeros((4, width), np.float32),
            "unsketched": counts,
            "repeats": 0 * ones,
        },
        "solution": {
            "offsets": 0 * ones,
            "sharpness": ones * sharpness,
            "errors": ones * max(float(error), 1e-6),
            "variances": ones * max(float(variance), 1e-6),
            "distances": np.ones((len(counts), 16), np.float32),
        },
        "calibration": {
            "losses": np.outer(shares, losses),
            "lasting": np.zeros((len(counts), len(histogram)), np.float32),
            "errors": ones * max(float(error), 0.02),
            "log_ratios": ones * log_ratio,
            "histograms": np.outer(shares, histogram),
            "limits": ones * float(limit if rank <= at_most[-1] else max(limit, 4)),
        },
    }
    kept = {name: array for name, array in arrays.items() if name not in _GONE_IN_STATE_3}
    for name in fresh:  # the ledger is empty, and a table's tolerances are 0
        if name.startswith("memory/ledger/") or name.endswith("/tolerances"):
            kept[name] = fresh[name]
    return kept | named_arrays(added, "memory/")


def _relative_losses(losses: np.ndarray, error: Any, classes: int) -> tuple[np.ndarray, ...]:
    """Moves losses from inverse temperatures to their ratios to an expected one.

    It also returns that one, and the logarithm of the ratio that the old losses chose.
    """
    ratios, rivals = 2 ** np.arange(-4, 3, 0.125), max(classes - 1, 1)
    chosen = 8 * softmax(-losses - 2 * np.log(ratios) ** 2) @ ratios
    rival = np.clip(error, 1e-3, 0.99 * rivals / (rivals + 1)) / rivals
    own = 1 - rivals * rival
    expected = (1 + own**6) * np.log(own / rival) / (own - rival)
    found = np.interp(expected * ratios, 8 * ratios, losses), expected, np.log(chosen / expected)
    return tuple(np.asarray(each, np.float32) for each in found)


def _complete_ranpac(arrays: Arrays) -> Arrays:
    """`ranpac` now keeps the sums that `analytic` does, about the origin."""
    own = arrays_under("memory/statistics/", arrays)
    if "gram/0" not in own or "origin" in own:
        return arrays
    bands = arrays_under("gram/", own)
    diagonal = np.concatenate([np.diag(bands[str(band)]) for band in range(len(bands))])
    added = {"origin": np.zeros_like(diagonal), "magnitudes": diagonal, "unlabelled": np.float32(0)}
    added["counts"] = own["counts"].astype(np.float32)
    return arrays | named_arrays(added, "memory/statistics/")


def _convert_slda(arrays: Arrays) -> Arrays:
    """`slda` had rows in the order of arrival, weights Σ⁻¹μ in float64, and a flat scatter.

    Its weights are now less those of the first class, and the scatter's triangle is in eight bands.
    """
    if not arrays.keys() >= {"memory/scatter", "memory/solution"}:
        return arrays
    own = arrays_under("memory/", arrays)
    order = np.argsort(list(dict.fromkeys(itertools.chain(*_tasks(arrays)))))
    triangle = own.pop("scatter")
    own = {name: rows[order] for name, rows in own.items()}
    present, weights = own["statistics/classes/counts"] > 0, own["solution"]
    first = weights[present][:1] if present.any() else 0
    own["solution"] = np.where(present[:, None], weights - first, 0).astype(np.float32)
    width = weights.shape[1]
    scatter, upper = np.zeros((width, width), np.float32), np.tri(width, dtype=bool).T
    scatter[upper] = scatter.T[upper] = triangle
    height = -(-width // 8)
    for band, start in enumerate(range(0, width, height)):
        own[f"statistics/scatter/{band}/value"] = scatter[start : start + height, start:]
    return {"syllabus": arrays["syllabus"]} | named_arrays(own, "memory/")


def _narrow_density(arrays: Arrays) -> Arrays:
    """`density` stored its limits and its losses in float64."""
    folders = [name[: name.rindex("/")] for name in arrays if name.endswith("/component_indices")]
    names = [f"{folder}/{name}" for folder in folders for name in ("limits", "losses")]
    return arrays | {name: arrays[name].astype(np.float32) for name in names}


def _gather_frozen(arrays: Arrays, fresh: Arrays, config: Any) -> Arrays:
    """Moves frozen weights to one place, from among the trainable ones and all their copies."""
    folder = "memory/networks/" if "memory/networks/merged/owner" in fresh else "memory/"
    frozen = arrays_under(f"{folder}frozen/", fresh)
    if not frozen:
        return arrays
    if f"{folder}merged/owner" in arrays:
        arrays, found = _cut_from_mixtures(arrays, folder, config)
    elif "memory/head" in arrays:  # separate
        found = arrays_under("memory/body/", arrays)
    else:  # Without weight transfer, imm drew them for each task, and predicted with their merge.
        merged = not getattr(config, "weight_transfer", True)
        body = arrays_under("memory/kept/0/body/" if merged else "memory/params/body/", arrays)
        found = {path: weights[None] for path, weights in body.items()}
    copies = tuple(f"/body/{path}" for path in frozen)
    arrays = {name: arrays[name] for name in arrays if name in fresh or not name.endswith(copies)}
    for path in frozen.keys() & found.keys():
        # Weights with no initial value were drawn for each task's network, and keep that axis.
        rows = found[path] if len(found[path]) else frozen[path][None]
        shared = np.allclose(rows, rows[0], rtol=_MERGE_NOISE, atol=_MERGE_NOISE)
        arrays[f"{folder}frozen/{path}"] = rows[0] if shared else rows
    return arrays


def _cut_from_mixtures(arrays: Arrays, folder: str, config: Any) -> tuple[Arrays, Arrays]:
    """Takes the frozen weights' columns out, and returns their means with an axis of networks.

    A mixture's columns were the whole body's weights, in the order of their paths, then the head's.
    """
    from flax.traverse_util import flatten_dict  # a learner with no network need not import flax

    shape = tuple(decode_json(arrays["syllabus"])["spec"]["shape"])
    params, _, frozen = config.classifier.shapes(shape, 1)
    frozen = flatten_dict(frozen)
    body = dict(sorted((frozen | flatten_dict(params.get("body", {}))).items()))
    starts = dict(zip(body, np.cumsum([0, *(each.size for each in body.values())]), strict=False))
    columns = {path: starts[path] + np.arange(frozen[path].size) for path in frozen}
    arrays, means = dict(arrays), np.zeros((0, sum(each.size for each in body.values())))
    for mixture in (f"{folder}unmerged/", f"{folder}merged/"):  # the merged means are what answered
        if not len(owner := arrays.get(f"{mixture}owner", np.zeros(0))):
            continue
        distinct = owner == np.arange(len(owner))[:, None]  # only these Gaussians are stored
        trainable = ~np.isin(np.arange(owner.shape[1]), np.concatenate([*columns.values()]))
        means = np.zeros(owner.shape, np.float32)
        means[distinct] = arrays[f"{mixture}mean"]
        means = np.take_along_axis(means, owner.astype(int), axis=0)
        for name in (f"{mixture}mean", f"{mixture}deviation"):
            arrays[name] = arrays[name][trainable[np.nonzero(distinct)[1]]]
        arrays[f"{mixture}owner"] = owner[:, trainable]
    return arrays, {
        "/".join(map(str, path)): means[:, columns[path]].reshape(-1, *frozen[path].shape)
        for path in frozen
    }
