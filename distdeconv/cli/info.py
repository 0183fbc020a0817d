import click

import distdeconv
from distdeconv.cli.flags import flags_for, given
from distdeconv.options.base import StorageOptions


@click.command("info")
@click.argument("store")
@flags_for(StorageOptions)
def command(store: str, **options: dict[str, str]) -> None:
    """Describe a reference, an atlas or a result."""
    click.echo(distdeconv.info(store, **given(options)))
