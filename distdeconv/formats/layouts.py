"""The text formats' layouts, told apart by their first records. Columns count from 0."""

import re
from typing import NamedTuple

from distdeconv.io.text import TextFile


class Layout(NamedTuple):
    format: str
    name: str
    pattern: str  # of the columns after the contig; a space stands for the separator
    position: int = 1  # the column by which tabix would index it


_NUMBER = r"\d+(\.\d*)?([eE][-+]?\d+)?"
_PERCENT = rf"({_NUMBER}|NA|-?(?i:nan))"
_CALLS = r"(\d[\d,]*|\.) [CTN.-]+"
_SNPS = r"(\d[\d,]*|\.)? [A-Z.-]*"
_RUNS = r"[A-Za-z][A-Za-z\d]*"
_BED9 = r"\d+ \d+ \S+ \d+ [-+.] \d+ \d+ \S+"

LAYOUTS = (
    Layout("pat", "pat", r"\d+ [CTHcth.]+ \d+( .*)?"),
    Layout("epiread", "indexable", rf"\d+ \d+ \S+ \d [-+] {_CALLS}( .*)?"),
    Layout("epiread", "single", rf"\S+ \d [-+] {_CALLS}( .*)?", position=4),
    Layout("epiread", "paired", rf"[-+] {_CALLS} {_SNPS} {_CALLS}( {_SNPS})?", position=2),
    Layout("epiread", "paired NOMe", rf"[-+] {_CALLS} {_CALLS} {_SNPS} {_CALLS} {_CALLS}( {_SNPS})?", 2),
    Layout("epiread", "bare", r"\d[\d,]* [CTN-]+"),
    Layout("epibed", "version 2", rf"-?\d+ \d+ \S+ \d [-+] {_RUNS} \S+ \S+"),
    Layout("epibed", "version 1", rf"-?\d+ \d+ \S+ \d [-+] {_RUNS}( \S+)?"),
    Layout("mhap", "mhap", r"\d+ \d+ [01]+ \d+ [-+*]"),
    Layout("cov", "cov", rf"\d+ \d+ {_PERCENT} \d+ \d+( C:\S+)?"),
    Layout("cytosine-report", "report", r"\d+ [-+] \d+ \d+ C[A-Z]+( [A-Z]*)?"),
    Layout("biscuit-bed", "biscuit", r"\d+ \d+ (0(\.\d+)?|1(\.0+)?|\.) \d+( C:\S+)?"),
    Layout("biscuit-bed", "biscuit with context", rf"\d+ \d+ [CG] [A-Z]+ [A-Z]+ [A-Z]+ {_NUMBER} \d+"),
    Layout("bedmethyl", "modkit", rf"{_BED9} \d+ {_PERCENT}( \d+){{7}}"),
    Layout("bedmethyl", "modbam2bed", rf"{_BED9} \d+ {_PERCENT}( \d+){{3,5}}"),
    Layout("bedmethyl", "encode", rf"{_BED9} \d+ {_PERCENT}( [ACGTN]{{2}} .*)?"),
)


def find_layout(file: TextFile, formats: tuple[str, ...] | None = None) -> Layout | None:
    """The layout of the first record, among those of `formats`; or else among all, with more caution."""
    if not file.first_record:
        return None
    for layout in LAYOUTS:
        if (layout.format in formats if formats else True) and _fits(layout, file.first_record):
            return layout if formats or layout.name != "biscuit" or _holds_fractions(file) else None
    return None


def _fits(layout: Layout, record: str) -> bool:
    # Only epiread has empty columns, which a run of blanks would swallow.
    separator = r"[\t ]" if layout.name.startswith("paired") else r"[\t ]+"
    return bool(re.fullmatch(rf"\s*\S+ {layout.pattern}\s*".replace(" ", separator), record[: 2**20]))


def _holds_fractions(file: TextFile) -> bool:
    """A one-sample table of methylated counts and depths has five columns too."""
    rows = [row for row in map(str.split, file.records()) if len(row) > 4 and (row[1] + row[2]).isdecimal()]
    return (
        not re.search(r"_(meth|depth)\b", file.header, re.IGNORECASE)
        and all(len(row[1] + row[2]) < 40 and int(row[2]) - int(row[1]) <= 2 for row in rows)
        and all(re.fullmatch(r"0(\.\d+)?|1(\.0+)?|\.", row[3]) for row in rows)
        and any(re.fullmatch(r"0\.0*[1-9]\d*|[01]\.000", row[3]) for row in rows)
    )
