"""Mixtures of a reference's own reads: each molecule is kept with a chance that gives the wanted depth."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from operator import add

import numpy as np

from distdeconv.cluster.jobs import map_reduce, map_tasks
from distdeconv.fragments import Fragments
from distdeconv.reference.store import Reference

_TILE = 2**19  # the unit of seeding; fixed, so that the draws do not depend on the chunk size


@dataclass(frozen=True)
class Pool:
    """The reads that touch `sites`, which ascend; with None, all reads."""

    reference: Reference
    sites: np.ndarray | None

    def tiles(self) -> list[int]:
        if self.sites is None:
            return list(range(0, self.reference.n_cpgs, _TILE))
        return list(np.unique(self.sites // _TILE * _TILE).tolist())

    def depths(self) -> np.ndarray:
        """Each sample's mean calls per site."""
        if self.sites is None:
            return np.asarray(self.reference.chunk_depth.sum(axis=1) / self.reference.n_cpgs)
        return np.asarray(map_reduce("depth", _calls, add, self.tiles(), self) / len(self.sites))

    def draw(self, chances: np.ndarray, seed: int) -> list[Fragments]:
        """A mixture for each row of `chances`, which is (mixture, sample), reading the store once."""
        tiles = map_tasks("mix", _draw_tile, self.tiles(), self, dict(enumerate(chances)), seed)
        return [Fragments.concatenate(parts).sorted() for parts in zip(*tiles, strict=True)]

    def stream(self, mixture: int, chances: np.ndarray, seed: int) -> Iterator[Fragments]:
        """One mixture of `draw`, tile by tile."""
        for tile in self.tiles():
            yield from _draw_tile(tile, self, {mixture: chances}, seed)


def chances_for(shares: np.ndarray, members: np.ndarray, depths: np.ndarray, depth: float) -> np.ndarray:
    """(mixture, sample) from `shares` (mixture, source) and `members` (source, sample); may pass 1."""
    available = np.maximum(members @ depths, 1e-12)
    return np.asarray((depth * shares / available) @ members)


def _span(tile: int, pool: Pool) -> tuple[int, int]:
    return tile, min(tile + _TILE, pool.reference.n_cpgs)


def _calls(tile: int, pool: Pool) -> np.ndarray:
    assert pool.sites is not None
    start, stop = _span(tile, pool)
    inside = pool.sites[slice(*np.searchsorted(pool.sites, [start, stop]))] - start
    samples = range(len(pool.reference.samples))
    return np.array(
        [pool.reference.counts(sample, start, stop)[1][inside].sum(dtype=float) for sample in samples]
    )


def _draw_tile(tile: int, pool: Pool, chances: dict[int, np.ndarray], seed: int) -> list[Fragments]:
    start, stop = _span(tile, pool)
    drawn: dict[int, list[Fragments]] = {mixture: [] for mixture in chances}
    for sample in np.flatnonzero(sum(chances.values())):
        reads = pool.reference.reads(int(sample), start, stop)
        # A read belongs to the tile of the first wanted site that it touches.
        touched = (
            reads.first
            if pool.sites is None
            else np.append(pool.sites, 2**62)[np.searchsorted(pool.sites, reads.first)]
        )
        reads = reads.take((touched >= start) & (touched < np.minimum(reads.end, stop)))
        name = zlib.crc32(pool.reference.samples["sample"].iloc[sample].encode())
        for mixture, row in chances.items():
            if row[sample]:
                count = np.random.default_rng([seed, mixture, name, tile]).binomial(
                    reads.count, min(row[sample], 1)
                )
                drawn[mixture].append(reads._replace(count=count).take(count > 0))
    return [Fragments.concatenate(parts) for parts in drawn.values()]
