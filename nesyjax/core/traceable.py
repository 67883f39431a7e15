"""The traceable layer of a learner: what a method supplies, and the checks of shapes around it."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nesyjax.core.batching import chunks_of
from nesyjax.core.inputs import as_batch, as_examples, features_of, require_key, require_shape, take
from nesyjax.core.labels import as_labels, label_indices
from nesyjax.core.records import Examples, Info, Key, Learner, ManySteps, Outputs, State, Syllabus
from nesyjax.core.tracing import NEEDS_VALUES, is_traced
from nesyjax.errors import InputError, require_count

Forward = Callable[[Key, State, int | None], Callable[[Any], Outputs]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Traceable:
    """A method's side of the traceable layer. Each state's syllabus ends with the current task.

    The syllabus is static, so these pass what they need of it to their jitted kernels as arrays
    of a fixed capacity. A later task then compiles nothing.

    Attributes:
        begin_task: `(key, state, size or None) -> memory`.
        step: `(key, state, batch) -> (memory, info)`.
        end_task: `(key, state, examples or None) -> memory`.
        forward: `(key, state, task or None) -> (x -> Outputs)`. The first call does the work that
            all examples share. The outputs may have spare labels and tasks at their ends.
        batches: `(key, state, examples) -> (key, batch)` for each step that `learn` takes.
        many_steps: `(key, state, examples, batch_size) -> (memory, info)`, if that is faster than
            the loop in `one_pass_over`.
        extra_fields: whether examples may have fields beside `x` and `y`.
    """

    begin_task: Callable[[Key, State, int | None], Any]
    step: Callable[[Key, State, Any], tuple[Any, Info]]
    end_task: Callable[[Key, State, Any], Any]
    forward: Forward
    batches: Callable[[Key, State, Any], Iterator[tuple[Key, Any]]]
    many_steps: Callable[[Key, State, Any, int], tuple[Any, Info]] | None = None
    extra_fields: bool = False


def traceable_layer(name: str, method: Traceable) -> dict[str, Any]:
    """The fields of a `Learner` that work step by step."""

    def begin_task(key: Key, state: State, labels: Any, size: int | None = None) -> State:
        require_key(key)
        if is_traced(labels, size):
            raise InputError("begin_task takes labels and size as plain values, which are static")
        if size is not None:
            require_count("size", size)
        listed = labels if hasattr(labels, "shape") or not np.iterable(labels) else list(labels)
        if not len(labels := as_labels(listed, "labels")):
            raise InputError("begin_task needs the task's labels; got none")
        if state.syllabus.in_task:
            state = end_task(key, state)
        syllabus = dataclasses.replace(state.syllabus.with_task(labels), in_task=True)
        with_values = _saying_why(f"begin_task of {name}", method.begin_task)
        return State(syllabus, with_values(key, State(syllabus, state.memory), size))

    def step(key: Key, state: State, batch: Any) -> tuple[State, Info]:
        require_key(key)
        _require_task(state.syllabus, "step")
        batch = as_batch(batch, state.syllabus.spec, method.extra_fields)
        memory, info = method.step(key, state, batch)
        return State(state.syllabus, memory), info

    def apply(key: Key, state: State, x: Any, task: int | None = None) -> Outputs:
        require_key(key)
        syllabus = state.syllabus
        if not syllabus.tasks:
            raise InputError("no task has begun yet")
        if is_traced(task):
            raise InputError("apply takes task as a plain number, which is static")
        if task is not None:
            syllabus.check_task(task)
        x = require_shape(x, syllabus.spec)
        return _without_spare(method.forward(key, state, task)(x), syllabus)

    def indexed(state: State, examples: Any) -> Any:
        if is_traced(examples):
            raise InputError(f"end_task and batches of {name} read examples on the host")
        checked = as_examples(examples, state.syllabus.spec, extra_fields=method.extra_fields)
        return checked._replace(y=_classes_of(checked.y, state.syllabus))

    def end_task(key: Key, state: State, examples: Examples | None = None) -> State:
        require_key(key)
        _require_task(state.syllabus, "end_task")
        with_values = _saying_why(f"end_task of {name}", method.end_task)
        memory = with_values(key, state, None if examples is None else indexed(state, examples))
        return State(dataclasses.replace(state.syllabus, in_task=False), memory)

    def batches(key: Key, state: State, examples: Examples) -> Iterator[tuple[Key, Examples]]:
        require_key(key)
        _require_task(state.syllabus, "batches")
        return method.batches(key, state, indexed(state, examples))

    def run(key: Key, state: State, examples: Examples, batch_size: int) -> tuple[State, Info]:
        memory, info = method.many_steps(key, state, examples, batch_size)  # type: ignore[misc]
        return State(state.syllabus, memory), info

    layer = {each.__name__: each for each in (begin_task, step, apply, end_task, batches)}
    return layer | {"many_steps": ManySteps(run, step) if method.many_steps else None}


def one_pass_over(
    learner: Learner, key: Key, state: State, examples: Examples, batch_size: int
) -> tuple[State, Info]:
    """A `step` for each batch, in order, of checked examples whose labels are indices."""
    if learner.many_steps is not None and learner.many_steps.stands_for is learner.step:
        return learner.many_steps.run(key, state, examples, batch_size)
    step: Any = learner.step
    info: Info = {}
    for index, start in enumerate(range(0, len(examples.y), batch_size)):
        batch = take(examples, slice(start, start + batch_size))
        # Waiting keeps a queue of steps from each holding a copy of the state.
        state, info = jax.block_until_ready(step(jax.random.fold_in(key, index), state, batch))
    return state, info


def in_chunks(forward: Forward) -> Callable[[Key, State, Any, int | None], Outputs]:
    """`apply` for the host: any number of examples, in bounded memory, as NumPy arrays."""

    def outputs(key: Key, state: State, x: Any, task: int | None) -> Outputs:
        kernel, count = forward(key, state, task), len(features_of(x))
        parts = [jax.device_get(kernel(chunk)) for chunk in chunks_of(features_of(x))]
        joined = (
            None if field[0] is None else np.concatenate(field, axis).take(np.arange(count), axis)
            for field, axis in zip(zip(*parts, strict=True), (0, 1, 0), strict=True)
        )
        return _without_spare(Outputs(*joined), state.syllabus)

    return outputs


def require_examples(examples: Any, purpose: str) -> Any:
    """For an `end_task` that cannot do without them."""
    if examples is None:
        raise InputError(f"end_task needs the task's examples, {purpose}")
    return examples


def class_positions(syllabus: Syllabus, y: Any) -> Any:
    """Each label index's place among the current task's classes, or -1."""
    table = label_indices(np.arange(len(syllabus.labels)), syllabus.tasks[-1])
    return looked_up(table, y)


def looked_up(table: np.ndarray, y: Any) -> Any:
    """`table[y]`, with -1 for an index out of range, which JAX would otherwise clip."""
    xp = jnp if isinstance(y, jax.Array) else np  # wherever y is
    return xp.where((y >= 0) & (y < len(table)), xp.asarray(table)[y % len(table)], -1)


def _without_spare(outputs: Outputs, syllabus: Syllabus) -> Outputs:
    scores = outputs.task_scores
    return outputs._replace(
        log_probs=outputs.log_probs[:, : len(syllabus.labels)],
        task_scores=None if scores is None else scores[: len(syllabus.tasks)],
    )


def _require_task(syllabus: Syllabus, function: str) -> None:
    if not syllabus.in_task:
        raise InputError(f"{function} needs a task in progress: call begin_task first")


def _classes_of(y: np.ndarray, syllabus: Syllabus) -> np.ndarray:
    """The current task's classes, from labels as `learn` takes them or indices as `step` does."""
    classes = syllabus.tasks[-1]
    for names in (syllabus.labels, range(len(syllabus.labels))):
        if np.isin(indices := label_indices(y, names), classes).all():
            return indices
    stray = y[~np.isin(label_indices(y, syllabus.labels), classes)].tolist()[0]
    raise InputError(f"the examples have the label {stray!r}, which begin_task was not given")


def _saying_why(what: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def explained(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except NEEDS_VALUES as error:
            raise InputError(
                f"{what} runs on the host, so it cannot be traced: call it outside jit and vmap"
            ) from error

    return explained
