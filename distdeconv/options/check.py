"""Options of `check`."""

from pydantic import Field

from distdeconv.options.base import ComputeOptions
from distdeconv.options.reading import ReadOptions


class CheckOptions(ComputeOptions, ReadOptions):
    reference: bool | None = Field(
        None, description="Whether the sheet is for ingest.  [default: if it has a cell_type column]"
    )
