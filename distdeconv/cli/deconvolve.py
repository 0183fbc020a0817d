from typing import Any

import click

import distdeconv
from distdeconv.cli.flags import flags_for, given, output_flag
from distdeconv.options.deconvolve import DeconvolveOptions


@click.command("deconvolve")
@click.argument("samples", nargs=-1, required=True, metavar="SHEET|FILE...")
@output_flag("The folder for proportions.tsv, qc.tsv, report.html and the rest.")
@click.option(
    "--atlas", multiple=True, metavar="PATH", help="A store or a published table; repeat it for a pair."
)
@click.option("--markers", metavar="FILE", help="The markers of a per-CpG table, or a subset of the atlas's.")
@flags_for(DeconvolveOptions)
def command(samples: tuple[str, ...], atlas: tuple[str, ...], output: str, **options: Any) -> int:
    """Estimate the cell-type proportions of a cohort.

    The exit status is 1 if any sample failed; the others are still written.
    """
    return print_statuses(distdeconv.deconvolve(samples, atlas or None, output, **given(options)))


def print_statuses(result: Any) -> int:
    """Returns the exit status."""
    status = result["status"].values
    counts = {name: int((status == name).sum()) for name in ("ok", "poor_fit", "failed")}
    click.echo(", ".join(f"{count:,} {name}" for name, count in counts.items()) + ".")
    return int(counts["failed"] > 0)
