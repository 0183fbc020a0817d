from typing import Any

import click

import distdeconv
from distdeconv.cli.flags import flags_for, given, output_flag
from distdeconv.options.ingest import IngestOptions


@click.command("ingest")
@click.argument("sheet")
@output_flag("The store to write, such as reference.zarr.")
@flags_for(IngestOptions)
def command(sheet: str, output: str, **options: Any) -> None:
    """Read reference samples into a store, chunked by region.

    SHEET has the columns sample, path and cell_type, and optionally donor.
    """
    sizes = distdeconv.ingest(sheet, output, **given(options)).sizes
    click.echo(f"{sizes['sample']:,} samples, {sizes['cpg']:,} CpGs.")
