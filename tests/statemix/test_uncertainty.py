import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.stats import norm

from distdeconv.models.solver import solve
from distdeconv.models.uncertainty import Profile, summarise
from pipelines.benchmarks.trials import observe
from tests.statemix.cases import STATE_VARIABLES, model_of, with_share

MODELS = ["statemix", "celfie-ish", "epistate", "celfeer", "celfie", "celfie-sum"]


def profile_of(matrix, weights):
    """All rows are at one marker of a flawless atlas, so nothing is added to the reads' own noise."""
    estimate = solve(matrix, weights).proportions
    return Profile.of(matrix, weights, np.zeros(len(weights), int), estimate, np.zeros(1))


def scores(model, samples):
    estimates = [model.estimate(each) for each in samples]
    more = {name: np.array([each.more[name] for each in estimates]) for name in estimates[0].more}
    return more | {"proportion": np.array([each.proportions for each in estimates])}


@pytest.mark.parametrize("rare_reads", [0, 6, 12, 40])
def test_agrees_with_the_exact_profile_likelihood(rare_reads):
    matrix, weights = np.eye(3) * 0.97 + 0.01, np.array([rare_reads, 200.0, 300.0])
    profile = profile_of(matrix, weights)
    doubt, best = summarise(profile), weights @ np.log(matrix @ profile.estimate)

    def root_ratio(share):
        def loss(split):
            return -weights @ np.log(matrix @ [share, (1 - share) * split, (1 - share) * (1 - split)])

        return np.sqrt(max(2 * (best + minimize_scalar(loss, bounds=(0, 1)).fun), 0))

    assert root_ratio(doubt["ci_high"][0]) == pytest.approx(1.96, abs=0.1)
    if doubt["ci_low"][0] > 0:
        assert root_ratio(doubt["ci_low"][0]) == pytest.approx(1.96, abs=0.1)
    if rare_reads:
        assert norm.isf(doubt["p_present"][0]) == pytest.approx(root_ratio(0), rel=0.1)
    else:
        assert doubt["p_present"][0] == 1


def test_with_no_background_the_limit_is_a_few_reads():
    doubt = summarise(profile_of(np.array([[1e-12, 1.0]]), np.array([1000.0])))
    assert 3 <= 1000 * doubt["detection_limit"][0] < 7


def test_identical_types_cannot_be_told_apart():
    doubt = summarise(profile_of(np.array([[0.9, 0.9, 0.1], [0.1, 0.1, 0.9]]), np.array([500.0, 500.0])))
    assert (doubt["ci_low"][:2] == 0).all() and (doubt["ci_high"][:2] >= 0.5).all()
    assert (doubt["p_present"][:2] > 0.05).all() and doubt["p_present"][2] < 1e-6


@pytest.fixture(scope="module")
def cohort(lab):
    rng = np.random.default_rng(0)
    truth = np.array([with_share(rng.dirichlet(np.ones(6)), donor % 6, 0) for donor in range(30)])
    return truth, [lab.sample(shares, donor) for donor, shares in enumerate(truth)]


@pytest.mark.parametrize(
    ("name", "imported"), [*((name, False) for name in MODELS), *((name, True) for name in MODELS[1:])]
)
def test_intervals_cover_and_absent_types_are_not_claimed(lab, cohort, name, imported):
    (truth, samples), atlas = cohort, lab.atlas.drop_vars(STATE_VARIABLES * imported)
    found = scores(model_of(name, atlas), samples)
    assert ((found["ci_low"] <= found["proportion"]) & (found["proportion"] <= found["ci_high"])).all()
    assert ((found["ci_low"] <= truth) & (truth <= found["ci_high"])).mean() > (0.85 if imported else 0.9)
    assert np.median(found["ci_high"] - found["ci_low"]) < 0.12
    assert (found["p_present"][truth == 0] < 0.05).mean() < 0.15
    assert (found["p_present"][truth > 0.15] < 0.05).all()
    assert (found["unexplained"] > 0).mean() <= 0.05


def test_depth_does_not_hide_donor_variation(lab):
    truth = np.array([0.5, 0.2, 0.1, 0.1, 0.05, 0.05])
    found = scores(model_of("statemix", lab.atlas), [lab.sample(truth, donor, 200) for donor in range(4)])
    assert ((found["ci_low"] <= truth) & (truth <= found["ci_high"])).mean() > 0.8


def test_a_share_at_the_detection_limit_is_found(lab):
    model, blank = model_of("statemix", lab.atlas), np.array([0.5, 0.3, 0.2, 0, 0, 0])
    limits = [
        np.median(
            scores(model, [lab.sample(blank, donor, depth) for donor in range(6)])["detection_limit"][:, 4]
        )
        for depth in (3, 15)
    ]
    assert limits[1] < limits[0] / 2
    powers = [
        (
            scores(model, [lab.sample(with_share(blank, 4, share), donor) for donor in range(25)])[
                "p_present"
            ][:, 4]
            < 0.05
        ).mean()
        for share in (limits[1], limits[1] / 8)
    ]
    assert powers[0] > 0.8 and powers[1] < 0.6


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("n_types", [1, 2, 6])
def test_a_few_reads_give_finite_answers(lab, name, n_types):
    model, reads = model_of(name, lab.atlas.isel(cell_type=slice(n_types))), lab.reads(0, 0, 1)
    for rows in (np.argsort(-reads.lengths)[:3], np.arange(reads.n_rows)):
        found = scores(model, [observe(lab.markers, reads.take(rows))])
        for column in ("ci_low", "ci_high", "p_present", "detection_limit"):
            assert ((found[column] >= 0) & (found[column] <= 1)).all()
        assert (found["ci_low"] <= found["proportion"]).all() and (
            found["proportion"] <= found["ci_high"] + 1e-9
        ).all()
