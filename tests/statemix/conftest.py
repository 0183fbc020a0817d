from types import SimpleNamespace

import pytest

from distdeconv.simulation.world import World
from pipelines.benchmarks.trials import atlas_of, observe


@pytest.fixture(scope="session")
def lab():
    """Six simulated types, an atlas from two donors of each, and samples of further donors."""
    world = World(seed=41, cpgs=40_000, cell_types=6, markers_per_type=60)
    markers, panel = world.markers, world.panel(world.markers)
    reference = {
        name: [world.reads(panel, at, donor, 25) for donor in range(2)]
        for at, name in enumerate(world.cell_types)
    }

    def reads(shares, donor, depth=15, assay=None):
        return world.reads(panel, shares, 10 + donor, depth, assay)

    def sample(*arguments, **options):
        return observe(markers, reads(*arguments, **options))

    return SimpleNamespace(
        world=world, markers=markers, atlas=atlas_of(markers, reference), reads=reads, sample=sample
    )
