import gzip

import numpy as np
import pytest

from distdeconv.errors import InputError
from distdeconv.formats import tabix
from distdeconv.genome.load import load_genome
from tests.genomes import made_up_genome, markers_of, rows_on
from tests.reads import counts_at, to_fragments
from tests.text_files import COUNT_LAYOUTS, bgzip, read_file, write_counts, write_lines

GENOME = made_up_genome()
ROWS = rows_on(GENOME, 900)
EXPECTED = counts_at(to_fragments(ROWS), 0, len(GENOME))


def counts(path, sites=GENOME, **options):
    return counts_at(read_file(path, sites, **options)[0], 0, len(sites))


@pytest.mark.parametrize("layout", COUNT_LAYOUTS)
def test_each_layout_on_a_genome_on_markers_and_on_another_build(tmp_path, layout):
    path = write_counts(tmp_path / "sample.txt", ROWS, GENOME, layout)
    assert np.array_equal(counts(path), EXPECTED)
    for numbered in (True, False):
        sites, chosen = markers_of(GENOME, range(0, 690, 40), numbered=numbered)
        assert np.array_equal(counts(path, sites), EXPECTED[chosen])
        with pytest.raises(InputError, match="different genome build"):
            counts(path, markers_of(made_up_genome(7), range(0, 690, 40), numbered=numbered)[0])


def test_a_list_of_only_some_cpgs_is_not_taken_for_another_build(tmp_path):
    sites, chosen = markers_of(GENOME, np.flatnonzero(np.random.default_rng(0).random(700) < 0.3), 1, False)
    assert np.array_equal(counts(write_counts(tmp_path / "a.cov", ROWS, GENOME), sites), EXPECTED[chosen])


def test_cytosines_outside_cpgs_are_dropped_and_counted(tmp_path):
    path = write_counts(tmp_path / "a.cov", ROWS, GENOME)
    on_cpgs = {*GENOME.positions[:400] + 1, *GENOME.positions[:400] + 2}
    others = [at for at in range(1, 9000, 2) if at not in on_cpgs]
    path.write_text("".join(f"chr1\t{at}\t{at}\t0\t0\t7\n" for at in others) + path.read_text())
    reads, tally = read_file(path, GENOME)
    assert np.array_equal(counts_at(reads, 0, len(GENOME)), EXPECTED)
    assert (tally.dropped, tally.seen) == ({"no_cpg": 7 * len(others)}, 7 * len(others) + EXPECTED.sum())


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "Run 12 of March\n\nchr,start,end,%,M,U\n" + text.replace("\t", ",") + ",,,,,\n",
        lambda text: text.replace("\t", ";").replace(".", ","),
        lambda text: "".join('"' + '","'.join(line.split()) + '"\n' for line in text.splitlines()),
        lambda text: text.replace("\t", "   ").replace("chr", "CHR").rstrip(),
        lambda text: 'track type="bedGraph"\n' + text.replace("\nchr2", "\ntrack x\n# note\n\n2"),
        lambda text: "".join(sorted(text.splitlines(keepends=True), key=lambda line: line[::-1])),
    ],
)
def test_files_as_people_save_them(tmp_path, resave):
    path = write_counts(tmp_path / "a.txt", ROWS, GENOME)
    path.write_text(resave(path.read_text()))
    assert np.array_equal(counts(path), EXPECTED)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("chr1 30 30 75 3", "too few columns"),
        ("chr1 30 30 20 3 1", "does not fit the counts"),
        ("chr1 30 30 75 -3 1", "whole number"),
        ("chr1 30 130 75 3 1", "not one cytosine"),
    ],
)
def test_a_bad_row_is_named(tmp_path, line, cause):
    path = write_lines(tmp_path / "a.cov", [["#"], ["chr1", 12, 12, 50, 1, 1], line.split()])
    with pytest.raises(InputError, match=rf"a\.cov, line 3 .*{cause}"):
        counts(path)


