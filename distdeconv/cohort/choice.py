"""Which model each sample gets."""

from dataclasses import dataclass

import xarray as xr

from distdeconv.atlases.layout import atlas_name
from distdeconv.cohort.samples import Sample
from distdeconv.errors import UsageError
from distdeconv.models.registry import JOINT_MODELS, supported_models
from distdeconv.options.deconvolve import DeconvolveOptions


@dataclass(frozen=True)
class Choice:
    """One result. By sample, `models` has the model's name, or nothing and then `refusals` has the cause."""

    name: str
    models: list[str]
    refusals: list[str]
    is_joint: bool


def choose_models(samples: list[Sample], atlas: xr.Dataset, options: DeconvolveOptions) -> list[Choice]:
    by_forms = {
        forms: supported_models(atlas, forms) for forms in {sample.forms for sample in samples} if forms
    }
    asked: list[str] = list(dict.fromkeys(options.model))
    if options.unknowns:
        shared = [name for name in JOINT_MODELS if all(name in names for names in by_forms.values())]
        asked = asked or shared[:1]
        if options.fixed_atlas or not set(asked) & set(JOINT_MODELS):
            raise UsageError(
                f"--unknowns needs a joint fit: one of {', '.join(JOINT_MODELS)}, without --fixed-atlas."
            )
    choices = []
    for name in asked or [""]:
        chosen = {
            forms: next((each for each in names if name in ("", each)), "")
            for forms, names in by_forms.items()
        }
        if by_forms and not any(chosen.values()):
            raise UsageError(_refusal(name, max(by_forms.values(), key=len), atlas))
        models = [chosen.get(sample.forms, "") for sample in samples]
        refusals = [
            "" if model else _refusal(name, by_forms.get(sample.forms, []), atlas)
            for sample, model in zip(samples, models, strict=True)
        ]
        choices.append(Choice(name, models, refusals, name in JOINT_MODELS and not options.fixed_atlas))
    return choices


def _refusal(name: str, supported: list[str], atlas: xr.Dataset) -> str:
    if not supported:
        return (
            f"no model can use this input with {atlas_name(atlas)}: one side has only counts of another kind."
        )
    return f"this input and {atlas_name(atlas)} cannot support {name}. They support: {', '.join(supported)}."
