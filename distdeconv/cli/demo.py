from typing import Any

import click

import distdeconv
from distdeconv.cli.flags import flags_for, given, output_flag
from distdeconv.options.base import ComputeOptions


@click.command("demo")
@output_flag("A folder in which to keep the files.  [default: none are kept]", required=False)
@flags_for(ComputeOptions)
def command(output: str | None, **options: Any) -> None:
    """Run the whole job on simulated data, and show the truth."""
    result = distdeconv.demo(output, **given(options))
    shown = [name for name in ("truth", "proportion", "ci_low", "ci_high") if name in result]
    table = result[shown].reset_coords(drop=True).to_dataframe(["sample", "cell_type"])
    click.echo(table.rename(columns={"proportion": "estimate"}).to_string(float_format="{:.2%}".format))
    click.echo(f"\nMean NRMSE: {float(result['nrmse'].mean()):.4f} (0 is perfect, 1 the worst possible).")
    if output:
        click.echo(f"The files are in {output}; open results/report.html there.")
