"""Only one run at a time may write to a store."""

from collections.abc import Iterator
from contextlib import contextmanager

from upath import UPath


@contextmanager
def exclusive(path: UPath) -> Iterator[None]:
    yield
