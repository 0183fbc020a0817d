from typing import Any

import click

import distdeconv
from distdeconv.cli.flags import flags_for, given, output_flag
from distdeconv.options.base import ComputeOptions


@click.command("rank-markers")
@click.argument("reference")
@click.option("--markers", required=True, metavar="FILE", help="A marker list, or any list of regions.")
@output_flag("The ranked list to write.")
@flags_for(ComputeOptions)
def command(reference: str, markers: str, output: str, **options: Any) -> None:
    """Score each marker alone, leaving one donor out."""
    table = distdeconv.rank_markers(reference, markers, output, **given(options))
    click.echo(
        f"{len(table):,} markers; the median gives {table['score'].median():.0%} of reads to its target."
    )
