"""Our fixed-atlas models against the answers of the published programs, through their own file layouts."""

import numpy as np
import pandas as pd
import pytest

import distdeconv


def assert_meets(result, expected, tolerance):
    keys = [name for name in ("sample", "cell_type") if name in expected]
    ours = result["proportion"].to_dataframe().reset_index()
    both = expected.merge(ours, on=keys, validate="1:1")
    assert len(both) == len(expected) == len(ours)
    np.testing.assert_allclose(both["proportion_y"], both["proportion_x"], atol=tolerance, rtol=0)


def test_uxm_on_real_reads(data, cli, tmp_path):
    files = sorted((data / "roadmap").glob("*.pat.gz"))
    cli(
        "deconvolve",
        *files,
        "--model",
        "uxm",
        "--atlas",
        data / "roadmap/Atlas.U25.l4.hg19.tsv",
        "-o",
        tmp_path,
    )
    expected = pd.read_csv(data / "roadmap/expected_uxm.tsv", sep="\t")
    assert_meets(distdeconv.open_store(tmp_path / "result.zarr"), expected, 1e-5)
    matrix = expected.pivot(index="cell_type", columns="sample", values="proportion")
    written = pd.read_csv(tmp_path / "proportions.csv", index_col="CellType")
    np.testing.assert_allclose(written.loc[matrix.index, matrix.columns], matrix, atol=1e-5)


def test_uxm_counts_on_real_reads(data, tmp_path):
    expected = pd.read_csv(data / "roadmap/expected_uxm_counts.tsv.gz", sep="\t")
    reference = distdeconv.ingest(data / "roadmap/reference.tsv", tmp_path / "ref.zarr")
    atlas = distdeconv.atlas(reference, data / "roadmap/blocks.tsv")
    ours = atlas["uxm_counts"].sel(cell_type="Lung", min_cpgs=4)
    np.testing.assert_array_equal(ours, expected[expected["sample"] == "Lung_STL002"][["U", "X", "M"]])


def test_another_build_is_never_ok(data):
    result = distdeconv.deconvolve(
        sorted((data / "roadmap").glob("*.pat.gz")), data / "roadmap/Atlas.U25.l4.hg38.tsv"
    )
    assert set(result["status"].values) == {"failed"}
    assert all("different genome build" in reason for reason in result["reason"].values)


@pytest.mark.parametrize(
    ("answer", "tables", "options"),
    [
        ("celfie-ish", ["atlas.tsv"], {"model": "celfie-ish"}),
        ("epistate", ["lambdas.tsv", "thetas.tsv"], {"model": "epistate"}),
        ("uxm", ["u_fractions.tsv"], {"model": "uxm", "weighted": False}),
        ("uxm_weighted", ["u_fractions.tsv"], {"model": "uxm"}),
    ],
)
def test_read_level_models(data, answer, tables, options):
    folder = data / "readlevel"
    atlas = [folder / name for name in tables]
    result = distdeconv.deconvolve(folder / "reads.tsv", atlas, markers=folder / "markers.tsv", **options)
    assert_meets(result, pd.read_csv(folder / "expected.tsv", sep="\t").query("model == @answer"), 1e-6)


def test_celfie_ish_on_real_epireads(data):
    folder = data / "loyfer"
    result = distdeconv.deconvolve(
        folder / "mixture.epiread.gz",
        folder / "standin_beta_atlas.txt.gz",
        markers=folder / "regions.bed",
        model="celfie-ish",
    )
    assert_meets(result, pd.read_csv(folder / "expected_celfie_ish.tsv", sep="\t"), 1e-4)


def test_epistate_and_uxm_tables_recover_the_real_mixture(data):
    folder = data / "loyfer"
    result = distdeconv.deconvolve(
        folder / "mixture.epiread.gz",
        [folder / name for name in ("thetas.txt", "U_atlas.txt", "lambdas.txt")],
        genome=folder / "cpg.bed.gz",
        model=["epistate", "uxm"],
    )
    truth = pd.read_csv(folder / "truth.tsv", sep="\t", index_col=0)["proportion"]
    assert result["converged"].all()
    for estimate in result["proportion"].sel(cell_type=list(truth.index)).isel(sample=0):
        assert np.corrcoef(estimate, truth)[0, 1] > 0.8


@pytest.mark.parametrize("cell_type", ["typeA", "typeD", "typeF"])
def test_missing_atlas_values_favour_no_type(data, tmp_path, cell_type):
    folder = data / "readlevel"
    table = pd.read_csv(folder / "atlas.tsv", sep="\t")
    blanked = table.sample(frac=0.1, random_state=0).index
    table.loc[blanked, [f"{cell_type}_meth", f"{cell_type}_depth"]] = 0
    table.to_csv(tmp_path / "atlas.csv", index=False)
    before, after = (
        distdeconv.deconvolve(folder / "reads.tsv", atlas, markers=folder / "markers.tsv", model="celfie-ish")
        for atlas in (folder / "atlas.tsv", tmp_path / "atlas.csv")
    )
    assert 0 < abs(after["proportion"] - before["proportion"]).max() < 0.03
