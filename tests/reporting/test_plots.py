import io

import matplotlib
import numpy as np
import pytest

import distdeconv
from distdeconv import plots
from distdeconv.atlases.layout import take_markers
from tests.reporting.results import make_result

FORMULA = r"$\nonsense$"


@pytest.fixture(scope="module")
def result():
    return make_result([FORMULA, *"bcdef"], [FORMULA, "_B", "C"], ["control", FORMULA] * 3, failed=[5])


def drawn(figure):
    picture = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(picture, format="svg")
    return picture.getvalue()


@pytest.mark.parametrize(
    "draw",
    [
        plots.composition,
        plots.groups,
        plots.roc,
        plots.residuals,
        lambda result: plots.residuals(result, FORMULA),
        lambda result: plots.sample(result, FORMULA),
        lambda result: plots.against_truth(result, result),
    ],
)
def test_names_stay_text(result, draw):
    svg = drawn(draw(result))
    assert f">{FORMULA}<" in svg
    assert ">_B<" in svg


def test_composition_stacks_each_groups_samples(result):
    axes = plots.composition(result).axes[0]
    assert [tick.get_text() for tick in axes.get_xticklabels()][1:] == list("cebd")
    top, *_, bottom = (patch.get_data().values for patch in axes.patches)
    np.testing.assert_allclose(top, 100)
    np.testing.assert_allclose(bottom, 100 * result["proportion"].values[[0, 2, 4, 1, 3], 0])


def test_the_worst_fit_comes_first_in_a_large_cohort():
    picture = plots.residuals(make_result(1000, 70, poor=[700])).axes[0].images[0].get_array()
    assert picture.shape == (1000, 600)
    assert picture[0, :5].mean() < -0.15 < picture[1:, :5].min()


def test_truth_is_matched_by_name(result, tmp_path):
    rows = result["proportion"].to_series().dropna().iloc[::-1].reset_index()
    rows.to_csv(tmp_path / "truth.csv", index=False)
    for dots in plots.against_truth(result, tmp_path / "truth.csv").axes[0].collections:
        np.testing.assert_allclose(*dots.get_offsets().T)


def test_wrong_names(result):
    with pytest.raises(distdeconv.UsageError, match="Did you mean 'C'"):
        plots.roc(result, "c")
    with pytest.raises(distdeconv.InputError, match="'f' failed"):
        plots.sample(result, "f")


def test_the_atlas_is_low_on_its_diagonal(study):
    atlas = distdeconv.open_store(study / "atlas.zarr")
    markers = np.flatnonzero(atlas["direction"].values == "U")
    figure = plots.atlas(take_markers(atlas, markers[::-1]))
    targets = np.searchsorted(atlas["cell_type"].values, np.sort(atlas["target"].values[markers]))
    assert np.mean(figure.axes[0].images[0].get_array().argmin(axis=0) == targets) > 0.8
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_a_markers_reads_match_its_atlas(study):
    atlas = distdeconv.open_store(study / "atlas.zarr")
    figure = plots.marker(atlas, str(atlas["marker"].values[3]), study / "reference.zarr")
    reads = figure.axes[2].images[0].get_array().reshape(4, -1)
    np.testing.assert_allclose(
        reads.mean(axis=1), (atlas["marker_meth"] / atlas["marker_depth"])[:, 3], atol=0.1
    )
    assert "state 1" in drawn(plots.marker(atlas, 3))


def test_published_atlases(data):
    assert "Blood-B" in drawn(plots.atlas(data / "roadmap" / "Atlas.U25.l4.hg19.tsv"))
    with pytest.raises(distdeconv.InputError, match="no read states"):
        plots.marker(data / "roadmap" / "Atlas.U25.l4.hg19.tsv", 0)
