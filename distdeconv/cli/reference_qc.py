from typing import Any

import click

import distdeconv
from distdeconv.cli.flags import flags_for, given, output_flag
from distdeconv.options.base import ComputeOptions


@click.command("reference-qc")
@click.argument("reference")
@output_flag("A file for the table.", required=False)
@flags_for(ComputeOptions)
def command(reference: str, output: str | None, **options: Any) -> None:
    """Name reference samples that look like another cell type."""
    table = distdeconv.reference_qc(reference, output, **given(options))
    click.echo(table.to_string(index=False, float_format="{:.2g}".format, na_rep="NA"))
