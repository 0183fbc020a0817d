"""Task results as bytes. Unlike a pickle, such a file runs no code when it is read, whoever wrote it."""

import json
import struct
from collections import Counter
from dataclasses import is_dataclass
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from isal import isal_zlib

_PACKAGE = __name__.partition(".")[0]
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, Counter)}
_SIGNS_OF_DAMAGE: Any = (isal_zlib.error, struct.error, TypeError, LookupError, AttributeError, ImportError)


def encode(value: Any) -> bytes:
    """Takes JSON's types, tuples, arrays, DataFrames, and this package's dataclasses and named tuples."""
    buffers: list[bytes] = []
    outline = json.dumps(_outline(value, buffers)).encode()
    return isal_zlib.compress(b"".join([struct.pack("<Q", len(outline)), outline, *buffers]), 1)


def decode(data: bytes) -> Any:
    """Raises ValueError if the data is damaged, or not from `encode`."""
    try:
        whole = isal_zlib.decompress(data)
        end = 8 + struct.unpack_from("<Q", whole)[0]
        return _Decoder(whole, end).value(json.loads(whole[8:end]))
    except _SIGNS_OF_DAMAGE as error:
        raise ValueError("not a saved result") from error


def _outline(value: Any, buffers: list[bytes]) -> Any:
    def each(values: Any) -> list[Any]:
        return [_outline(one, buffers) for one in values]

    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if isinstance(value, np.generic):
        return ["scalar", _outline(np.asarray(value), buffers)]
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return ["objects", value.shape, each(value.ravel())]
        buffers.append(value.tobytes())
        return ["array", value.shape, np.lib.format.dtype_to_descr(value.dtype)]
    if isinstance(value, pd.DataFrame):
        columns = [(name, str(column.dtype), column.to_numpy()) for name, column in value.items()]
        return ["frame", *each([value.index.to_numpy(), columns])]
    if kind in _SEQUENCES.values():
        return [kind.__name__, each(value)]
    if kind in _MAPPINGS.values():
        return [kind.__name__, each(value.items())]
    if _is_record(kind):
        fields = value._asdict() if hasattr(value, "_asdict") else vars(value)
        return ["record", kind.__module__, kind.__name__, _outline(fields, buffers)]
    raise TypeError(f"a task's {kind.__name__} cannot be saved")


def _is_record(kind: Any) -> bool:
    is_plain = isinstance(kind, type) and (is_dataclass(kind) or hasattr(kind, "_fields"))
    return is_plain and kind.__module__.startswith(f"{_PACKAGE}.")


class _Decoder:
    def __init__(self, data: bytes, offset: int) -> None:
        self.data, self.offset = data, offset

    def value(self, outline: Any) -> Any:
        match outline:
            case ["scalar", array]:
                return self.value(array)[()]
            case ["objects", shape, values]:
                return np.fromiter(map(self.value, values), object, len(values)).reshape(shape)
            case ["array", shape, description]:
                dtype = np.lib.format.descr_to_dtype(description)
                array = np.frombuffer(self.data, dtype, int(np.prod(shape)), self.offset)
                self.offset += array.nbytes
                return array.reshape(shape).copy()
            case ["frame", index, columns]:
                rows = self.value(index)
                named = {name: pd.Series(cells, rows, kind) for name, kind, cells in self.value(columns)}
                return pd.DataFrame(named, rows)
            case ["record", module, name, fields]:
                return _record(module, name, self.value(fields))
            case [name, values] if name in _SEQUENCES:
                return _SEQUENCES[name](map(self.value, values))
            case [name, items]:
                return _MAPPINGS[name](dict(map(self.value, items)))
        return outline


def _record(module: str, name: str, fields: dict[str, Any]) -> Any:
    is_library = module.startswith(f"{_PACKAGE}.") and "__" not in module
    kind: Any = getattr(import_module(module), name) if is_library else None
    if not _is_record(kind):
        raise TypeError(f"{name} is not a record")
    if issubclass(kind, tuple):
        return kind(**fields)
    record = object.__new__(kind)
    vars(record).update(fields)
    return record
