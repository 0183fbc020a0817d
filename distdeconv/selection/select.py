"""`markers`: choose the regions that tell a reference's cell types apart."""

import logging
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from upath import UPath

from distdeconv.cluster.connection import connect
from distdeconv.errors import InputError, UsageError
from distdeconv.genome.index import CpGIndex
from distdeconv.options.markers import MarkerOptions
from distdeconv.paths import PathLike, is_local, locate, open_bytes, shown
from distdeconv.reference.store import Reference
from distdeconv.regions import COLUMNS, UNKNOWN, describe_sites, place_regions, read_regions
from distdeconv.selection.candidates import genome_parts, region_parts, usable_regions
from distdeconv.selection.contrasts import list_contrasts
from distdeconv.selection.search import Search
from distdeconv.tables import write_table

log = logging.getLogger(__name__)

_HEADER = (*COLUMNS, "score", "direction")
_COORDINATES = list(COLUMNS[1:5])


def markers(
    reference: PathLike | xr.Dataset | Reference, output: PathLike | None = None, **options: Any
) -> pd.DataFrame:
    """Select markers, and write them to `output` if one is given.

    `options` are those of `distdeconv markers`; `regions` may also be a DataFrame. The rows are grouped by
    target, best first. Coordinates that the reference does not know are missing values.
    """
    frame = options.pop("regions") if isinstance(options.get("regions"), pd.DataFrame) else None
    settings = MarkerOptions.parse(options)
    listed = settings.regions if frame is None else frame
    if listed is not None and settings.candidates:
        raise UsageError("give either --regions or --candidates.")
    settings = settings.resolved(listed is not None)
    with connect(settings):
        source = Reference.open(reference)
        if output is not None:
            _check_output(locate(output), source, settings)
        table = _select(source, None if listed is None else read_regions(listed), settings)
        if output is not None:
            write_table(table, locate(output))
        return table


def _select(reference: Reference, regions: pd.DataFrame | None, settings: MarkerOptions) -> pd.DataFrame:
    if len(reference.cell_types) < 2:
        raise InputError(f"{shown(reference.path)} has one cell type, and markers need two or more.")
    search = Search(reference, settings, list_contrasts(reference.cell_types, settings))
    sites = reference.sites()
    if regions is None:
        parts = genome_parts(reference)
    else:
        starts, ends = place_regions(regions, sites)
        usable = usable_regions(reference, regions, starts, ends, settings)
        regions = regions.assign(first=starts, stop=ends)[usable]
        parts = region_parts(reference, starts[usable], ends[usable])
    found = import_module(f"{__package__}.{settings.method}").select(search, parts)
    if not len(found):
        raise InputError(
            f"{shown(reference.path)}: no region passes the filters of --method {settings.method}. "
            "Check the cell type labels and the depth, or loosen the filters (see --help)."
        )
    table = _as_list(found, search, regions, sites)
    _report_shortfall(table, search)
    return table


def _as_list(
    found: pd.DataFrame, search: Search, regions: pd.DataFrame | None, sites: CpGIndex
) -> pd.DataFrame:
    table = describe_sites(found["first"].to_numpy(), found["stop"].to_numpy(), sites)
    if regions is not None and sites.positions is None:
        key = ["first", "stop"]
        given = found[key].merge(regions.drop_duplicates(key), how="left", on=key)
        table[["start", "end"]] = given[["start", "end"]].fillna(UNKNOWN).to_numpy(np.int64)
    table[_COORDINATES] = table[_COORDINATES].astype("Int64").replace(UNKNOWN, pd.NA)
    table[_COORDINATES] = table[_COORDINATES].apply(
        lambda known: known if known.hasnans else known.astype(int)
    )
    table["target"] = [search.contrasts[at].name for at in found["contrast"]]
    table["score"], table["direction"] = found["score"], np.where(found["is_hyper"], "M", "U")
    return table.join(found.drop(columns=["contrast", "first", "stop", "score", "is_hyper"]))


def _report_shortfall(table: pd.DataFrame, search: Search) -> None:
    counts, top = table["target"].value_counts(), search.settings.top
    short = [f"{each.name} ({n})" for each in search.contrasts if (n := counts.get(each.name, 0)) < top]
    if short:
        log.warning("Fewer than %d markers pass the filters for: %s.", top, ", ".join(short))


def _check_output(path: UPath, reference: Reference, settings: MarkerOptions) -> None:
    def real(each: UPath) -> UPath:
        return each.resolve() if is_local(each) else each

    inputs = [reference.path, *([locate(settings.regions)] if settings.regions else [])]
    if any(real(each) in (real(path), *real(path).parents) for each in inputs):
        raise UsageError(f"{shown(path)} is an input, or lies inside one. Choose another output.")
    if path.is_dir():
        raise UsageError(f"{shown(path)} is a folder. Name a file, such as markers.tsv.")
    if settings.overwrite or not path.exists():
        return
    header = ",".join(_HEADER).encode()
    with open_bytes(path) as stream:
        if stream.read(len(header)).replace(b"\t", b",") not in (header, b""):
            raise InputError(
                f"{shown(path)} exists and is not a marker list. Choose another output, or give --overwrite."
            )
