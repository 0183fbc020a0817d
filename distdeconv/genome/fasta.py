"""The CpG index of a FASTA file, numbered as wgbstools numbers it."""

import codecs

import numpy as np
from upath import UPath

from distdeconv.accelerate import kernel
from distdeconv.errors import InputError
from distdeconv.genome.index import Contig, CpGIndex, contig_key, is_chromosome
from distdeconv.io.streams import inflated
from distdeconv.paths import shown

_HEADER = ord(">")
_NO_BASE = 0


def read_fasta(path: UPath) -> CpGIndex:
    """Scans the sequence itself, so that a stale `.fai` beside it can shift nothing."""
    names: list[str] = []
    lengths: list[int] = []
    found: list[list[np.ndarray]] = []
    header: bytes | None = None
    previous = _NO_BASE
    for block in inflated(path):
        at = 0
        while at < len(block):
            if header is None and block[at] == _HEADER:
                header = b""
            if header is not None:
                end = block.find(b"\n", at)
                header += block[at : end if end >= 0 else None]
                if end < 0:
                    break
                names.append(b"".join(header[1:].split()[:1]).decode(errors="replace"))
                lengths.append(0)
                found.append([np.zeros(0, np.int32)])
                header, previous, at = None, _NO_BASE, end + 1
                continue
            end = block.find(b">", at) % (len(block) + 1)
            if names:
                out = np.empty((end - at) // 2 + 2, np.int32)
                text = np.frombuffer(block, np.uint8, end - at, at)
                n_found, lengths[-1], previous = _find_cpgs(text, lengths[-1], previous, out)
                found[-1].append(out[:n_found].copy())
            elif block[at:end].removeprefix(codecs.BOM_UTF8).strip():
                raise InputError(f"{shown(path)}, line 1: not a FASTA file, which starts with '>'.")
            at = end
    positions = [np.concatenate(found.pop()) for _ in names][::-1]  # each contig's pieces are freed at once
    return number_contigs(path, names, lengths, positions)


def number_contigs(
    path: UPath, names: list[str], lengths: list[int], positions: list[np.ndarray]
) -> CpGIndex:
    """Chromosomes by number, then X, Y and M, then all other contigs in the file's order."""
    keys = [contig_key(name) for name in names]
    if len(set(keys)) < len(keys):
        repeated = next(name for name, key in zip(names, keys, strict=True) if keys.count(key) > 1)
        raise InputError(f"{shown(path)}: contig '{repeated}' appears twice.")
    if not any(map(len, positions)):
        raise InputError(f"{shown(path)}: holds no CpG.")
    if max(lengths) > np.iinfo(np.int32).max:
        raise InputError(f"{shown(path)}: a contig is longer than the limit of 2,147,483,647 bases.")
    order = sorted(range(len(names)), key=lambda at: _rank(names[at]))
    bounds = np.cumsum([0, *(len(positions[at]) for at in order)])
    contigs = tuple(
        Contig(names[at], lengths[at], int(start) + 1, int(stop) + 1)
        for at, start, stop in zip(order, bounds, bounds[1:], strict=False)
    )
    ordered = np.concatenate([positions[at] for at in order])
    return CpGIndex(contigs, bounds, ordered, range(1, len(ordered) + 1), complete=True, origin=shown(path))


def _rank(name: str) -> tuple[int, int]:
    if not is_chromosome(name):
        return 2, 0
    key = contig_key(name)
    return (0, int(key)) if key.isdigit() else (1, "XYM".index(key))


@kernel
def _find_cpgs(text: np.ndarray, length: int, previous: int, out: np.ndarray) -> tuple[int, int, int]:
    n_found = 0
    for byte in text:
        if byte > 32:
            base = byte & 0xDF
            out[n_found] = length - 1
            n_found += (previous == 67) & (base == 71)
            previous = base
            length += 1
    return n_found, length, previous
