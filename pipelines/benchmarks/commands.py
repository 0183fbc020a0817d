"""Every command and its function, for each model and marker method, on a small and a tenfold study."""

import argparse
import logging
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, get_args

from measure import DISTDECONV, measure_call, measure_command, print_table

import distdeconv
from distdeconv.io.streams import inflated
from distdeconv.options.models import ModelName
from distdeconv.paths import locate

SMALL_CPGS = 100_000


class Job(NamedTuple):
    """`options` are the function's keywords, and so the command's flags."""

    label: str
    name: str
    source: Path | None
    options: dict[str, Any]
    reads: str = ""  # a pattern for the files that it must decompress

    def call(self, output: Path) -> None:
        shutil.rmtree(output.parent, ignore_errors=True)
        getattr(distdeconv, self.name)(*filter(None, [self.source]), **self._keywords(output))

    def command(self, output: Path) -> list[Any]:
        shutil.rmtree(output.parent, ignore_errors=True)
        flags = [
            word
            for name, value in self._keywords(output).items()
            for word in (f"--{name.replace('_', '-')}", value)
        ]
        return [*DISTDECONV, self.name.replace("_", "-"), *filter(None, [self.source]), *flags]

    def _keywords(self, output: Path) -> dict[str, Any]:
        return self.options | ({} if self.name in ("info", "check") else {"output": output})


def jobs(study: Path, design: dict[str, int]) -> Iterator[Job]:
    reference, atlas, cohort = study / "reference.zarr", study / "atlas.zarr", study / "cohort.tsv"
    genome, markers = {"genome": study / "genome.fa"}, {"markers": study / "markers.tsv"}
    yield Job("simulate", "simulate", None, design)
    yield Job("check", "check", study / "reference.tsv", genome)
    yield Job("ingest", "ingest", study / "reference.tsv", genome, "Type*.pat.gz")
    yield Job("convert", "convert", study / "Type1_D1.pat.gz", genome, "Type1_D1.pat.gz")
    for method in ("info", "uxm", "celfeer", "tim"):
        yield Job(f"markers --method {method}", "markers", reference, {"method": method}, "Type*.pat.gz")
    yield Job("atlas", "atlas", reference, markers, "Type*.pat.gz")
    for model in get_args(ModelName):
        options = {"atlas": atlas, "model": model}
        yield Job(f"deconvolve --model {model}", "deconvolve", cohort, options, "plasma*.pat.gz")
    yield Job("reference-qc", "reference_qc", reference, {}, "Type*.pat.gz")
    yield Job("rank-markers", "rank_markers", reference, markers, "Type*.pat.gz")
    yield Job("evaluate --folds 1", "evaluate", reference, {"folds": 1}, "Type*.pat.gz")
    yield Job("mix", "mix", reference, {"proportions": study / "truth.tsv"}, "Type*.pat.gz")
    yield Job("edit-atlas", "edit_atlas", atlas, {"drop": "Type1"})
    yield Job("export-atlas", "export_atlas", atlas, {})
    yield Job("compare", "compare", study / "results", {})
    yield Job("report", "report", study / "results", {})
    yield Job("info", "info", atlas, {})


def prepare(study: Path, design: dict[str, int]) -> None:
    distdeconv.simulate(study, **design)
    reference = distdeconv.ingest(
        study / "reference.tsv", study / "reference.zarr", genome=study / "genome.fa"
    )
    atlas = distdeconv.atlas(
        reference, distdeconv.markers(reference, study / "markers.tsv"), study / "atlas.zarr"
    )
    distdeconv.deconvolve(study / "cohort.tsv", atlas, study / "results")


def decompress(study: Path, pattern: str) -> int:
    return sum(len(batch) for path in study.glob(pattern) for batch in inflated(locate(path)))


def every_command(folder: Path, only: str) -> None:
    rows: dict[str, list[Any]] = {}
    for cpgs in (SMALL_CPGS, 10 * SMALL_CPGS):
        study, design = (
            folder / str(cpgs),
            {"cpgs": cpgs, "cell_types": 8, "donors": 2, "depth": 20, "samples": 8, "seed": 2027},
        )
        if not (study / "results").exists():
            prepare(study, design)
        for job in jobs(study, design):
            if only not in job.label:
                continue
            output = folder / "scratch" / ("out.pat.gz" if job.name == "convert" else "out")
            function, _ = measure_call(partial(job.call, output), repeats=2 if cpgs == SMALL_CPGS else 1)
            command = measure_command(job.command(output))
            rows.setdefault(job.label, [f"`{job.label}`"]).extend([function.cpu, command.cpu])
            if cpgs > SMALL_CPGS:
                floor = measure_call(partial(decompress, study, job.reads))[0].cpu if job.reads else None
                rows[job.label] += [command.peak_mb, function.cpu / floor if floor else ""]
    header = [
        "Job",
        "Function",
        "Command",
        "Function, 10×",
        "Command, 10×",
        "Peak MB, 10×",
        "Against the floor",
    ]
    print_table(header, rows.values())


def what_users_feel(folder: Path) -> None:
    study, tiny = folder / "tiny", folder / "tiny" / "files"
    prepare(study, {"cpgs": 20_000, "samples": 2, "seed": 2027})
    tiny.mkdir(exist_ok=True)
    files = [shutil.copy(study / "plasma1.pat.gz", tiny / f"{number}.pat.gz") for number in range(1000)]
    fresh = {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
    runs = [
        ("`--help`", ["--help"], {}, 5),
        ("`deconvolve --help`", ["deconvolve", "--help"], {}, 5),
        ("`demo`, first run, which compiles", ["demo"], fresh, 1),
        ("`demo`, later runs", ["demo"], fresh, 1),
        *(
            (
                f"`deconvolve`, {n:,} tiny files",
                [
                    "deconvolve",
                    *files[:n],
                    "--atlas",
                    study / "atlas.zarr",
                    "-o",
                    tempfile.mkdtemp(dir=folder),
                ],
                {},
                1,
            )
            for n in (100, 1000)
        ),
    ]
    rows = [
        (label, *measure_command([*DISTDECONV, *words], env=env, repeats=repeats))
        for label, words, env, repeats in runs
    ]
    print_table(["Run", "CPU s", "Wall s", "Peak MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["commands", "start-up"])
    parser.add_argument("folder", type=Path, help="for the simulated studies, which later runs reuse")
    parser.add_argument("--only", default="", help="only the jobs whose label holds this text")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    if arguments.table == "commands":
        every_command(arguments.folder.resolve(), arguments.only)
    else:
        what_users_feel(arguments.folder.resolve())


if __name__ == "__main__":
    main()
