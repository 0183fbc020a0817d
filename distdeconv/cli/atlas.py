from typing import Any

import click

import distdeconv
from distdeconv.cli.flags import flags_for, given, output_flag
from distdeconv.options.base import ComputeOptions


@click.command("atlas")
@click.argument("reference")
@click.option("--markers", required=True, metavar="FILE", help="A marker list, or any list of regions.")
@output_flag("The store to write, such as atlas.zarr.")
@flags_for(ComputeOptions)
def command(reference: str, markers: str, output: str, **options: Any) -> None:
    """Estimate each cell type's profile at the markers."""
    sizes = distdeconv.atlas(reference, markers, output, **given(options)).sizes
    click.echo(f"{sizes['cell_type']:,} cell types, {sizes['marker']:,} markers, {sizes['cpg']:,} CpGs.")
