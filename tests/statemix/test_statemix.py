import numpy as np
import pytest

import distdeconv
from distdeconv.models.kinship import restore_kinship
from distdeconv.simulation.molecules import Assay
from distdeconv.simulation.papers import Study
from distdeconv.validation.scores import nrmse
from pipelines.benchmarks.trials import Split, atlas_of, observe, roadmap
from tests.reads import to_fragments
from tests.statemix.cases import end_to_end, model_of, two_state_reads


def mean_error(model, samples, truth):
    return nrmse(np.array([model.estimate(each).proportions for each in samples]), np.array(truth)).mean()


@pytest.mark.parametrize("unit", ["molecule", "marker"])
def test_likelihood_is_the_mixture_and_a_molecule_counts_once(unit):
    rng, markers = np.random.default_rng(0), end_to_end(2, 3)
    reference = {
        name: [two_state_reads(rng, [share, 0.9 - share], 3, 200)] for name, share in (("A", 0.8), ("B", 0.1))
    }
    atlas = atlas_of(markers, reference)
    atlas["state_counts"] = atlas["state_weights"] * atlas["state_reads"]  # nothing was shrunk away
    theta, weights = atlas["theta"].values, atlas["state_weights"].values
    pieces = [
        weights[:, 0] @ (theta[:, 1] * (1 - theta[:, 2])),
        weights[:, 1] @ ((1 - theta[:, 3]) * theta[:, 5]),
    ]
    rows = model_of("statemix", atlas, read_unit=unit).likelihood(
        observe(markers, to_fragments([(1, "CTT.C", 2)]))
    )
    expected = [pieces[0] * pieces[1]] if unit == "molecule" else pieces
    np.testing.assert_allclose(rows.matrix * np.exp(rows.log_scale)[:, None], expected)
    assert (rows.weights == 2).all()


def test_reads_of_thousands_of_cpgs():
    rng, markers = np.random.default_rng(1), end_to_end(1, 5000)
    atlas = atlas_of(
        markers, {name: [two_state_reads(rng, [share], 5000, 40)] for name, share in (("A", 1), ("B", 0))}
    )
    estimate = model_of("statemix", atlas).estimate(observe(markers, two_state_reads(rng, [0.3], 5000, 200)))
    assert estimate.proportions[0] == pytest.approx(0.3, abs=0.08)
    assert np.isfinite(estimate.more["log_likelihood"])


def test_halves_the_error_on_new_donors(lab):
    truth = [lab.world.plasma(donor) for donor in range(10)]
    samples = [lab.sample(shares, donor) for donor, shares in enumerate(truth)]
    ours, theirs = (
        mean_error(model_of(name, lab.atlas), samples, truth) for name in ("statemix", "celfie-ish")
    )
    assert ours < 0.5 * theirs


def test_matches_celfie_ish_on_its_own_model():
    study = Study(design="n-state", cell_types=10, cpgs=1500, read_length=5, seed=2)
    atlas, truth = study.atlas(), [study.shares(at) for at in range(10)]
    samples = [study.observe(shares, at) for at, shares in enumerate(truth)]
    ours, theirs = (mean_error(model_of(name, atlas), samples, truth) for name in ("statemix", "celfie-ish"))
    assert ours < 1.1 * theirs


@pytest.mark.parametrize("rates", [(0.065, 0.01), (0.005, 0.07)])
def test_a_samples_own_errors_are_measured_and_do_no_harm(lab, rates):
    truth, model = np.array([0.6, 0.3, 0.1, 0, 0, 0]), model_of("statemix", lab.atlas)
    estimate = model.estimate(lab.sample(truth, 0, 60, Assay(167, False, *rates)))
    assert estimate.more["call_error"] == pytest.approx(0.06, abs=0.02)
    np.testing.assert_allclose(estimate.proportions, truth, atol=0.03)
    assert estimate.proportions[3:].max() < 0.01 and not estimate.poor_fit


def test_a_faint_likeness_survives_shrinking():
    rng, target = np.random.default_rng(3), np.arange(240) % 6
    shares = np.where(target == np.arange(6)[:, None], 0.9, 0.02)
    shares[1, target == 0] = 0.07
    atlas = atlas_of(
        end_to_end(240, 5), {str(at): [two_state_reads(rng, row, 5, 40)] for at, row in enumerate(shares)}
    )
    weights, counts = (atlas[name].values.transpose(1, 2, 0) for name in ("state_weights", "state_counts"))
    restored = restore_kinship(weights, counts, model_of("statemix", atlas).marks)
    shrunk, kept = (each[target == 0, 1, 1].mean() for each in (weights, restored))
    assert shrunk + 0.005 < kept == pytest.approx(0.07, abs=0.015)


def test_real_reads(data):
    rng, (blocks, tissues), errors, covered = np.random.default_rng(4), roadmap(data), [], []
    for _ in range(4):
        split, truth = Split(rng, blocks, tissues), rng.dirichlet(np.ones(4), 4)
        samples, model = [split.mixture(shares) for shares in truth], model_of("statemix", split.atlas)
        errors.append(
            [mean_error(each, samples, truth) for each in (model, model_of("celfie-ish", split.atlas))]
        )
        for sample, shares in zip(samples, truth, strict=True):
            more = model.estimate(sample).more
            covered.append((more["ci_low"] <= shares) & (shares <= more["ci_high"]))
    ours, theirs = np.mean(errors, axis=0)
    assert ours < 0.4 * theirs
    assert np.mean(covered) > 0.85


def test_held_out_donors_of_bulk_tissues(data, tmp_path):
    folder = data / "roadmap"
    reference = distdeconv.ingest(folder / "reference.tsv", tmp_path / "reference.zarr")
    for markers in (folder / "blocks.tsv", distdeconv.markers(reference, regions=folder / "blocks.tsv")):
        result = distdeconv.deconvolve(folder / "cohort.tsv", distdeconv.atlas(reference, markers))
        own = np.diag(result["proportion"].sel(cell_type=["Lung", "Pancreas", "Colon"]))
        assert (own >= [0.6, 0.6, 0.25]).all()
        np.testing.assert_allclose(result["proportion"].sum("cell_type"), 1)
