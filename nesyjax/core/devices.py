"""Spreads work over the devices that are present."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_devices() -> Sequence[Any]:
    """Returns all local devices, or only the one that `jax.default_device` has set."""
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


def on_cpu() -> bool:
    return usable_devices()[0].platform == "cpu"


def map_over_devices(
    work: Callable[[Item, Callable[[], bool]], Result], items: Sequence[Item]
) -> list[Result]:
    """Runs `work(item, cancelled)` for each item, as many at a time as there are devices.

    Each runs wholly on one device. Once one fails, `cancelled()` is true, and the others should
    return soon; their results are then dropped.
    """
    devices, stop = usable_devices()[: len(items)], threading.Event()
    if len(devices) < 2:
        return [work(item, stop.is_set) for item in items]

    def lane(first: int) -> list[Result]:
        try:
            with jax.default_device(devices[first]):
                own = items[first :: len(devices)]
                return [work(item, stop.is_set) for item in own if not stop.is_set()]
        except BaseException:
            stop.set()
            raise

    with ThreadPoolExecutor(len(devices)) as threads:
        try:
            lanes = list(threads.map(lane, range(len(devices))))
        finally:
            stop.set()  # after Ctrl-C too
    return [lanes[index % len(devices)][index // len(devices)] for index in range(len(items))]
