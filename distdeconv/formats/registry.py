"""Which reader a file needs, and the one way in to all of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Protocol, cast

from upath import UPath

from distdeconv.formats.query import Query, Tally
from distdeconv.fragments import Fragments
from distdeconv.options.reading import ReadOptions


class Reader(Protocol):
    """What each format's module defines."""

    def read(self, path: UPath, query: Query, tally: Tally) -> Iterator[Fragments]:
        """Batches of bounded size, in any order, that lie wholly on `query.sites`."""

    def extent(self, path: UPath) -> range | None:
        """The CpG numbers over which the file can be read in parts, or None if it must be read whole."""


@dataclass(frozen=True)
class Format:
    name: str
    module: str
    endings: tuple[str, ...]
    has_reads: bool = True  # false for counts per CpG, which arrive as reads of one CpG
    by_number: bool = False  # names CpGs by their genome-wide number, not by position

    @property
    def reader(self) -> Reader:
        return cast(Reader, import_module(f"distdeconv.formats.{self.module}"))


FORMATS = (
    Format("pat", "pat", (".pat",), by_number=True),
    Format("alignments", "alignments.reader", (".bam", ".cram", ".sam")),
)


def detect(path: UPath, options: ReadOptions) -> Format:
    name = path.name.lower().removesuffix(".gz")
    return next((each for each in FORMATS if name.endswith(each.endings)), FORMATS[0])


def sample_name(path: UPath) -> str:
    """The file's name without its format's endings."""
    name = path.name
    for ending in (".gz", ".bgz", *(ending for each in FORMATS for ending in each.endings)):
        if name.lower().endswith(ending):
            name = name[: -len(ending)]
    return name


def read_sample(path: UPath, file_format: Format, query: Query, tally: Tally) -> Iterator[Fragments]:
    yield from file_format.reader.read(path, query, tally)
