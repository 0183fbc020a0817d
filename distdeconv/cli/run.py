from typing import Any

import click

import distdeconv
from distdeconv.cli.deconvolve import print_statuses
from distdeconv.cli.flags import flags_for, given
from distdeconv.options.base import ComputeOptions


@click.command("run")
@click.argument("config", metavar="CONFIG.toml")
@flags_for(ComputeOptions)
def command(config: str, **options: Any) -> int:
    """Run all stages of a config file; finished ones are skipped.

    --workers or --scheduler replaces its [cluster] section. The exit status is 1 if any sample failed.
    """
    result = distdeconv.run(config, **given(options))
    if result.attrs.get("store_kind") == "result":
        return print_statuses(result)
    click.echo("Done.")
    return 0
