"""`deconvolve`: a cohort's proportions, from its samples and an atlas."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from upath import UPath

from distdeconv.atlases.layout import Panel, atlas_name
from distdeconv.atlases.load import AtlasSource, load_atlas
from distdeconv.cluster.connection import connect
from distdeconv.cohort.analysis import Analysis, Outcome
from distdeconv.cohort.choice import Choice, choose_models
from distdeconv.cohort.controls import Background, read_controls
from distdeconv.cohort.fanout import analyse_cohort
from distdeconv.cohort.output import check_folder, write_result
from distdeconv.cohort.posteriors import PosteriorWriter
from distdeconv.cohort.results import build_result, stack_models
from distdeconv.cohort.samples import Sample, SampleSource, read_inputs, resolve_samples
from distdeconv.errors import UsageError
from distdeconv.genome.load import load_genome
from distdeconv.genome.mask import apply_mask
from distdeconv.locking import exclusive
from distdeconv.models.base import CohortModel, Estimate
from distdeconv.models.observed import FROM_READS
from distdeconv.models.read_level import ReadModel
from distdeconv.models.registry import JOINT_MODELS, make_model
from distdeconv.options.deconvolve import DeconvolveOptions
from distdeconv.paths import PathLike, locate, shown

log = logging.getLogger(__name__)


def deconvolve(
    samples: SampleSource | Sequence[SampleSource],
    atlas: AtlasSource | Sequence[AtlasSource] | None = None,
    output: PathLike | None = None,
    *,
    markers: PathLike | pd.DataFrame | None = None,
    **options: Any,
) -> xr.Dataset:
    """Estimate each sample's cell-type proportions, and write them to the folder `output` if one is given.

    `samples` is a sample sheet, a count table or a list of files. `atlas` is a store, a Dataset or published
    tables; a CelFiE or CelFEER table needs none. A sample that fails does not raise: see `status` and `reason`.
    With several models, the result has a `model` dimension. `options` are those of `distdeconv deconvolve`.
    """
    settings = DeconvolveOptions.parse(options)
    with connect(settings), ExitStack() as locks:
        inputs = read_inputs(samples, binned="celfeer" in settings.model if settings.model else None)
        atlas = inputs.reference if atlas is None else atlas
        if atlas is None:
            raise UsageError("give --atlas: only a CelFiE or CelFEER table holds its own reference.")
        reference = load_atlas(atlas, markers, load_genome(settings.genome) if settings.genome else None)
        cohort, columns = resolve_samples(inputs, reference, settings), inputs.columns
        choices = choose_models(cohort, reference, settings)
        folders = _folders(output, choices, settings)
        if output is not None:
            locks.enter_context(exclusive(locate(output) / "result.zarr"))
        is_control = read_controls(settings.controls, list(columns["sample"])) if settings.controls else None
        analysis = _prepare(reference, cohort, choices, folders, settings)
        items = [
            (sample, tuple(choice.models[row] for choice in choices if choice.models[row]))
            for row, sample in enumerate(cohort)
        ]
        outcomes = analyse_cohort(items, analysis, reference, output)
        excess = {} if is_control is None else _excess(analysis, outcomes, is_control)
        results = []
        for choice in choices:
            estimates, more = _finish(choice, outcomes, analysis)
            provenance = _provenance(reference, cohort, settings)
            notes = _notes(choice, more["model"], settings)
            results.append(
                build_result(
                    reference, columns, outcomes, estimates, more | excess, provenance=provenance, notes=notes
                )
            )
            _tell(results[-1])
            if folders:
                write_result(results[-1], folders[choice.name])
    return stack_models(results, [choice.name for choice in choices])


def _folders(output: PathLike | None, choices: list[Choice], settings: DeconvolveOptions) -> dict[str, UPath]:
    if output is None:
        return {}
    top = locate(output)
    folders = {choice.name: top / choice.name if len(choices) > 1 else top for choice in choices}
    for folder in folders.values():
        check_folder(folder, settings.overwrite)
    return folders


def _prepare(
    atlas: xr.Dataset,
    cohort: list[Sample],
    choices: list[Choice],
    folders: dict[str, UPath],
    settings: DeconvolveOptions,
) -> Analysis:
    panel = Panel.of(atlas)
    if panel is None and any(sample.path for sample in cohort):
        raise UsageError(
            f"{atlas_name(atlas)} does not say where its CpGs are. Give --genome: a FASTA or CpG list."
        )
    if settings.mask:
        if panel is None or not all(sample.path for sample in cohort):
            raise UsageError("--mask cannot be applied to a table of counts.")
        masked = np.union1d(panel.sites.masked, apply_mask(panel.sites, locate(settings.mask)).masked)
        panel = replace(panel, sites=replace(panel.sites, masked=masked))
    forms = FROM_READS.intersection(*(sample.forms for sample in cohort if sample.forms))
    by_marker = atlas if "cpg_counts" in forms else atlas.drop_vars(["meth", "depth"], errors="ignore")
    homes = {name: choice for choice in choices for name in choice.models if name}
    models = {name: make_model(name, by_marker if name == "celfie" else atlas, settings) for name in homes}
    if atlas.encoding.get("lacks_markers") and "reads" in forms:
        raise UsageError(
            f"{atlas_name(atlas)} has a row per CpG. Give --markers, to say which CpGs belong together."
        )
    posteriors = None
    if settings.read_posteriors:
        if not folders or not any(isinstance(model, ReadModel) for model in models.values()):
            raise UsageError("--read-posteriors needs an output folder and statemix, celfie-ish or epistate.")
        posteriors = PosteriorWriter(
            {name: folders[choice.name] for name, choice in homes.items()},
            atlas["cell_type"].values.tolist(),
            atlas["marker"].values.astype(object),
            pd.DataFrame(
                {name: atlas[name].values for name in ("position", "number") if name in atlas.variables}
            ),
        )
    joint = frozenset(name for name, choice in homes.items() if choice.is_joint)
    background = Background(atlas, forms) if settings.controls else None
    return Analysis(panel, atlas["n_cpgs"].values, settings, models, joint, background, posteriors)


def _finish(
    choice: Choice, outcomes: list[Outcome], analysis: Analysis
) -> tuple[list[Estimate | str], dict[str, Any]]:
    """Each sample's estimate or cause of failure, after the joint fit if there is one."""
    fixed = " (fixed atlas)" * (not choice.is_joint)
    more: dict[str, Any] = {"model": [name + fixed * (name in JOINT_MODELS) for name in choice.models]}
    if choice.is_joint and (ready := [outcome for outcome in outcomes if choice.name in outcome.summaries]):
        model = analysis.models[choice.name]
        assert isinstance(model, CohortModel)
        fitted, profiles = model.fit_cohort([outcome.summaries.pop(choice.name) for outcome in ready])
        for outcome, estimate in zip(ready, fitted, strict=True):
            outcome.estimates[choice.name] = estimate
        if len(profiles):
            more["unknown_profile"] = profiles
    return [
        outcome.failure or refusal or outcome.failures.get(name) or outcome.estimates[name]
        for outcome, name, refusal in zip(outcomes, choice.models, choice.refusals, strict=True)
    ], more


