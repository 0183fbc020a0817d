"""The experiments of the CelFiE-ISH and CelFEER papers. Run `python -m pipelines.papers --help`."""
