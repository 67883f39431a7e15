"""Random scenes and rules, and the meaning of a rule by brute force."""

import itertools
import math

import numpy as np

import nesyjax
from nesyjax.data.readers.any_data import open_source
from nesyjax.scenes.rules import formulas as f

VOCABULARY = {"shape": ("cube", "ball", "cone"), "color": ("red", "blue", "gray", "pink")}


def random_scenes(rng, count, most=6, fewest=0, vocabulary=VOCABULARY):
    """As CLEVR's JSON has them, with boxes, and a few triples of "holds"."""

    def scene():
        size = int(rng.integers(fewest, most + 1))
        objects = [
            {name: str(rng.choice(values)) for name, values in vocabulary.items()}
            | {"bbox": [*rng.integers(0, 90, 2).tolist(), *rng.integers(4, 30, 2).tolist()]}
            for _ in range(size)
        ]
        pairs = itertools.permutations(range(size), 2)
        holds = [[i, "holds", j] for i, j in pairs if rng.random() < 0.7 / size]
        return {"objects": objects, "relations": holds, "width": 120 + size, "height": 160}

    return [scene() for _ in range(count)]


def as_objects(scenes):
    return next(open_source(scenes, None, print).chunks()).x.objects


def as_percepts(scenes):
    return nesyjax.Percepts(np.zeros((len(scenes), 1), np.float32), as_objects(scenes))


def random_rule(rng, bound=(), depth=4, vocabulary=VOCABULARY):
    def pick(options):
        return options[rng.integers(len(options))]

    def part(variables=bound):
        return random_rule(rng, variables, depth - 1, vocabulary)

    kind = pick(["quantified", "quantified", "joined", "not", "if"] + ["test"] * 3 * bool(bound))
    if kind == "quantified" and len(bound) < 3 and depth:
        quantifier = pick(["some", "no", "all", *f.COUNTING])
        counting = quantifier in f.COUNTING
        new = tuple("abc"[len(bound) :][: 1 if counting else rng.integers(1, 3)])
        return f.Quantified(quantifier, new, part(bound + new), counting * int(rng.integers(4)))
    if kind != "test" and depth:
        if kind == "joined":
            return pick([f.And, f.Or])(tuple(part() for _ in range(rng.integers(2, 4))))
        return f.If(part(), part()) if kind == "if" else f.Not(part())
    if not bound:
        return pick([f.TRUE, f.FALSE])
    a, b = rng.permutation(bound)[[0, -1]].tolist()
    name = pick(list(vocabulary))
    tests = [
        f.Has(a, name, pick(vocabulary[name])),
        f.Extreme(a, pick(["leftmost", "bottommost", "largest"])),
        f.Less(a, pick(["x", "y", "width"]), float(rng.integers(0, 800) / 8)),
        f.Among(a, name, tuple(rng.permutation(vocabulary[name])[:2].tolist())),
        f.Less(a, pick(["x", "height", "area", "bottom"]), pick([1.5, 10.0, 33.0, 50.0]), True),
    ]
    if a != b:
        relation = pick(["holds", "left_of", "below", "overlaps", "in_row_with", "nearest_to"])
        tests += [f.Same(a, name, b), f.Related(a, relation, b), f.Within(a, 40.5, b)]
        tests += [f.Within(a, 30.3, b, True), f.Overlaps(a, pick([5.5, 25.0, 100.0]), b)]
    return pick(tests)


def brute_force(rule, scene, named=None):
    named, objects = named or {}, scene["objects"]

    def measure(index, name):
        x, y, width, height = objects[index]["bbox"]
        sizes = {"width": width, "height": height, "area": width * height}
        return ({"x": x + width / 2, "y": y + height / 2, "bottom": y + height} | sizes)[name]

    def percent(index, name):
        whole = {"x": scene["width"], "area": scene["width"] * scene["height"]}
        return 100 * measure(index, name) / whole.get(name, scene["height"])

    def pixels(index):
        x, y, width, height = objects[index]["bbox"]
        return set(itertools.product(range(x, x + width), range(y, y + height)))

    def distance(i, j):
        return math.hypot(*(measure(i, axis) - measure(j, axis) for axis in "xy"))

    def related(name, i, j):
        apart = {axis: abs(measure(i, axis) - measure(j, axis)) for axis in "xy"}
        sides = {side: (measure(i, side), measure(j, side)) for side in ("width", "height")}
        nearest = min(distance(k, j) for k in range(len(objects)) if k != j)
        return {
            "holds": [i, name, j] in scene["relations"],
            "left_of": measure(i, "x") < measure(j, "x"),
            "below": measure(i, "y") > measure(j, "y"),
            "overlaps": 2 * apart["x"] < sum(sides["width"])
            and 2 * apart["y"] < sum(sides["height"]),
            "in_row_with": 2 * apart["y"] <= max(sides["height"]),
            "nearest_to": distance(i, j) <= 1.1 * nearest,
        }[name]

    def extent(index, name):
        area = measure(index, "width") * measure(index, "height")
        return {"leftmost": -measure(index, "x"), "bottommost": measure(index, "y")}.get(name, area)

    match rule:
        case f.Has(a, name, value):
            return objects[named[a]][name] == value
        case f.Same(a, name, b):
            return objects[named[a]][name] == objects[named[b]][name]
        case f.Extreme(a, name):
            return extent(named[a], name) == max(extent(i, name) for i in range(len(objects)))
        case f.Among(a, name, values):
            return objects[named[a]][name] in values
        case f.Less(a, name, limit, relative):
            return (percent if relative else measure)(named[a], name) < limit
        case f.Overlaps(a, limit, b):
            return 100 * len(pixels(named[a]) & pixels(named[b])) >= limit * len(pixels(named[a]))
        case f.Within(a, limit, b, True):
            return math.dist(*([percent(named[v], axis) for axis in "xy"] for v in (a, b))) <= limit
        case f.Related(a, name, b):
            return related(name, named[a], named[b])
        case f.Within(a, limit, b):
            return distance(named[a], named[b]) <= limit
        case f.Not(part):
            return not brute_force(part, scene, named)
        case f.And(parts):
            return all(brute_force(part, scene, named) for part in parts)
        case f.Or(parts):
            return any(brute_force(part, scene, named) for part in parts)
        case f.If(condition, then):
            return not brute_force(condition, scene, named) or brute_force(then, scene, named)
    free = set(range(len(objects))) - set(named.values())
    met = [
        brute_force(rule.body, scene, named | dict(zip(rule.variables, chosen, strict=True)))
        for chosen in itertools.permutations(free, len(rule.variables))
    ]
    count, number = sum(met), rule.number
    truths = {"at least": count >= number, "at most": count <= number, "exactly": count == number}
    return (truths | {"some": any(met), "no": not any(met), "all": all(met)})[rule.quantifier]
