from typing import Any

import click

import distdeconv
from distdeconv.cli.flags import flags_for, given, output_flag
from distdeconv.options.markers import MarkerOptions


@click.command("markers")
@click.argument("reference")
@output_flag("The list to write, such as markers.tsv.")
@flags_for(MarkerOptions)
def command(reference: str, output: str, **options: Any) -> None:
    """Find the regions that tell the cell types apart."""
    found = distdeconv.markers(reference, output, **given(options))
    click.echo(f"{len(found):,} markers for {found['target'].nunique():,} targets.")
