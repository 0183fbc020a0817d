"""The models by name, and which of them an atlas and a sample can support."""

from collections.abc import Collection
from importlib import import_module
from typing import NamedTuple

import xarray as xr

from distdeconv.models.base import Model
from distdeconv.models.observed import Form
from distdeconv.options.models import ModelOptions


class _Listing(NamedTuple):
    home: str
    atlas_variables: tuple[str, ...]  # any one will do
    form: Form


# Best first.
_MODELS = {
    "statemix": _Listing("statemix.Statemix", ("state_weights",), "reads"),
    "celfie-ish": _Listing("celfie_ish.CelfieIsh", ("meth",), "reads"),
    "celfeer": _Listing("categorical.Celfeer", ("bins",), "bins"),
    "uxm": _Listing("least_squares.Uxm", ("uxm_counts", "uxm_fraction"), "reads"),
    "epistate": _Listing("epistate.Epistate", ("epistate_lambda",), "reads"),
    "celfie": _Listing("categorical.Celfie", ("marker_meth",), "marker_counts"),
    "celfie-sum": _Listing("categorical.CelfieSum", ("marker_meth",), "marker_counts"),
    "reatlas": _Listing("reatlas.ReAtlas", ("meth",), "reads"),
    "nnls": _Listing("least_squares.Nnls", ("marker_meth",), "marker_counts"),
    "houseman": _Listing("least_squares.Houseman", ("marker_meth",), "marker_counts"),
}
JOINT_MODELS = ("celfeer", "celfie", "celfie-sum")


def make_model(name: str, atlas: xr.Dataset, options: ModelOptions) -> Model:
    module, _, attribute = _MODELS[name].home.partition(".")
    model: Model = getattr(import_module(f"distdeconv.models.{module}"), attribute)(atlas, options)
    return model


def supported_models(atlas: xr.Dataset, forms: Collection[Form]) -> list[str]:
    """Best first."""
    return [
        name
        for name, listing in _MODELS.items()
        if listing.form in forms and any(variable in atlas for variable in listing.atlas_variables)
    ]
