"""The files of a result folder."""

import pandas as pd
import xarray as xr
from upath import UPath

from distdeconv.errors import InputError
from distdeconv.paths import shown
from distdeconv.reporting.page import write_report
from distdeconv.results.schema import ESTIMATES, QC
from distdeconv.stores import check_ours, mark_unfinished, write_store
from distdeconv.tables import write_table

_STORE = "result.zarr"
RESULT_FILES = ("proportions.tsv", "proportions.csv", "qc.tsv", "report.html")


def check_folder(folder: UPath, overwrite: bool) -> None:
    """Files with our names are ours only if our store stands beside them."""
    if folder.is_file():
        raise InputError(f"{shown(folder)} is a file. The output is a folder.")
    if not check_ours(folder / _STORE, "result") and not overwrite:
        for name in RESULT_FILES:
            if (folder / name).exists():
                raise InputError(
                    f"{shown(folder / name)} was not written by distdeconv. "
                    "Choose another output, or give --overwrite."
                )


def write_result(result: xr.Dataset, folder: UPath) -> None:
    mark_unfinished(folder / _STORE, result.attrs)
    for name in RESULT_FILES:  # so that an interrupted run never leaves old and new files side by side
        (folder / name).unlink(missing_ok=True)
    matrix = result["proportion"].T.to_pandas().rename_axis(index=None, columns=None)
    write_table(long_table(result), folder / "proportions.tsv")
    write_table(matrix.reset_index(names="CellType", allow_duplicates=True), folder / "proportions.csv")
    write_table(qc_table(result), folder / "qc.tsv")
    write_report(result, folder / "report.html")
    write_store(result, folder / _STORE)


def long_table(result: xr.Dataset) -> pd.DataFrame:
    """A row per sample and cell type. Failed samples have none."""
    estimates = result[[name for name in ESTIMATES if name in result]].reset_coords(drop=True)
    return estimates.to_dataframe(["sample", "cell_type"]).dropna(subset="proportion").reset_index()


def qc_table(result: xr.Dataset) -> pd.DataFrame:
    columns = {name: result[name].values for name in ("sample", *QC) if name in result.variables}
    for reason, counts in zip(result["drop_reason"].values, result["dropped"].values.T, strict=True):
        columns[f"dropped_{reason}"] = counts
    for name, values in result.coords.items():
        if title := values.attrs.get("sheet_column"):
            columns[str(name) if title in columns else title] = values.values
    return pd.DataFrame(columns)
