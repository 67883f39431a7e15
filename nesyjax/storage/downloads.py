"""Fetches a data set's file into the cache, once."""

import logging
from pathlib import Path
from typing import NamedTuple

from nesyjax.errors import InputError
from nesyjax.storage.cache import cache_dir

_TIMEOUT = 30  # seconds without an answer


class Download(NamedTuple):
    url: str
    sha256: str


def fetch_file(download: Download) -> Path:
    """Returns the file's path, with its checksum verified. A failed download leaves nothing."""
    import pooch  # it imports an HTTP client, which nothing else needs

    path = cache_dir() / "datasets" / download.url.rpartition("/")[2]
    logger = pooch.get_logger()
    level = logger.level
    logger.setLevel(logging.ERROR)  # the bar, or the error below, says what it would
    try:
        downloader = pooch.HTTPDownloader(progressbar=True, timeout=_TIMEOUT)
        known = f"sha256:{download.sha256}"
        pooch.retrieve(download.url, known, path.name, path.parent, downloader=downloader)
    except (OSError, ValueError) as error:  # those of requests are OSErrors
        raise InputError(
            f"cannot download {download.url} ({_cause(error)}); get that file and put it in "
            f"{path.parent}, or name its folder by --data_dir"
        ) from None
    finally:
        logger.setLevel(level)
    return path


def _cause(error: Exception) -> str:
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answered {response.status_code}"
    if not isinstance(error, OSError):
        return "what came has the wrong checksum"
    return error.strerror or "no connection, or it broke off"
