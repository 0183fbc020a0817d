"""Writes one of the papers' simulations as the files that the ordinary commands take."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from upath import UPath

from distdeconv.cluster.connection import connect
from distdeconv.cluster.jobs import map_tasks
from distdeconv.formats.pat_writer import write_pat
from distdeconv.paths import PathLike, locate
from distdeconv.simulation.manifest import writing_study
from distdeconv.simulation.papers import Study


def write_study(output: PathLike, **options: Any) -> xr.Dataset:
    """As `simulate`, without a genome: the PAT files and the marker list carry CpG numbers."""
    study = Study(**options)
    settings, markers = study.options, study.markers
    plasma = [f"plasma{at + 1:0{len(str(settings.samples))}}" for at in range(settings.samples)]
    shares = np.reshape([study.shares(at) for at in range(len(plasma))], (-1, len(study.cell_types)))
    labels = {"sample": plasma, "cell_type": study.cell_types, "reference": study.known}
    truth = xr.Dataset(
        {
            "proportion": (("sample", "cell_type"), shares),
            **{str(name): ("marker", column.to_numpy()) for name, column in markers.items()},
        },
        {dim: np.array(names, object) for dim, names in labels.items()},
    )
    files = [f"{name}.pat.gz" for name in (*study.known, *plasma)]
    n_known = len(study.known)
    tables = {
        "planted_markers.tsv": markers,
        "truth.tsv": truth["proportion"].to_series().reset_index(),
        "reference.tsv": pd.DataFrame(
            {"sample": study.known, "path": files[:n_known], "cell_type": study.known}
        ),
        "cohort.tsv": pd.DataFrame({"sample": plasma, "path": files[n_known:]}),
    }
    with connect(settings), writing_study(folder := locate(output), settings, files, tables):
        map_tasks("simulate", _write, list(enumerate(files, -n_known)), study, folder)
    return truth


def _write(file: tuple[int, str], study: Study, folder: UPath) -> None:
    """Plasma samples are numbered from 0, and the references come before them."""
    at, name = file
    reads = (
        study.plasma_reads(study.shares(at), at) if at >= 0 else study.reference_reads(at + len(study.known))
    )
    write_pat(folder / name, [reads], study.contigs)
