"""Options of `deconvolve`."""

from typing import Annotated

from pydantic import Field

from distdeconv.options.base import ComputeOptions, FilePath, OneOrMany
from distdeconv.options.models import ModelName, ModelOptions
from distdeconv.options.reading import ReadOptions


class DeconvolveOptions(ComputeOptions, ReadOptions, ModelOptions):
    model: Annotated[tuple[ModelName, ...], OneOrMany] = Field(
        (), description="Repeat it for several.  [default: statemix, or the best that the input supports]"
    )
    controls: FilePath | tuple[str, ...] | None = Field(
        None, description="File that names the healthy samples, one a line; adds excess and p_excess."
    )
    read_posteriors: bool = Field(False, description="Write each read's posterior over the cell types.")
