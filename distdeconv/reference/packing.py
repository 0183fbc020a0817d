"""The reads of one sample and chunk as one run of 32-bit words, and the Zarr arrays that hold them."""

import numpy as np
import zarr
from upath import UPath
from zarr.codecs import BloscCodec

from distdeconv.fragments import Fragments
from distdeconv.limits import MAX_CPG_NUMBER
from distdeconv.reference.schema import REFERENCE
from distdeconv.stores import zarr_store

_WORDS_PER_OBJECT_AND_CPG, _FEWEST_WORDS = 2, 2**14  # some 6 objects to a chunk at 30×
_CODEC = BloscCodec(cname="lz4", clevel=1, shuffle="bitshuffle", typesize=4, blocksize=2**18)


def pack(reads: Fragments) -> np.ndarray:
    """Sorted reads as: the steps between first sites, the lengths, the counts, then a byte per call."""
    rows = reads.n_rows
    words = np.empty(word_count(rows, len(reads.calls)), "<u4")
    words[-1], words[0] = 0, reads.first[0]
    np.subtract(reads.first[1:], reads.first[:-1], out=words[1:rows], casting="unsafe")
    np.subtract(reads.offsets[1:], reads.offsets[:-1], out=words[rows : 2 * rows], casting="unsafe")
    words[2 * rows : 3 * rows] = reads.count
    words[3 * rows :].view(np.uint8)[: len(reads.calls)] = reads.calls
    return words


def unpack(words: np.ndarray, rows: int) -> Fragments:
    steps, lengths, count = words[: 3 * rows].reshape(3, rows)
    reads = Fragments.from_lengths(
        steps.cumsum(dtype=np.int64), lengths, words[3 * rows :].view(np.uint8), count
    )
    return reads._replace(calls=reads.calls[: reads.offsets[-1]])


def word_count(rows: int, symbols: int) -> int:
    return 3 * rows + -(-symbols // 4)


def declare_reads(store: UPath, key: str, chunk_size: int) -> zarr.Array:
    """A sparse (chunk, word) array: only the start of each row is ever written."""
    words = max(_WORDS_PER_OBJECT_AND_CPG * chunk_size, _FEWEST_WORDS)
    return _declare(store, f"reads/{key}", (MAX_CPG_NUMBER, 2**36), (1, words), ("chunk", "word"))


def declare_variable(store: UPath, name: str, shape: tuple[int, ...], chunk_size: int) -> zarr.Array:
    declared = REFERENCE.variables[name]
    chunks = (*(1 for _ in shape[1:]), chunk_size)
    return _declare(store, name, shape, chunks, declared.dims, declared.dtype, long_name=declared.meaning)


def _declare(
    store: UPath,
    name: str,
    shape: tuple[int, ...],
    chunks: tuple[int, ...],
    dims: tuple[str, ...],
    dtype: type = np.uint32,
    **attributes: str,
) -> zarr.Array:
    """Writes an array's metadata anew and keeps its chunks, whose names do not depend on the shape."""
    (store / name / "zarr.json").unlink(missing_ok=True)
    return zarr.create_array(
        zarr_store(store),
        name=name,
        shape=shape,
        chunks=chunks,
        dtype=dtype,
        compressors=_CODEC,
        dimension_names=dims,
        attributes=dict(attributes),
        config={"write_empty_chunks": True},
    )
