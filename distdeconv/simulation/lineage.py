"""How the simulated cell types are related."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Lineage:
    clades: np.ndarray  # bool (clade, type): every branch of the tree that holds several types
    sister: np.ndarray  # the other type of a two-type clade, or -1
    closeness: np.ndarray  # 0 to 1: how much a type resembles its sister
    erosion: np.ndarray  # a type's genome-wide tendency to lose methylation at single CpGs

    @classmethod
    def draw(cls, rng: np.random.Generator, n_types: int) -> Self:
        types, clades = np.arange(n_types), []
        sister, closeness = np.full(n_types, -1), np.zeros(n_types)
        branches = [(0, n_types)]
        while branches:
            low, high = branches.pop()
            if high - low > 1:
                clades.append((types >= low) & (types < high))
                middle = low + 1 + rng.binomial(high - low - 2, 0.5)
                branches += [(low, middle), (middle, high)]
            if high - low == 2:
                sister[low:high], closeness[low:high] = (low + 1, low), rng.uniform(0.1, 1)
        return cls(np.array(clades), sister, closeness, rng.lognormal(0, 0.2, n_types))

    def drift(self, rng: np.random.Generator, n_blocks: int) -> np.ndarray:
        """Standard normal values (block, type) of which relatives share a part."""
        branches = np.vstack([self.clades, np.eye(len(self.sister)) * 1.5])
        branches /= np.linalg.norm(branches, axis=0)
        return rng.standard_normal((n_blocks, len(branches))) @ branches

    def groups(self, rng: np.random.Generator, n_blocks: int) -> np.ndarray:
        """Sets of types (block, type), with two or more types inside and outside.

        Most are clades, the pairs of close sisters above all; the others cut across the tree.
        """
        n_types = len(self.sister)
        sizes = np.minimum(1 + rng.geometric(0.4, n_blocks), n_types - 2)
        groups = rng.random((n_blocks, n_types)).argsort(axis=1) < sizes[:, None]
        clades = self.clades[self.clades.sum(axis=1) <= n_types - 2]
        if len(clades):
            weights = 1 + 3 * np.where(clades, self.closeness, 0).max(axis=1) * (clades.sum(axis=1) == 2)
            follows_tree = rng.random(n_blocks) < 0.75
            groups[follows_tree] = rng.choice(clades, follows_tree.sum(), p=weights / weights.sum())
        return groups
