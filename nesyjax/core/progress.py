"""Progress bars on standard error, which update rarely if that is a log file."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

_REFRESH = 0.2  # seconds between updates
_LOG_REFRESH = 15


def progress(items: Iterable[Any], description: str) -> Iterable[Any]:
    return tqdm(items, description, mininterval=_refresh())


def progress_bar(description: str, total: int | None, unit: str, shown: bool = True) -> tqdm:
    """Returns a bar to update by hand. It still moves when slow parts follow cached ones."""
    options: Any = {"mininterval": _refresh(), "miniters": 1, "disable": not shown}
    return tqdm(desc=description, total=total, unit=unit, **options)


def _refresh() -> float:
    return _REFRESH if sys.stderr.isatty() else _LOG_REFRESH
