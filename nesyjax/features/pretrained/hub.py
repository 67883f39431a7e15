"""One file of a model on the Hugging Face Hub: from the Hub's local cache, or else downloaded."""

import contextlib
import itertools
import logging
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path

from nesyjax.errors import InputError
from nesyjax.features.pretrained.extra import import_extra

# The client would resume for ever from a server that always breaks off and starts again.
_RESUMPTIONS = 3


def hub_file(name: str, revision: str | None, file: str) -> Path | None:
    """None if there is no such file. What is cached needs no network."""
    hub = import_extra("huggingface_hub")
    try:
        cached = hub.try_to_load_from_cache(name, file, revision=revision)
        url = hub.hf_hub_url(name, file, revision=revision)
    except ValueError:
        raise InputError(f"{name} is neither a folder nor a Hugging Face model's name") from None
    if cached is not None:
        return Path(cached) if isinstance(cached, str) else None  # known to be missing
    try:
        # The download would try again for half a minute before it reported a missing network.
        hub.get_hf_file_metadata(url)
    except Exception as error:  # each HTTP client has its own kinds
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status != HTTPStatus.NOT_FOUND:
            raise InputError(_refusal(name, status, error)) from None
        with contextlib.suppress(Exception):  # the attempt notes in the cache that it is missing
            hub.hf_hub_download(name, file, revision=revision)
        return None
    try:
        with _few_quiet_resumptions():
            return Path(hub.hf_hub_download(name, file, revision=revision))
    except Exception as error:
        raise InputError(
            f"the download of {name}'s {file} failed ({first_line(error)}); try again"
        ) from None


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _refusal(name: str, status: int | None, error: Exception) -> str:
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):  # the Hub hides which it is
        return (
            f"unknown model {name}: it is no folder, and the Hugging Face Hub has no such model, "
            "or shows it only after `hf auth login`"
        )
    cause = first_line(error) if status is None else f"HTTP status {status}"
    return (
        f"cannot reach the Hugging Face Hub for {name} ({cause}); "
        "check the network, or name a folder that holds the model"
    )


@contextlib.contextmanager
def _few_quiet_resumptions() -> Iterator[None]:
    """The client tells of a broken connection only by a warning in its log."""
    interruptions = itertools.count(1)

    def count(record: logging.LogRecord) -> bool:
        if not str(record.msg).startswith("Error while downloading"):
            return True
        if next(interruptions) > _RESUMPTIONS:
            raise ConnectionError("it was cut off again and again")
        return False

    logger = logging.getLogger("huggingface_hub.file_download")
    logger.addFilter(count)
    try:
        yield
    finally:
        logger.removeFilter(count)
