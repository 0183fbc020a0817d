"""Options of `mix`, `evaluate` and `rank-markers`."""

from typing import Annotated, Any

from pydantic import Field

from distdeconv.options.base import ComputeOptions, FilePath, OneOrMany
from distdeconv.options.markers import MarkerOptions
from distdeconv.options.models import ModelName


class MixOptions(ComputeOptions):
    share: dict[str, Annotated[float, Field(ge=0)]] = Field(
        {}, description="A cell type or a sample, and its share, as NAME=SHARE. May be repeated."
    )
    proportions: FilePath | None = Field(
        None, description="Several mixtures instead: a table of sample, cell_type and proportion."
    )
    spike: str | None = Field(None, description="A cell type or sample to add to each mixture.")
    fraction: Annotated[tuple[Annotated[float, Field(ge=0, le=1)], ...], OneOrMany] = Field(
        (), description="The spike's share; repeat it for a series, with 0 for the background alone."
    )
    depth: float = Field(5, gt=0, description="Mean calls per CpG.")
    replicates: int = Field(1, ge=1, le=100_000, description="Draws of each mixture.")
    donor: Annotated[tuple[str, ...], OneOrMany] = Field((), description="Draw only from these donors.")
    seed: int = Field(0, ge=0, description="Seed of the draws.")


class EvaluateOptions(MarkerOptions):
    model: Annotated[tuple[ModelName, ...], OneOrMany] = Field(
        (), description="Repeat it for several.  [default: the best that the reference supports]"
    )
    model_option: dict[str, Any] = Field(
        {}, description="A model's option, such as min_cpgs=1. May be repeated."
    )
    plasma_depth: float = Field(5, gt=0, description="Depth of the mixtures, which info also designs for.")
    mixtures: int = Field(20, ge=1, le=10_000, description="Random mixtures per fold.")
    folds: int | None = Field(None, ge=1, description="Stop after this many folds.  [default: all]")
    seed: int = Field(0, ge=0, description="Seed of the mixtures.")
