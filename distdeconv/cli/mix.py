from typing import Any

import click

import distdeconv
from distdeconv.cli.flags import flags_for, given, output_flag
from distdeconv.options.validation import MixOptions


@click.command("mix")
@click.argument("reference")
@output_flag("The folder for the PAT files, cohort.tsv and truth.tsv.")
@click.option("--markers", metavar="FILE", help="Draw only the reads that touch these regions.")
@flags_for(MixOptions)
def command(reference: str, output: str, **options: Any) -> None:
    """Mix a reference's reads at known proportions."""
    truth = distdeconv.mix(reference, output, **given(options))
    click.echo(f"{truth.sizes['sample']:,} mixtures of {truth.sizes['cell_type']:,} cell types.")
