"""The reading of any text format that names CpGs by position: fetch, parse, check the build, place."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from upath import UPath

from distdeconv.errors import InputError
from distdeconv.formats import tabix
from distdeconv.formats.layouts import Layout, find_layout
from distdeconv.formats.mates import Mates, join_mates
from distdeconv.formats.placing import NOWHERE, Evidence, Grid, assemble, count_along, find_sites
from distdeconv.formats.query import Query, Tally
from distdeconv.formats.records import NEXT_CPG, Parser, Records
from distdeconv.formats.text import TextFile
from distdeconv.fragments import Fragments
from distdeconv.genome.builds import no_shared_contig, wrong_build
from distdeconv.genome.index import CpGIndex
from distdeconv.genome.load import load_genome
from distdeconv.paths import shown

Batch = tuple[list[str], Records]

_SHIFTS = (0, -1, 1)  # tools disagree on whether positions count from 0 or from 1
_LEAST_CALLS = 8  # to judge a whole file by
_AMPLE_CALLS = 500  # to judge it by before its end
_MOST_HELD_BATCHES = 8
_LONGEST_SHORT_READ = 300  # bases


def open_as(path: UPath, formats: tuple[str, ...], expected: str) -> tuple[TextFile, Layout]:
    file = TextFile.open(path)
    if layout := find_layout(file, formats):
        return file, layout
    raise file.unexpected(expected)


@dataclass
class Reading:
    """One pass over a file."""

    file: TextFile
    layout: Layout
    parser: Parser
    query: Query
    tally: Tally = field(default_factory=Tally)
    _shift: int = 0
    _evidence: Evidence = field(default_factory=Evidence)
    _contigs: dict[str, int] = field(default_factory=dict)

    def read(self) -> Iterator[Fragments]:
        sites = self.query.sites
        if sites.positions is None:
            raise InputError(
                f"{self._source} names CpGs by position, and {sites.origin} by number only. Give --genome."
            )
        yield from join_mates(map(self._place, self._calibrated(self._parsed(self._relevant_text()))))
        self._check_build(_LEAST_CALLS)
        if self._contigs and max(self._contigs.values()) < 0:
            raise no_shared_contig(self._source, list(self._contigs), sites)

    def inspect(self) -> None:
        batches = list(self._parsed(self.file.batches(head=True)))
        if self.query.sites.positions is not None:
            for batch in self._calibrated(batches):
                self._place(batch)
            self._check_build(_LEAST_CALLS if tabix.is_small(self.file.path) else _AMPLE_CALLS)

    @property
    def _source(self) -> str:
        return shown(self.file.path)

    def _parsed(self, texts: Iterable[np.ndarray]) -> Iterator[Batch]:
        return (self.parser.parse(self.file, text) for text in texts)

    def _relevant_text(self) -> Iterator[np.ndarray]:
        path, sites = self.file.path, self.query.sites
        is_whole = isinstance(sites.numbers, range) or tabix.is_small(path)
        index = None if is_whole else tabix.sound_index(path, self.layout.position)
        if index is None:
            return self.file.batches()
        self._contigs = {name: sites.find_contig(name) for name in index.names}
        return self.file.batches(
            tabix.read_ranges(path, tabix.ranges_around(index, sites, self.parser.reach))
        )

    def _calibrated(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """The same batches, of which those near sites wait until they have shown where positions count from."""
        batches, held = iter(batches), []
        trials = dict.fromkeys(_SHIFTS, Evidence())
        for names, records in batches:
            grid, is_near = Grid.of(self.query.sites, names), False
            for shift in _SHIFTS:
                found, evidence = find_sites(records, grid, shift, self.parser.is_on_c)
                trials[shift] = trials[shift].plus(evidence)
                is_near |= bool(found.max(initial=NOWHERE) != NOWHERE)
            if not is_near:
                yield names, records
                continue
            held.append((names, records))
            if trials[0].n_calls >= _AMPLE_CALLS or len(held) == _MOST_HELD_BATCHES:
                break
        best = max(_SHIFTS, key=lambda shift: trials[shift].agreement)
        if trials[best].n_calls >= _LEAST_CALLS and trials[best].agreement > max(
            0.5, 1.2 * trials[0].agreement
        ):
            self._shift = best
        while held:
            yield held.pop(0)
        yield from batches

    def _place(self, batch: Batch) -> Mates:
        names, records = batch
        sites, count = self.query.sites, records.count
        self._contigs.update((name, sites.find_contig(name)) for name in names)
        grid = Grid.of(sites, names)
        found, evidence = find_sites(records, grid, self._shift, self.parser.is_on_c)
        self._evidence = self._evidence.plus(evidence)
        self._check_build(_AMPLE_CALLS)
        self.tally.seen += int(count.sum())
        if records.positions.min(initial=0) == NEXT_CPG:
            records = self._counted(names, records, grid)
            found, _ = find_sites(records, grid, self._shift, self.parser.is_on_c)
        reads, lengths = assemble(records, found)
        if reads.n_rows < len(lengths):
            self._drop("too_long", records.count[lengths < 0])
            if isinstance(sites.numbers, range):
                is_known = np.array([self._contigs[name] >= 0 for name in names])[records.contig]
                self._drop("unknown_contig", records.count[~is_known])
                self._drop("no_cpg", records.count[is_known & (lengths == 0)])
        if not records.mate_key.any():
            return Mates(reads, np.zeros(reads.n_rows, np.int64), reads.first)
        assert sites.positions is not None
        kept = lengths > 0
        places = (grid.low[records.contig[kept]] << 32) + sites.positions[reads.first]
        return Mates(reads, records.mate_key[kept], places)

    def _counted(self, names: list[str], records: Records, own: Grid) -> Records:
        """With the positions that the file leaves to be counted, and with no copies of rows that defy it."""
        grid = Grid.of(self._all_cpgs(), names)
        found, _ = find_sites(records, grid, self._shift, self.parser.is_on_c)
        counted, is_misfit = count_along(records, found, grid, self._shift)
        self._drop("pattern_misfit", records.count[is_misfit])
        return counted._replace(count=np.where(is_misfit, 0, records.count))

    def _all_cpgs(self) -> CpGIndex:
        sites, genome = self.query.sites, self.query.options.genome
        if genome is not None and not isinstance(sites.numbers, range):
            return load_genome(genome)
        if sites.numbers is None:
            raise InputError(
                f"{self._source} gives a position for only the ends of each read, and {sites.origin} does "
                "not tell which CpGs follow. Give --genome."
            )
        return sites

    def _drop(self, reason: str, counts: np.ndarray) -> None:
        if total := int(counts.sum()):
            self.tally.dropped[reason] += total

    def _check_build(self, least_calls: int) -> None:
        evidence, sites = self._evidence, self.query.sites
        # A list without numbers may leave out CpGs between its sites.
        if evidence.n_calls >= least_calls and evidence.agreement < (0.2 if sites.numbers is None else 0.4):
            share = f"only {evidence.on_cpg / evidence.weight:.0%} of its calls lie on CpGs"
            raise wrong_build(self._source, share, (), sites)
