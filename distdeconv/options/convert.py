"""Options of `convert`."""

from pydantic import Field

from distdeconv.options.base import ComputeOptions, FilePath
from distdeconv.options.reading import ReadOptions


class ConvertOptions(ComputeOptions, ReadOptions):
    genome: FilePath = Field(description="Genome FASTA, or a list of its CpGs.")