def _excess(analysis: Analysis, outcomes: list[Outcome], is_control: np.ndarray) -> dict[str, np.ndarray]:
    assert analysis.background
    features = {
        row: each.control_features for row, each in enumerate(outcomes) if each.control_features is not None
    }
    scores = analysis.background.excess(list(features.values()), is_control[list(features)])
    return {
        name: pd.DataFrame(values, list(features)).reindex(range(len(outcomes))).to_numpy()
        for name, values in scores.items()
    }


def _provenance(atlas: xr.Dataset, cohort: list[Sample], settings: DeconvolveOptions) -> dict[str, Any]:
    return {
        "atlas": atlas_name(atlas),
        "atlas_fingerprint": atlas.attrs.get("fingerprint"),
        "markers": atlas.sizes["marker"],
        **settings.parameters(),
        "files": {sample.name: shown(sample.path) for sample in cohort if sample.path},
    }


def _notes(choice: Choice, models: list[str], settings: DeconvolveOptions) -> list[str]:
    notes = []
    if not choice.name:
        used = ", ".join(
            f"{name} for {count:,} sample(s)" for name, count in Counter(filter(None, models)).items()
        )
        notes += [f"Model: {used}; the best that the input supports."] if used else []
    if choice.is_joint:
        notes.append(f"{choice.name} is fitted jointly: each sample's answer depends on the others.")
    if choice.is_joint and settings.unknowns:
        notes.append("An unknown type's share is weakly identified; do not read it as a measurement.")
    return notes


def _tell(result: xr.Dataset) -> None:
    for note in result.attrs["notes"]:
        log.info(note)
    doubtful = np.flatnonzero(result["status"].values != "ok")
    for row in doubtful[:20]:
        log.warning("%s: %s: %s", *(result[name].values[row] for name in ("sample", "status", "reason")))
    if len(doubtful) > 20:
        log.warning("...and %d more samples that are not ok; see qc.tsv.", len(doubtful) - 20)
