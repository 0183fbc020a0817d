"""The genome that a user names."""

from distdeconv.genome.fasta import read_fasta
from distdeconv.genome.index import CpGIndex
from distdeconv.paths import PathLike, locate


def load_genome(path: PathLike) -> CpGIndex:
    return read_fasta(locate(path))
