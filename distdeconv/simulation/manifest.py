"""The record by which the simulator tells its own files from anyone else's."""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from upath import UPath

from distdeconv.errors import InputError
from distdeconv.paths import replacing, shown

_NAME = "simulation.json"
_KIND = "distdeconv simulation"
_CHECKED_BYTES = 2**20


@contextmanager
def claim(
    folder: UPath, names: Sequence[str], parameters: Mapping[str, Any], overwrite: bool
) -> Iterator[None]:
    """Makes way for these files. An earlier simulation's go, unless edited; others are never touched."""
    if folder.is_file():
        raise InputError(f"{shown(folder)} is a file. Give a folder as the output.")
    present = {path.name for path in folder.iterdir()} if folder.exists() else set()
    earlier = _earlier_files(folder / _NAME) if _NAME in present else {}
    ours = {name for name in present & set(earlier) if earlier[name] in (None, _digest(folder / name))}
    for name in sorted(present.intersection(names) - ours):
        if name not in earlier:
            raise _foreign(folder / name)
        if not overwrite:
            raise InputError(
                f"{shown(folder / name)} has changed since it was simulated. "
                "Choose another output, or give --overwrite."
            )
    for name in ours | present.intersection(names):
        (folder / name).unlink()
    _record(folder, parameters, dict.fromkeys(names))
    yield
    _record(folder, parameters, {name: _digest(folder / name) for name in names})


def _earlier_files(path: UPath) -> dict[str, str | None]:
    try:
        record = json.loads(path.read_bytes())
        if record["kind"] == _KIND:
            return dict(record["files"])
    except (ValueError, KeyError, TypeError):
        pass
    raise _foreign(path)


def _foreign(path: UPath) -> InputError:
    return InputError(f"{shown(path)} exists and was not written by the simulator. Choose another output.")


def _digest(path: UPath) -> str:
    with path.open("rb") as stream:
        return f"{zlib.crc32(stream.read(_CHECKED_BYTES)):08x}-{stream.seek(0, 2)}"


def _record(folder: UPath, parameters: Mapping[str, Any], files: Mapping[str, str | None]) -> None:
    with replacing(folder / _NAME) as stream:
        stream.write(json.dumps({"kind": _KIND, "parameters": parameters, "files": files}, indent=1).encode())
