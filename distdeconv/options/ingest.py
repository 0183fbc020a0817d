"""Options of `ingest`."""

from pydantic import Field

from distdeconv.options.base import ComputeOptions
from distdeconv.options.reading import ReadOptions

DEFAULT_CHUNK_SIZE = 2**19


class IngestOptions(ComputeOptions, ReadOptions):
    chunk_size: int | None = Field(
        None, ge=1, le=2**24, description=f"CpGs per stored chunk.  [default: {DEFAULT_CHUNK_SIZE}]"
    )
    append: bool = Field(False, description="Add the sheet's samples to those already in the reference.")
