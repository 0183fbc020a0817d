"""The genome that a user names."""

import threading
from functools import lru_cache

from upath import UPath

from distdeconv.genome.fasta import read_fasta
from distdeconv.genome.index import CpGIndex
from distdeconv.genome.lists import read_cpg_list
from distdeconv.io.streams import inflated
from distdeconv.io.text import TextFile
from distdeconv.paths import PathLike, identity, locate

_loading = threading.Lock()


def load_genome(path: PathLike) -> CpGIndex:
    """From a FASTA or a list of CpGs. The last one is kept, so that a process's samples share it."""
    located = locate(path)
    with _loading:
        return _load(located, str(identity(located)))


@lru_cache(maxsize=1)
def _load(path: UPath, version: str) -> CpGIndex:
    is_fasta = next(inflated(path, 4096), b"").lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b">")
    return read_fasta(path) if is_fasta else read_cpg_list(TextFile.open(path))
