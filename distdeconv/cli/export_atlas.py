from typing import Any

import click

import distdeconv
from distdeconv.cli.flags import flags_for, given, output_flag
from distdeconv.options.editing import ExportOptions


@click.command("export-atlas")
@click.argument("atlas")
@output_flag("The table to write, such as Atlas.l4.tsv.")
@flags_for(ExportOptions)
def command(atlas: str, output: str, **options: Any) -> None:
    """Write an atlas as a UXM table."""
    click.echo(f"{len(distdeconv.export_atlas(atlas, output, **given(options))):,} markers.")
