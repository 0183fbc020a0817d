"""Run one task per sample."""

from distdeconv.cluster.jobs import map_tasks
from distdeconv.cohort.analysis import Analysis, Outcome, analyse
from distdeconv.cohort.samples import Sample


def analyse_cohort(items: list[tuple[Sample, tuple[str, ...]]], analysis: Analysis) -> list[Outcome]:
    return map_tasks("deconvolve", analyse, items, analysis)
