"""A classifier as the trainers use it: with its model state, initial weights and frozen ones."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.errors import FlaxError, ModifyScopeVariableError
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float

from nesyjax.core.compiling import once_jit
from nesyjax.core.factories import library_setting
from nesyjax.core.records import Key
from nesyjax.errors import InputError, require_choice, require_fraction
from nesyjax.nets.classifier import Classifier
from nesyjax.nets.mlp import INIT_SCHEMES, MLP, checked_widths
from nesyjax.nets.nnx import as_linen, is_nnx
from nesyjax.storage.settings import BY_CHECKSUM

Params = Any
ModelState = Any  # flax's collections other than "params", such as "batch_stats"
Path = tuple[Any, ...]


class Variables(NamedTuple):
    params: Params
    model_state: ModelState


class Activations(NamedTuple):
    embedding: Float[Array, "batch width"]
    logits: Float[Array, "batch outputs"]
    model_state: ModelState


class Pretrained(abc.ABC):
    """A network that comes with its weights."""

    @abc.abstractmethod
    def as_linen(self) -> tuple[nn.Module, dict[str, Any]]:
        """A linen module from a batch of inputs to their features, and its variables."""


@dataclasses.dataclass(frozen=True, eq=False)
class Network:
    """A body under a `Classifier`'s output layer.

    Attributes:
        body: from a batch of inputs to a batch of features.
        initial: flax variables of the body that take the place of random ones.
        frozen: as in `Architecture`.
    """

    body: nn.Module
    initial: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    frozen: Any = False

    def init(self, key: Key, shape: tuple[int, ...], outputs: int) -> Variables:
        shapes = flatten_dict(self._random.eval_shape(key, shape, outputs))
        return self.with_initial(unflatten_dict(shapes | self._drawn(key, shape, outputs)))

    def with_initial(self, variables: Mapping[str, Any]) -> Variables:
        """A `Classifier`'s fresh variables, with the initial weights in their places."""
        flat = flatten_dict(variables)
        for (collection, *names), value in flatten_dict(self.initial).items():
            path = (collection, "body", *names)
            if path not in flat or np.shape(value) != flat[path].shape:
                has = f"has shape {flat[path].shape} there" if path in flat else "has none"
                raise InputError(
                    f"initial_weights has {'/'.join([collection, *names])} of shape "
                    f"{np.shape(value)}; the network {has}"
                )
            flat[path] = jnp.asarray(value, flat[path].dtype)
        model_state = unflatten_dict(flat)
        return Variables(model_state.pop("params"), model_state)

    def shapes(self, shape: tuple[int, ...], outputs: int) -> Variables:
        """The variables as `ShapeDtypeStruct`s, with no computation."""
        model_state = dict(self._random.eval_shape(_ANY_KEY, shape, outputs))
        return Variables(model_state.pop("params"), model_state)

    def apply(
        self, params: Params, model_state: ModelState, x: Array, train_key: Key | None = None
    ) -> Activations:
        """With a key it runs in training mode: dropout is on, and the model state is updated.

        A body that is frozen whole always runs as in testing.
        """
        train = train_key is not None and self.frozen is not True
        found: Any
        try:
            found = Classifier(self.body, len(params["head"])).apply(
                {"params": params, **model_state},
                x,
                train,
                rngs={"dropout": train_key} if train else None,  # type: ignore[dict-item]
                mutable=list(model_state) if train else [],
                method=Classifier.embed_and_score,
            )
        except ModifyScopeVariableError:
            raise InputError(
                f"the network updates {', '.join(model_state)} in testing too, so answers would "
                "depend on the batch; give its __call__ a train argument, as in "
                "BatchNorm(use_running_average=not train)"
            ) from None
        (embedding, logits), updated = found
        return Activations(embedding, logits, dict(updated) if train else model_state)

    @functools.cached_property
    def logits(self) -> Any:
        """`(params, model_state, x) -> logits` in testing mode, compiled."""
        return jax.jit(lambda params, model_state, x: self.apply(params, model_state, x).logits)

    @functools.cached_property
    def embedding(self) -> Any:
        """Likewise, what the output layer reads."""
        return jax.jit(lambda params, model_state, x: self.apply(params, model_state, x).embedding)

    def where_frozen(self, frozen: Params, free: Params) -> Params:
        """Of two trees of parameters, the first for frozen weights and the second for the rest.

        It covers every copy of the body in them, such as a Bayesian neural network's deviations.
        """
        if self.frozen is False:
            return free
        masks = self._masks(free.get("body", {}))

        def pick(path: tuple[Any, ...], frozen: Array, free: Array) -> Array:
            names = tuple(getattr(entry, "key", None) for entry in path)
            mask = masks.get(names[names.index("body") + 1 :], False) if "body" in names else False
            if np.ndim(mask):
                return jnp.where(mask, frozen, free)
            return frozen if mask else free  # so that XLA drops a frozen layer's gradient

        return jax.tree.map_with_path(pick, frozen, free)

    def _masks(self, body: Params) -> dict[Path, Any]:
        given = self.frozen(body) if callable(self.frozen) else self.frozen
        prefixes = flatten_dict(_params_of(given)) if isinstance(given, Mapping) else {(): given}
        weights = flatten_dict(body)
        masks: dict[Path, Any] = {}
        for prefix, mask in prefixes.items():
            paths = [path for path in weights if path[: len(prefix)] == prefix]
            if prefix and not paths:
                raise InputError(
                    f"frozen names {'/'.join(map(str, prefix))}; the network has {', '.join(body)}"
                )
            if np.asarray(mask).dtype != bool or any(
                np.shape(mask) not in ((), weights[path].shape) for path in paths
            ):
                raise InputError("frozen must hold True, False or masks of the weights' shapes")
            masks |= dict.fromkeys(paths, mask)
        return masks

    @functools.cached_property
    def _random(self) -> Any:
        def random(key: Key, shape: tuple[int, ...], outputs: int) -> Any:
            x = jnp.zeros((1, *shape))
            classifier = Classifier(self.body, outputs)
            variables = classifier.init(key, x)
            params = variables["params"]
            model_state = {
                name: collection
                for name, collection in variables.items()
                if name != "params" and _needs(classifier, variables, name, x)
            }
            if model_state:  # refuses, before any training, a network that could not be tested
                self.apply(params, model_state, x)
            return {"params": params, **model_state}

        return jax.jit(random, static_argnums=(1, 2))

    @functools.cached_property
    def _drawn(self) -> Any:
        """The variables that `initial` leaves out. Each draw takes a while to compile."""
        given = {(collection, "body", *names) for collection, *names in flatten_dict(self.initial)}

        def drawn(key: Key, shape: tuple[int, ...], outputs: int) -> dict[Path, Array]:
            flat = flatten_dict(self._random(key, shape, outputs))
            return {path: value for path, value in flat.items() if path not in given}

        return once_jit(drawn, static_argnums=(1, 2))


