"""`deconvolve --mask` hides the same CpGs in the atlas as in the samples."""

import numpy as np
import pandas as pd
import pytest

import distdeconv
from distdeconv.atlases.layout import regions_of_atlas


@pytest.fixture(scope="module")
def masked(study, tmp_path_factory):
    """The atlas, and a mask of the first two CpGs of every third marker."""
    atlas = distdeconv.open_store(study / "atlas.zarr").compute()
    n_cpgs = atlas["n_cpgs"].values
    first = (np.cumsum(n_cpgs) - n_cpgs)[::3]
    positions, path = atlas["position"].values, tmp_path_factory.mktemp("mask") / "mask.bed"
    rows = {"chr": atlas["chr"].values[::3], "start": positions[first], "end": positions[first + 1] + 1}
    pd.DataFrame(rows).to_csv(path, sep="\t", header=False, index=False)
    return atlas, path


def test_it_equals_masking_the_reference(study, masked, tmp_path):
    atlas, mask = masked
    models = ["celfie-ish", "reatlas", "celfie", "celfie-sum", "nnls", "houseman"]
    reference = distdeconv.ingest(
        study / "reference.tsv", tmp_path / "r.zarr", genome=study / "genome.fa", mask=mask
    )
    early = distdeconv.deconvolve(
        study / "cohort.tsv", distdeconv.atlas(reference, study / "markers.tsv"), model=models
    )
    late = distdeconv.deconvolve(study / "cohort.tsv", atlas, model=models, mask=mask)
    for name in ("proportion", "residual"):
        np.testing.assert_allclose(late[name], early[name], atol=1e-6)
    assert not atlas["masked"].any()


@pytest.mark.parametrize("model", ["celfeer", "uxm"])
def test_summaries_of_reads_leave_out_the_markers_that_it_touches(study, masked, model):
    atlas, mask = masked
    regions, hidden = regions_of_atlas(atlas), pd.read_csv(mask, sep="\t", names=["chr", "start", "end"])
    cpgs = pd.DataFrame({"marker": regions.index.repeat(atlas["n_cpgs"].values), "at": atlas["position"]})
    pairs = cpgs.join(regions["chr"], on="marker").merge(hidden, on="chr")
    touched = pairs.query("start <= at < end")["marker"].unique()
    result = distdeconv.deconvolve(study / "cohort.tsv", atlas, model=model, mask=mask)
    without = distdeconv.deconvolve(study / "cohort.tsv", atlas, model=model, markers=regions.drop(touched))
    for name in ("proportion", "markers_covered"):
        np.testing.assert_allclose(result[name], without[name], atol=1e-5)
    assert f"in {len(touched)} of {len(regions)} markers" in result.attrs["notes"][0]


def test_a_table_of_sums_leaves_them_out_too(study, masked):
    atlas, mask = masked
    sums = atlas.drop_vars([name for name in atlas.data_vars if not name.startswith("marker_")])
    result = distdeconv.deconvolve(study / "cohort.tsv", sums, model="nnls", mask=mask)
    assert (result["markers_covered"] <= 2 * atlas.sizes["marker"] // 3).all()
    assert (result["status"] == "ok").all()


def test_models_of_states_stay_close(study, masked):
    atlas, mask = masked
    controls = list(pd.read_csv(study / "cohort.tsv", sep="\t")["sample"][:3])
    plain, hidden = (
        distdeconv.deconvolve(
            study / "cohort.tsv", atlas, model=["statemix", "epistate"], mask=each, controls=controls
        )
        for each in (None, mask)
    )
    assert (hidden["status"] == "ok").all() and hidden["excess"].notnull().all()
    assert 0 < abs(hidden["proportion"] - plain["proportion"]).max() < 0.03
