"""`batchloom check`."""

from typing import Any

import batchloom as bl
from batchloom.blocks.progress import progress
from batchloom.cli.opening import Data, is_image_name
from batchloom.columns.failure import Failure


def checked(data: Data) -> tuple[int, list[dict[str, Any]]]:
    """How many samples are good, and what is wrong with the rest."""
    dataset = data.dataset if data.images else data.dataset.map(_decode_images)
    loader = bl.DataLoader(dataset.skip_errors(None), shard=False)
    good, fatal = 0, []
    try:
        with progress("Checking", known_length(dataset)) as advance:
            for _ in loader:
                good += 1
                advance(1)
    except (FileNotFoundError, PermissionError):
        raise
    except (OSError, ValueError) as error:  # damage that nothing can be read past
        fatal = [{"index": None, "where": "", "cause": str(error)}]
    return good, [*map(fault, loader.failures), *fatal]


def fault(failure: Failure) -> dict[str, Any]:
    return {"index": failure.index, "where": failure.sample, "cause": str(failure.error)}


def known_length(dataset: bl.Dataset) -> int | None:
    try:
        return len(dataset)
    except TypeError:
        return None


def _decode_images(sample: Any) -> None:
    for encoded in encoded_images(sample):
        bl.ArrayDataset([encoded]).map_images()[0]


def encoded_images(sample: Any) -> list[bytes]:
    fields = sample.items() if isinstance(sample, dict) else ()
    return [value for name, value in fields if type(value) is bytes and is_image_name(name)]
