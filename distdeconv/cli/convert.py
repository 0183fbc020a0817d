from math import isnan
from typing import Any

import click

import distdeconv
from distdeconv.cli.flags import flags_for, given, output_flag
from distdeconv.options.convert import ConvertOptions


@click.command("convert")
@click.argument("reads")
@output_flag("The file to write, such as sample.pat.gz.")
@flags_for(ConvertOptions)
def command(reads: str, output: str, **options: Any) -> None:
    """Write reads as indexed PAT, which wgbstools reads.

    READS is BAM, CRAM, SAM, epiread, epiBED, mHap or PAT. The account of its reads is printed.
    """
    account = distdeconv.convert(reads, output, **given(options))
    counts = {
        "reads_seen": account["reads_seen"].item(),
        **{f"dropped_{reason}": count for reason, count in account["dropped"].to_series().items()},
        "reads_kept": account["reads_kept"].item(),
        "fragments": account["fragments"].item(),
    }
    for name, count in counts.items():
        click.echo(f"{name:<32}{count:>14,}")
    for name in ("mean_methylation", "conversion_rate"):
        if not isnan(share := account[name].item()):
            click.echo(f"{name:<32}{share:>14.4f}")
