import numpy as np
import pytest

import distdeconv
from distdeconv.atlases.layout import take_markers
from distdeconv.atlases.uxm import uxm_fractions
from distdeconv.models.goodness import Survey
from distdeconv.models.observed import Observed
from pipelines.benchmarks.trials import observe, site_ranges
from tests.statemix.cases import STATE_VARIABLES, model_of, with_share

EVEN = np.full(6, 1 / 6)
SETTINGS = ["statemix", "celfie-ish", "uxm table", "beta table", "counts"]


def estimator(setting, atlas):
    """A model with the project's own atlas, or with what a published table holds."""
    if setting == "uxm table":
        table = atlas.drop_vars(list(atlas.data_vars))
        return model_of(
            "uxm",
            table.assign(uxm_fraction=(("marker", "cell_type"), uxm_fractions(atlas, 4)[1])).transpose(
                "cell_type", ...
            ),
        ).estimate
    if setting == "beta table":
        return model_of("celfie-ish", atlas.drop_vars(STATE_VARIABLES)).estimate
    if setting == "counts":
        model = model_of("nnls", atlas)
        return lambda sample: model.estimate(Observed(marker_counts=sample.marker_counts))
    return model_of(setting, atlas).estimate


@pytest.mark.parametrize("setting", SETTINGS)
def test_new_donors_are_ok(lab, setting):
    estimate = estimator(setting, lab.atlas)
    found = [
        estimate(lab.sample(lab.world.plasma(donor), donor, (3, 15, 60)[donor % 3])) for donor in range(20)
    ]
    assert sum(bool(each.poor_fit) for each in found) <= 1
    assert all(
        each.proportions.sum() == pytest.approx(1) and not each.more["unexplained"]
        for each in found
        if not each.poor_fit
    )


@pytest.mark.parametrize("setting", SETTINGS)
def test_inverted_calls_and_a_wrong_build_are_named(lab, setting):
    estimate, reads = estimator(setting, lab.atlas), lab.reads(lab.world.plasma(0), 0)
    inverted = reads._replace(calls=np.array([1, 0, 2], np.uint8)[reads.calls])
    assert "inverted" in estimate(observe(lab.markers, inverted)).poor_fit
    shifted = np.column_stack(site_ranges(lab.markers)).clip(0, 39_000) + 333
    elsewhere = lab.world.reads(lab.world.panel(shifted), EVEN, 10, 15).shifted(-333)
    assert "build" in estimate(observe(lab.markers, elsewhere)).poor_fit


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_missing_type_is_named_if_its_markers_are_there(lab, setting):
    for missing, name in enumerate(lab.world.cell_types):
        sample = lab.sample(with_share(EVEN, missing, 0.2), missing)
        found = estimator(setting, lab.atlas.drop_isel(cell_type=missing))(sample)
        assert f"probably {name}" in found.poor_fit
        assert found.more["unexplained"] == pytest.approx(0.2, abs=0.09)


def test_a_missing_type_is_not_given_to_the_others(lab):
    for missing, name in enumerate(lab.world.cell_types):
        kept, truth = np.flatnonzero(lab.markers["target"] != name), with_share(EVEN, missing, 0.2)
        model = model_of("statemix", take_markers(lab.atlas, kept).drop_isel(cell_type=missing))
        found = model.estimate(observe(lab.markers.iloc[kept], lab.reads(truth, missing, 40)))
        assert "missing" in found.poor_fit
        assert found.proportions.sum() == pytest.approx(1 - found.more["unexplained"])
        np.testing.assert_allclose(found.proportions, np.delete(truth, missing), atol=0.05)


def test_the_unexplained_share_reaches_the_result(study):
    atlas = distdeconv.edit_atlas(study / "atlas.zarr", drop="Type1")
    result = distdeconv.deconvolve(study / "cohort.tsv", atlas)
    assert (result["status"] == "poor_fit").all()
    np.testing.assert_allclose(result["proportion"].sel(cell_type="unknown"), result["unexplained"])
    np.testing.assert_allclose(result["proportion"].sum("cell_type"), 1)


@pytest.mark.parametrize(("shortfall", "is_flagged"), [(0.09, False), (0.2, True)])
def test_the_usual_shortfall_is_no_evidence(lab, shortfall, is_flagged):
    """Each lies 2.9 standard errors above 0."""
    survey = Survey(shares=np.append((1 - shortfall) * EVEN, shortfall), evidence=2.9)
    assert bool(model_of("statemix", lab.atlas).check.decide(survey).cause) == is_flagged
