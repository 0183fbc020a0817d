"""How sample files are read; shared by `ingest`, `deconvolve`, `convert` and `check`."""

from pydantic import Field

from distdeconv.options.base import FilePath, Options


class ReadOptions(Options):
    genome: FilePath | None = Field(None, description="Genome FASTA, or a list of its CpGs.")
    mask: FilePath | None = Field(None, description="BED or VCF of SNPs or regions whose CpGs are ignored.")
