from typing import Any

import click

import distdeconv
from distdeconv.cli.flags import flags_for, given, output_flag
from distdeconv.options.editing import EditOptions


@click.command("edit-atlas")
@click.argument("atlas")
@output_flag("The store to write.")
@flags_for(EditOptions)
def command(atlas: str, output: str, **options: Any) -> None:
    """Keep, drop, rename or merge cell types, or cut markers."""
    sizes = distdeconv.edit_atlas(atlas, output, **given(options)).sizes
    click.echo(f"{sizes['cell_type']:,} cell types, {sizes['marker']:,} markers.")
