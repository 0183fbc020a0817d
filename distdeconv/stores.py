"""What all Zarr stores share: declared variables, a format version, and a completion marker written last."""

import hashlib
import json
import re
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
import zarr
from upath import UPath

from distdeconv import __version__
from distdeconv.errors import InputError
from distdeconv.paths import PathLike, is_local, locate, replacing, shown

FORMAT_VERSION = 1


class Variable(NamedTuple):
    dims: tuple[str, ...]
    dtype: Any  # `object` for text
    meaning: str
    is_coordinate: bool = False


class Schema(NamedTuple):
    """The variables that a kind of store may hold."""

    kind: str
    variables: Mapping[str, Variable]

    def dataset(self, arrays: Mapping[str, Any], **attrs: Any) -> xr.Dataset:
        """Labels arrays as declared. One with the wrong shape raises."""
        labelled = {}
        for name, values in arrays.items():
            declared = self.variables[name]
            labelled[name] = xr.Variable(
                declared.dims, np.asarray(values, declared.dtype), {"long_name": declared.meaning}
            )
        dataset = xr.Dataset(labelled, attrs=self.attrs(**attrs))
        return dataset.set_coords([name for name in arrays if self.variables[name].is_coordinate])

    def with_columns(
        self, dataset: xr.Dataset, columns: pd.DataFrame, own: tuple[str, ...] = ()
    ) -> xr.Dataset:
        """Carries a sheet's further columns along as coordinates. `own` ones are in the Dataset already."""
        taken = {*self.variables, *(dim for each in self.variables.values() for dim in each.dims), "reads"}
        for name in columns.columns.drop(["sample", *own], errors="ignore"):
            # A variable's name becomes a folder's, and xarray lists coordinates with spaces between them.
            safe = re.sub(r"[^\w+-]+", "_", name).strip("_") or "column"
            while safe.lower() in taken:
                safe = f"sheet_{safe}"
            taken.add(safe.lower())
            dataset.coords[safe] = xr.Variable(
                "sample", columns[name].to_numpy(object), {"sheet_column": name}
            )
        return dataset

    def attrs(self, **more: Any) -> dict[str, Any]:
        return {
            "store_kind": self.kind,
            "format_version": FORMAT_VERSION,
            "software_version": __version__,
            **more,
        }


def fingerprint(*parts: Any) -> str:
    """A short digest of JSON values and arrays, by which finished work is recognised."""

    def digest(value: Any) -> Any:
        array = np.asarray(value)
        if array.dtype.kind in "OUT":
            return array.tolist()
        return [array.shape, hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()]

    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=digest).encode()).hexdigest()[:20]


def zarr_store(path: UPath) -> Any:
    if is_local(path):
        return zarr.storage.LocalStore(path.path)
    return zarr.storage.FsspecStore.from_url(str(path), storage_options=dict(path.storage_options))


def stored_attrs(path: UPath) -> dict[str, Any]:
    """The attributes of the store at `path`, finished or not; empty if there is none."""
    try:
        return dict(json.loads((path / "zarr.json").read_bytes()).get("attributes", {}))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}


def check_ours(path: UPath, kind: str) -> dict[str, Any]:
    """The attributes of an earlier store of this kind. Anything else at `path` is left alone."""
    attrs = stored_attrs(path)
    if attrs.get("store_kind") != kind and path.exists() and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{shown(path)} exists and is not a distdeconv {kind}. Choose another output.")
    return attrs


def mark_unfinished(path: UPath, attrs: Mapping[str, Any]) -> zarr.Group:
    """Replaces the root's metadata, and with it the completion marker, in one write."""
    metadata = {"zarr_format": 3, "node_type": "group", "attributes": {**attrs, "complete": False}}
    with replacing(path / "zarr.json") as stream:
        stream.write(json.dumps(metadata).encode())
    return zarr.open_group(zarr_store(path), mode="r+", use_consolidated=False)


def mark_finished(path: UPath) -> None:
    with warnings.catch_warnings():
        # Readers that do not know this optional field ignore it; xarray warns when it is missing.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(zarr_store(path)).attrs["complete"] = True


def add_variables(dataset: xr.Dataset, path: UPath) -> None:
    """Writes whole variables into an unfinished store, leaving its attributes as they are."""
    dataset = dataset.drop_encoding().assign_attrs(stored_attrs(path))
    dataset.to_zarr(zarr_store(path), mode="a", zarr_format=3, consolidated=False)


def write_store(dataset: xr.Dataset, path: UPath) -> None:
    check_ours(path, dataset.attrs["store_kind"])
    mark_unfinished(path, dataset.attrs)
    for member in path.iterdir():
        if member.is_dir():
            remove(member)
    add_variables(dataset, path)
    mark_finished(path)


def remove(path: UPath) -> None:
    if path.exists():
        path.fs.rm(path.path, recursive=True)


def open_store(source: PathLike | xr.Dataset, kind: str | None = None) -> xr.Dataset:
    """Open a finished reference, atlas or result, lazily. A Dataset is checked and passed through."""
    if isinstance(source, xr.Dataset):
        _check_kind(source.attrs, "the Dataset", kind)
        return source
    path = locate(source)
    attrs = stored_attrs(path)
    if not attrs and not path.exists():
        raise InputError(f"{shown(path)}: no such store.")
    _check_kind(attrs, shown(path), kind)
    if not attrs.get("complete"):
        raise InputError(f"{shown(path)} is unfinished. Run the command that writes it again.")
    chunks: Any = {} if attrs["store_kind"] == "reference" else None
    dataset: xr.Dataset = xr.open_zarr(zarr_store(path), chunks=chunks, consolidated=True)
    dataset.encoding["location"] = path
    return dataset


def _check_kind(attrs: Mapping[Any, Any], name: str, kind: str | None) -> None:
    found = attrs.get("store_kind")
    if found is None or kind not in (None, found):
        actual = f", but a{'n' * (found == 'atlas')} {found}" if found else ""
        raise InputError(f"{name} is not a distdeconv {kind or 'store'}{actual}.")
    if attrs["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{name} has format version {attrs['format_version']}. Upgrade distdeconv to read it."
        )
