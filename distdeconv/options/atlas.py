"""Options of `atlas`."""

from distdeconv.options.base import ComputeOptions


class AtlasOptions(ComputeOptions):
    pass
