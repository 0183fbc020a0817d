from typing import Any

import click

import distdeconv
from distdeconv.cli.flags import flags_for, given
from distdeconv.options.check import CheckOptions


@click.command("check")
@click.argument("sheet")
@click.option("--atlas", multiple=True, metavar="PATH", help="The atlas that the samples are meant for.")
@click.option("--markers", metavar="FILE", help="The markers of a per-CpG table, or a subset of the atlas's.")
@flags_for(CheckOptions)
def command(sheet: str, atlas: tuple[str, ...], **options: Any) -> int:
    """List every problem of a sample sheet and its files.

    Looks at each file's start, end marker and index. The exit status is 1 if there is any problem.
    """
    problems = distdeconv.check(sheet, atlas or None, **given(options))
    for problem in problems["problem"]:
        click.echo(problem, err=True)
    click.echo(f"{problems.attrs['samples']:,} samples, {len(problems) or 'no'} problem(s).")
    return int(len(problems) > 0)
