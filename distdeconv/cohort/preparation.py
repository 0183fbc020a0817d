"""Build what every sample's task needs from the atlas and the options."""

from dataclasses import replace

import numpy as np
import xarray as xr
from upath import UPath

from distdeconv.atlases.layout import Panel, atlas_name
from distdeconv.cohort.analysis import Analysis
from distdeconv.cohort.choice import Choice
from distdeconv.cohort.controls import Background
from distdeconv.cohort.posteriors import PosteriorWriter
from distdeconv.cohort.samples import Sample
from distdeconv.errors import UsageError
from distdeconv.genome.mask import apply_mask
from distdeconv.models.observed import FROM_READS
from distdeconv.models.read_level import ReadModel
from distdeconv.models.registry import make_model
from distdeconv.options.deconvolve import DeconvolveOptions
from distdeconv.paths import locate


def prepare(
    atlas: xr.Dataset,
    cohort: list[Sample],
    choices: list[Choice],
    folders: dict[str, UPath],
    settings: DeconvolveOptions,
) -> Analysis:
    panel = _panel(atlas, cohort, settings)
    forms = FROM_READS.intersection(*(sample.forms for sample in cohort if sample.forms))
    by_marker = atlas if "cpg_counts" in forms else atlas.drop_vars(["meth", "depth"], errors="ignore")
    homes = {name: choice for choice in choices for name in choice.models if name}
    models = {name: make_model(name, by_marker if name == "celfie" else atlas, settings) for name in homes}
    posteriors = None
    if settings.read_posteriors:
        if not folders or not any(isinstance(model, ReadModel) for model in models.values()):
            raise UsageError("--read-posteriors needs an output folder and statemix, celfie-ish or epistate.")
        posteriors = PosteriorWriter.of(atlas, {name: folders[choice.name] for name, choice in homes.items()})
    joint = frozenset(name for name, choice in homes.items() if choice.is_joint)
    background = Background(atlas, forms) if settings.controls else None
    return Analysis(panel, atlas["n_cpgs"].values, settings, models, joint, background, posteriors)


def _panel(atlas: xr.Dataset, cohort: list[Sample], settings: DeconvolveOptions) -> Panel | None:
    panel, name = Panel.of(atlas), atlas_name(atlas)
    if panel is None and any(sample.path for sample in cohort):
        raise UsageError(f"{name} does not say where its CpGs are. Give --genome: a FASTA or CpG list.")
    if atlas.encoding.get("lacks_markers") and any("reads" in sample.forms for sample in cohort):
        raise UsageError(f"{name} has a row per CpG. Give --markers, to say which CpGs belong together.")
    if not settings.mask:
        return panel
    if panel is None or not all(sample.path for sample in cohort):
        raise UsageError("--mask cannot be applied to a table of counts.")
    masked = np.union1d(panel.sites.masked, apply_mask(panel.sites, locate(settings.mask)).masked)
    return replace(panel, sites=replace(panel.sites, masked=masked))
