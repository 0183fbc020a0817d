"""Reference reads with a donor held out: a sheet's, or simulated, as the papers' own are out of reach."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from upath import UPath

import distdeconv
from distdeconv.atlases.layout import place_markers, regions_of_atlas
from distdeconv.clipping import clip
from distdeconv.errors import InputError, UsageError
from distdeconv.fragments import Fragments
from distdeconv.models.observed import Observed
from distdeconv.paths import shown
from distdeconv.reference.store import Reference
from distdeconv.regions import ragged_range
from distdeconv.stores import fingerprint
from distdeconv.validation.drawing import Pool, chances_for

SIMULATED = "simulated; give --sheet for real"
_CPGS_PER_MARKER = 100


@dataclass(frozen=True)
class Panel:
    """An atlas, and the held-out reads at its markers."""

    atlas: xr.Dataset
    starts: np.ndarray
    ends: np.ndarray
    pool: Pool
    depths: np.ndarray  # of each held-out sample

    @property
    def cell_types(self) -> list[str]:
        return list(self.atlas["cell_type"].values)

    @property
    def members(self) -> np.ndarray:
        """(cell_type, held-out sample)"""
        return np.array([self.pool.reference.samples["cell_type"] == name for name in self.cell_types], float)

    def draw(self, shares: np.ndarray, depth: float, seed: int = 0) -> list[Fragments]:
        """A mixture for each row of `shares`."""
        chances = chances_for(shares, self.members, self.depths, depth)
        if chances.max() > 1:
            raise UsageError(f"the held-out reads allow a depth of {depth / chances.max():.3g} at most.")
        return self.pool.draw(chances, seed)

    def observe(self, reads: Fragments) -> Observed:
        return Observed.from_reads(clip(reads, self.starts, self.ends), self.ends - self.starts)


@dataclass(frozen=True)
class Split:
    whole: Reference
    is_held_out: np.ndarray
    data: str

    def atlas(self, **selection: Any) -> xr.Dataset:
        """The held-out donors have no part in it, nor in the choice of markers."""
        training = self.whole.select(~self.is_held_out)
        return distdeconv.atlas(training, distdeconv.markers(training, **selection))

    def panel(self, atlas: xr.Dataset) -> Panel:
        starts, ends = place_markers(regions_of_atlas(atlas), self.whole.sites())
        pool = Pool(self.whole.select(self.is_held_out), np.unique(ragged_range(starts, ends)))
        return Panel(atlas, starts, ends, pool, pool.depths())


def held_out(
    folder: UPath, sheet: str | None, genome: str | None, cell_types: int, top: int, **more: Any
) -> Split:
    """Holds out each type's last donor, with all else that they gave."""
    whole = Reference.open(reference_store(folder, sheet, genome, cell_types, top, **more))
    samples = whole.samples
    is_held_out = samples["donor"].isin(samples.groupby("cell_type")["donor"].last()).to_numpy()
    if lost := sorted(set(whole.cell_types) - set(samples["cell_type"][~is_held_out])):
        raise InputError(
            f"{shown(str(sheet))}: no donor of {', '.join(lost)} is left for the atlas. "
            "Each type's last donor is held out, from every type."
        )
    return Split(whole, is_held_out, shown(sheet) if sheet else SIMULATED)


def reference_store(
    folder: UPath, sheet: str | None, genome: str | None, cell_types: int, top: int, **more: Any
) -> xr.Dataset:
    """Experiments with one output folder share it."""
    if sheet:
        return distdeconv.ingest(
            sheet, folder / f"reference-{fingerprint(sheet, genome)[:8]}.zarr", genome=genome
        )
    study = simulation(folder, cell_types, top, **{"samples": 0, **more})
    return distdeconv.ingest(
        study / "reference.tsv", study / "reference.zarr", genome=str(study / "genome.fa")
    )


def simulation(folder: UPath, cell_types: int, top: int, **more: Any) -> UPath:
    options = {
        "cell_types": cell_types,
        "markers_per_type": top,
        "cpgs": _CPGS_PER_MARKER * cell_types * top,
        **more,
    }
    study = folder / f"simulated-{fingerprint(options, distdeconv.__version__)[:8]}"
    if not (study / "cohort.tsv").exists():  # written last
        distdeconv.simulate(study, **options)
    return study
