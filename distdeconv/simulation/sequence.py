"""A FASTA file whose only CpGs are those of a simulated world."""

import numpy as np
from upath import UPath

from distdeconv.paths import replacing
from distdeconv.simulation.world import GAP_BASES, LINE_BASES, World

_A, _C, _G, _N = b"ACGN"
_BASE_OF_BYTE = b"A" * 76 + b"C" * 52 + b"G" * 52 + b"T" * 76


def write_fasta(world: World, path: UPath) -> None:
    """Also writes the `.fai` index."""
    index, contig = [], None
    with replacing(path) as stream:
        for at, extent in enumerate(world.extents):
            if contig is not world.contigs[extent.contig]:
                contig = world.contigs[extent.contig]
                stream.write(f">{contig.name}\n".encode())
                index.append(
                    f"{contig.name}\t{contig.length}\t{stream.tell()}\t{LINE_BASES}\t{LINE_BASES + 1}\n"
                )
            random = world.rng("bases", at).bytes(extent.bases).translate(_BASE_OF_BYTE)
            bases = np.append(np.frombuffer(random, np.uint8), np.full(GAP_BASES, _N, np.uint8))
            bases[1 + np.flatnonzero((bases[:-1] == _C) & (bases[1:] == _G))] = _A
            positions = world.tile(at).positions
            bases[positions], bases[positions + 1] = _C, _G
            lines = np.pad(bases.reshape(-1, LINE_BASES), ((0, 0), (0, 1)), constant_values=ord("\n"))
            stream.write(lines.tobytes())
    with replacing(path.with_name(path.name + ".fai")) as stream:
        stream.write("".join(index).encode())