_ANY_KEY = jax.ShapeDtypeStruct((2,), np.uint32)


def _needs(module: nn.Module, variables: Mapping[str, Any], collection: str, x: Array) -> bool:
    """A collection that a module only writes to, as `sow` does, is no state."""
    others = {name: each for name, each in variables.items() if name != collection}
    try:
        jax.eval_shape(module.apply, others, x)
    except FlaxError:
        return True
    return False


def network_of(module: Any, initial_weights: Any = None, frozen: Any = False) -> Network:
    """A pretrained or NNX module brings its own weights, which `initial_weights` overrides."""
    if isinstance(module, Pretrained):
        body, own = module.as_linen()
    else:
        body, own = as_linen(module) if is_nnx(module) else (module, {})
    given = initial_weights or {}
    variables = given if "params" in given else {"params": given}
    return Network(body, unflatten_dict(flatten_dict(own) | flatten_dict(variables)), frozen)


def require_module(name: str, module: object) -> None:
    if not (module is None or isinstance(module, nn.Module | Pretrained) or is_nnx(module)):
        raise InputError(
            f"{name} must be a flax.linen module, such as MLP((32,)), or a flax.nnx one; "
            f"got {module!r}"
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture:
    """Which network to train. The method adds the output layer.

    Attributes:
        hidden: widths of the hidden layers of the default MLP.
        dropout: the share of its hidden units that each training step drops.
        init_scheme: the variance of its first weights, output layer included: "lecun" is
            1 / inputs, "xavier" 2 / (inputs + outputs), and "torch" 1 / (3 · inputs).
        network: in place of the MLP, any flax linen or NNX module from a batch of inputs to a batch
            of features. It may have model state, such as BatchNorm's. An image encoder from
            `load_encoder` starts from its pretrained weights.
        initial_weights: the network's flax variables, or its parameters alone, in place of random
            ones. Any that it leaves out stay random.
        frozen: weights of the network that training leaves alone: `True` for all, a nested
            dictionary of flags or masks such as `{"Dense_0": True}`, or a function from the
            parameters to one.
    """

    hidden: tuple[int, ...] = (400, 400)
    dropout: float = 0.0
    init_scheme: str = "lecun"
    network: Any = None
    initial_weights: Mapping[str, Any] | None = dataclasses.field(
        default=None, repr=False, metadata=BY_CHECKSUM
    )
    frozen: Any = dataclasses.field(default=False, metadata=BY_CHECKSUM)

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", checked_widths(self.hidden))
        require_fraction("dropout", self.dropout)
        require_choice("init_scheme", self.init_scheme, INIT_SCHEMES)
        require_module("network", self.network)
        if not isinstance(self._initial_weights, Mapping | None):
            raise InputError("initial_weights must be a dictionary, as a module's init returns")
        if not (isinstance(self._frozen, bool | Mapping) or callable(self._frozen)):
            raise InputError(
                f"frozen must be a flag, a dictionary or a function; got {self.frozen!r}"
            )

    @functools.cached_property
    def classifier(self) -> Network:
        mlp = MLP(self.hidden, self.dropout, self.init_scheme)
        module = mlp if self.network is None else self.network
        return network_of(module, self._initial_weights, self._frozen)

    @property
    def _initial_weights(self) -> Any:
        return library_setting(self, "initial_weights", Mapping | None, None)

    @property
    def _frozen(self) -> Any:
        return library_setting(self, "frozen", (bool, Mapping, Callable), False)

    @property
    def body(self) -> nn.Module:
        return self.classifier.body


def _params_of(tree: Mapping[str, Any]) -> Mapping[str, Any]:
    return tree.get("params", tree)
