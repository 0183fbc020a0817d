from typing import Any

import click

import distdeconv
from distdeconv.cli.flags import flags_for, given, output_flag
from distdeconv.options.validation import EvaluateOptions


@click.command("evaluate")
@click.argument("reference")
@output_flag("A folder for nrmse.tsv, bias.tsv, confusion.tsv and estimates.tsv.", required=False)
@click.option("--markers", metavar="FILE", help="Use this list in every fold, instead of selecting anew.")
@flags_for(EvaluateOptions)
def command(reference: str, output: str | None, **options: Any) -> None:
    """Score markers and models on donors that are left out."""
    scores = distdeconv.evaluate(reference, output, **given(options))
    click.echo("NRMSE\n" + scores["nrmse"].to_pandas().agg(["mean", "std"], axis=1).round(4).to_string())
    click.echo("\nBias\n" + scores["bias"].T.to_pandas().round(4).to_string())
