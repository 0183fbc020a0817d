"""Options of `markers`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from distdeconv.options.base import ComputeOptions, FilePath, OneOrMany

# What each method takes, beyond the options that all share, and its defaults.
_BY_METHOD: dict[str, dict[str, Any]] = {
    "info": {
        "top": 250,
        "candidates": "blocks",
        "min_cpgs": 3,
        "min_depth": 5,
        "max_missing": 1 / 3,
        "min_difference": 0.1,
        "depth": 10,
        "fragment_length": 167,
    },
    "uxm": {
        "top": 250,
        "candidates": "blocks",
        "min_cpgs": 5,
        "min_depth": 5,
        "max_missing": 1 / 3,
        "min_difference": 0.3,
        "direction": "both",
    },
    "celfeer": {
        "top": 100,
        "candidates": "windows",
        "min_cpgs": 1,
        "min_depth": 20,
        "max_uncovered": 0,
        "variant": "hypomin",
        "summed": False,
    },
    "tim": {
        "top": 100,
        "candidates": "cpgs",
        "min_cpgs": 1,
        "min_depth": 15,
        "max_uncovered": 1,
        "flank": 250,
    },
}
_SUMMED_MIN_DEPTH = 150


class MarkerOptions(ComputeOptions):
    """An option that is None has a default that depends on the method: `resolved` fills those in."""

    method: Literal["info", "uxm", "celfeer", "tim"] = Field("uxm", description="The selection rule.")
    top: int | None = Field(
        None, ge=1, le=1_000_000, description="Markers per target.  [default: 250; celfeer and tim: 100]"
    )
    regions: FilePath | None = Field(None, description="Choose among these regions: a BED or blocks file.")
    candidates: Literal["blocks", "windows", "cpgs"] | None = Field(
        None, description="What to choose among otherwise.  [default: blocks; celfeer: windows; tim: cpgs]"
    )
    window: int = Field(500, ge=2, le=100_000, description="Width of a window in bp.")
    window_cpgs: int = Field(
        5, ge=1, le=10_000, description="Width of a window in CpGs, if the reference has no genome."
    )
    all_contigs: bool = Field(False, description="Also search sex chromosomes, mitochondria and scaffolds.")
    group: Annotated[tuple[str, ...], OneOrMany] = Field(
        (), description="Also mark these types together against the rest, as A,B,C. May be repeated."
    )
    pair: Annotated[tuple[str, ...], OneOrMany] = Field(
        (), description="Also mark these two types against each other, as A,B. May be repeated."
    )
    singles: bool = Field(True, description="Mark each type against the rest.")
    min_cpgs: int | None = Field(
        None, ge=1, description="Fewest CpGs in a marker.  [default: 1; uxm on blocks or regions: 5]"
    )
    min_depth: float | None = Field(
        None,
        ge=0,
        description="Depth needed: by a sample for uxm (5), by the median type for tim (15) and celfeer "
        "(20; summed: 150).",
    )
    depth: float | None = Field(
        None, ge=0.001, le=100_000, description="info: coverage of the samples to deconvolve.  [default: 10]"
    )
    fragment_length: int | None = Field(
        None, ge=20, le=1_000_000, description="info: their fragments' length in bp.  [default: 167]"
    )
    min_difference: float | None = Field(
        None, ge=0, le=1, description="uxm: least difference in mean methylation.  [default: 0.3]"
    )
    direction: Literal["hypo", "hyper", "both"] | None = Field(
        None, description="uxm: the target is less or more methylated than the rest.  [default: both]"
    )
    max_missing: float | None = Field(
        None,
        ge=0,
        le=1,
        description="uxm: share of either side's samples that may lack depth.  [default: 1/3]",
    )
    max_uncovered: int | None = Field(
        None, ge=0, description="Cell types that may have no data.  [default: tim: 1; celfeer: 0]"
    )
    variant: Literal["hypomin", "hypermax", "mixed", "original", "hypo", "hyper"] | None = Field(
        None, description="celfeer: the score.  [default: hypomin]"
    )
    summed: bool | None = Field(
        None, description="celfeer: compare summed counts, not read averages. Needs no reads."
    )
    flank: int | None = Field(
        None, ge=0, le=100_000, description="tim: bp added on both sides of a site.  [default: 250]"
    )

    @model_validator(mode="after")
    def _agree(self) -> Self:
        for name in type(self).model_fields:
            takers = [method for method, defaults in _BY_METHOD.items() if name in defaults]
            if takers and self.method not in takers and getattr(self, name) is not None:
                raise ValueError(f"--{name.replace('_', '-')} needs --method {' or '.join(takers)}")
        if not (self.singles or self.group or self.pair):
            raise ValueError("--no-singles needs a --group or a --pair")
        return self

    def resolved(self, has_regions: bool) -> Self:
        defaults = dict(_BY_METHOD[self.method])
        if self.summed:
            defaults["min_depth"] = _SUMMED_MIN_DEPTH
        if self.candidates is None and self.model_fields_set & {"window", "window_cpgs"}:
            defaults["candidates"] = "windows"
        if self.candidates == "cpgs":
            defaults["min_cpgs"] = 1
        if has_regions and self.method == "tim":
            defaults["flank"] = 0
        return self.model_copy(
            update={name: value for name, value in defaults.items() if getattr(self, name) is None}
        )