def test_a_cytosine_in_two_motifs_counts_once(tmp_path):
    at = GENOME.positions[0]
    codes = ("h,CG,0", "m,CG,0", "h,CGCG,0", "m,CGCG,0", "a")
    lines = [["chr1", at, at + 1, code, 4, "+", at, at + 1, 0, 4, 75, 3, 1, 0, 0, 0, 0, 0] for code in codes]
    assert counts(write_lines(tmp_path / "a.bed", lines)).sum(axis=0).tolist() == [1, 3]


def test_levels_without_depths_are_refused(tmp_path):
    with pytest.raises(InputError, match="without depths"):
        counts(write_lines(tmp_path / "a.bedGraph", [["chr1", 12, 13, 50]]))


def test_an_index_saves_reading(tmp_path, monkeypatch):
    monkeypatch.setattr(tabix, "SMALL_FILE_BYTES", 0)
    genome = made_up_genome(1, (9000, 9000))
    rows = rows_on(genome, 4000)
    path = bgzip(write_counts(tmp_path / "a.bed", rows, genome, "modkit"), 1, 2)
    sites, chosen = markers_of(genome, [4000, 9000], 30)
    expected = counts_at(to_fragments(rows), 0, len(genome))
    assert np.array_equal(counts(path, sites), expected[chosen])
    assert read_file(path, sites)[1].seen < expected.sum() / 3


@pytest.mark.parametrize(("name", "kind"), [("a.beta", "u1"), ("a.lbeta", "<u2"), ("a.beta.gz", "u1")])
def test_beta(tmp_path, name, kind):
    expected = EXPECTED.copy()
    expected[0] = 108, 31  # in a .beta, the bytes with which gzip starts
    content = np.column_stack([expected[:, 1], expected.sum(axis=1)]).astype(kind).tobytes()
    path, pack = tmp_path / name, gzip.compress if name.endswith("gz") else bytes
    path.write_bytes(pack(content))
    sites, chosen = markers_of(GENOME, [0, 77, 694])
    assert np.array_equal(counts(path), expected)
    assert np.array_equal(counts(path, sites), expected[chosen])
    for damaged, cause in (
        (content[:-1], "truncated"),
        (content[:-4], "truncated"),
        (content * 2, "1,400 CpGs"),
    ):
        path.write_bytes(pack(damaged))
        with pytest.raises(InputError, match=cause):
            counts(path, sites)


def test_real_outputs_of_one_program_agree(data):
    genome, folder = load_genome(data / "bam/synthetic/ref.fa"), data / "bam/synthetic_other_formats"
    for names, total in (
        (["reads.merged_CpG.bedGraph.gz", "reads_CpG.bedGraph.gz", "reads.cytosine_report.txt.gz"], [4, 5]),
        (["reads.biscuit.mergecg.bed.gz", "reads.biscuit.bed.gz"], [4]),
    ):
        with gzip.open(folder / names[0], "rt") as lines:
            rows = [line.split() for line in lines if line.startswith("chr")]
        first, *others = (counts(folder / name, genome) for name in names)
        assert first.sum(axis=1)[first.any(axis=1)].tolist() == [
            sum(int(row[at]) for at in total) for row in rows
        ]
        assert all(np.array_equal(first, other) for other in others)
    beta, pat = (counts(data / f"bam/synthetic/expected.default.{end}", genome) for end in ("beta", "pat.gz"))
    assert np.array_equal(beta, pat)


def test_modkits_rows_for_5hmc_are_not_counted_twice(data):
    folder = data / "bam/modkit"
    genome = load_genome(folder / "CGI_ladder_3.6kb_ref.fa")
    spaced = folder / "bc_anchored_10_reads_nofilt_cg_motif.bed"
    rows = [line.split() for line in spaced.read_text().splitlines()]
    depth, five_mc, five_hmc = (
        sum(int(row[column]) for row in rows if row[3] == code)
        for code, column in (("m", 9), ("m", 11), ("h", 11))
    )
    for path in (spaced, folder / "modbam.modpileup_nofilt.methyl.bed"):
        for rule, meth in (("methylated", five_mc + five_hmc), ("unmethylated", five_mc)):
            assert counts(path, genome, hydroxymethyl=rule).sum(axis=0).tolist() == [depth - meth, meth]
