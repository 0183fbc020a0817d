"""Finds a result for the stages that follow `deconvolve`, and guards the single files that they write."""

import xarray as xr
from upath import UPath

from distdeconv.errors import InputError, UsageError
from distdeconv.paths import PathLike, locate, shown
from distdeconv.stores import open_store, stored_attrs


def open_result(source: PathLike | xr.Dataset) -> xr.Dataset:
    """One model's result: a Dataset, `result.zarr`, or the folder that holds it."""
    if not isinstance(source, xr.Dataset):
        source = locate(source)
        if (source / "result.zarr").exists():
            source = source / "result.zarr"
        elif not stored_attrs(source) and (inner := sorted(source.glob("*/result.zarr"))):
            choices = ", ".join(shown(path.parent) for path in inner[:10])
            raise UsageError(f"{shown(source)} holds results only in folders. Give one of: {choices}.")
    result = open_store(source, "result")
    if "model" in result.dims:
        raise UsageError(
            f"the result has several models. Pick one: .sel(model='{result['model'].values[0]}')."
        )
    return result


def check_replaceable(path: UPath, sign: bytes, overwrite: bool) -> None:
    """An existing file is an earlier output of ours if `sign` is near its start."""
    if path.is_dir():
        raise InputError(f"{shown(path)} is a folder. Give a file name as the output.")
    if path.exists() and not overwrite:
        with path.open("rb") as stream:
            if sign not in stream.read(1_000):
                raise InputError(
                    f"{shown(path)} is another kind of file. Choose another output, or give --overwrite."
                )
