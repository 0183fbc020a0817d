"""Small steps on arrays and lists that every stage needs."""

from typing import Any, TypeVar

import numpy as np

Items = TypeVar("Items", list[Any], np.ndarray)


def share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """NaN where there is no data."""
    return np.asarray(part / np.where(whole > 0, whole, np.nan))


def in_batches(items: Items, size: int) -> list[Items]:
    return [items[at : at + size] for at in range(0, len(items), size)]
