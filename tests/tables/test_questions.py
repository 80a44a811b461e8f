"""Every question to a fit, against brute force over all the solutions of a small table."""

import itertools
import math
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import numpyro
import numpyro.distributions as dist
import oracle
import pandas as pd
import pytest
from folders import TESTS
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import integrate, stats

import ppl_crosscat as cc
from ppl_crosscat.tables.posterior.draws import Draws
from ppl_crosscat.tables.questions import summary
from ppl_crosscat.tables.questions.average import Average
from ppl_crosscat.tables.questions.new_feature import under_new_sort
from ppl_crosscat.tables.questions.predictive import Predictive

NAN = np.nan
CELLS = np.array([[1, 1, 0], [1, NAN, 0], [0, 0, NAN]])
PRIOR = {"alpha_systems": 1.0, "alpha_categories": 0.7, "delta": 0.2}


def evidence(values):
    return math.exp(np.logaddexp.reduce(list(oracle.joint(np.array(values), **PRIOR).values())))


def changed(values, place, value):
    values = np.array(values, float)
    values[place] = value
    return values


def agrees(found, error, expected):
    """Errors come from 8 batches: Student's t with 7 degrees passes 5 once in 600."""
    assert error < 0.02 * max(1, abs(expected))
    assert found == approx(expected, abs=5 * error + 1e-9)


def by_draws(fit):
    """An exact fit's independent draws, as if chains had made them."""
    sampled = replace(fit, exact=None)
    vars(sampled)["diagnostics"] = fit.diagnostics
    return sampled


@pytest.fixture(params=["exact", "by draws"])
def weighed(request, monkeypatch):
    """An exact fit, or one whose draws are all the solutions at their posterior weights."""

    def install(fit, posterior):
        if request.param == "exact":
            return fit
        add, weight = Average.add, [0.0]

        def draws(self, work=0):
            for (systems, sorts), chance in posterior.items():
                weight[0] = math.log(chance * len(posterior))
                yield 0, Draws(np.array(systems), np.array(sorts), np.zeros(()))

        def weighted(self, batch, value=1.0, log_weight=0.0):
            add(self, batch, value, log_weight + weight[0])

        monkeypatch.setattr(Predictive, "draws", draws)
        monkeypatch.setattr(Average, "add", weighted)
        return by_draws(fit)

    return install


@pytest.fixture(scope="module")
def fit():
    return cc.fit(CELLS, "crosscat", PRIOR, method="exact")


@pytest.fixture(scope="module")
def posterior():
    return oracle.posterior(CELLS, **PRIOR)


def test_missing_cells(fit, posterior, weighed):
    fit = weighed(fit, posterior)
    found = cc.impute(fit)
    assert list(found.index) == [("object2", "feature2"), ("object3", "feature3")]
    for place, row in zip([(1, 1), (2, 2)], found.itertuples(), strict=True):
        assert row.chances[1] == approx(evidence(changed(CELLS, place, 1)) / evidence(CELLS))
        assert row.probability == max(row.chances.values()) == row.chances[row.value]
    assert cc.fill(fit.table, found).iloc[1, 1] == found["value"].iloc[0]


def test_a_new_object(fit, posterior, weighed):
    fit = weighed(fit, posterior)
    rows = [[1, NAN, NAN], [0, 1, 1]]
    whole = np.array([evidence([*CELLS, row]) for row in rows])
    scores = cc.log_probability(fit, rows)["log_probability"].to_numpy()
    assert scores == approx(np.log(whole / evidence(CELLS)))
    row = cc.predict(fit, {"feature1": "yes"}, ["feature3"]).iloc[0]
    assert row.chances[1] == approx(evidence([*CELLS, [1, NAN, 1]]) / whole[0])


def test_the_stated_errors_are_calibrated():
    expected = evidence(changed(CELLS, (1, 1), 1)) / evidence(CELLS)
    fits = (cc.fit(CELLS, "crosscat", PRIOR, method="exact", draws=24, seed=i) for i in range(40))
    rows = [cc.impute(by_draws(fit), "object2").iloc[0] for fit in fits]
    misses = np.array([(row.chances[1] - expected) / row.error for row in rows])
    assert stats.kstest(misses, stats.t(7).cdf).pvalue > 0.001
    assert stats.kstest(4 * misses, stats.t(7).cdf).pvalue < 0.001


@pytest.mark.parametrize("source", [replace, by_draws], ids=["exact", "by draws"])
def test_simulated_objects(fit, source):
    cells = cc.sample_objects(source(fit), 1000, {"feature1": 1}).to_numpy()
    whole = evidence([*CELLS, [1, NAN, NAN]])
    rows = [(1, *rest) for rest in itertools.product([0, 1], repeat=2)]
    chances = {row: evidence([*CELLS, row]) / whole for row in rows}
    assert oracle.goodness_of_fit(map(tuple, cells), chances) > 0.001
    assert oracle.goodness_of_fit(map(tuple, cells[:, [0, 2, 1]]), chances) < 0.001


def test_property_induction(fit, posterior, weighed):
    fit = weighed(fit, posterior)
    found, wider = cc.induce(fit, "object1", ["object3"]), np.column_stack([CELLS, [1, NAN, 0]])
    expected = evidence(changed(wider, (1, 3), 1)) / evidence(wider)
    assert found.objects["probability"].to_dict() == approx({"object2": expected})
    solutions = oracle.posterior(wider, **PRIOR).items()
    alone = sum(p for (systems, _), p in solutions if systems.count(systems[3]) == 1)
    assert found.systems.at["its own", "probability"] == approx(alone)
    beside = sum(p for (z, _), p in solutions if z[1] == z[3])
    assert found.features.at["feature2", "probability"] == approx(beside)
    assert found.systems["probability"].sum() == approx(1)


def test_induction_keeps_to_the_most_systems_allowed():
    capped = cc.fit(CELLS, "crosscat", PRIOR, method="exact", max_systems=1, draws=5)
    assert cc.induce(capped, "object1").systems.at["its own", "probability"] == 0


def test_surprise_has_no_units_under_a_users_own_prior():
    def measured(table, unit):
        systems = cc.partition("system", table.features, cc.SingleGroup())
        categories = cc.partition("category", table.objects, cc.SingleGroup(), systems)
        cc.observe("cells", table, cc.Normal(0, unit), systems, categories)

    doses = np.repeat([[2], [5]], [4, 3], axis=0)
    fits = (cc.fit(doses * x, measured, {"unit": x}, method="exact", draws=1) for x in (1, 1000))
    grams, milligrams = (cc.surprises(fit)["bits"].to_numpy() for fit in fits)
    assert grams == approx(milligrams)


@pytest.mark.parametrize("prior", [cc.PitmanYor(0.6, 0.3), cc.FiniteDirichlet(2, 1.5)], ids=repr)
def test_a_new_systems_sorts_are_summed_exactly(prior):
    def seated(sort):
        sizes, chance = Counter([0]), 1.0
        for label in sort[1:]:
            weights = {k: prior.join(n) for k, n in sizes.items()} | {
                len(sizes): prior.open(len(sizes))
            }
            chance *= weights[label] / sum(weights.values())
            sizes[label] += 1
        return chance

    marginals = np.random.default_rng(0).random((4, 3))
    marginals[0, 0], cells = 1, np.array([1, 1, 1, 0, 0])
    expected = sum(
        seated(sort)
        * math.prod(
            marginals[cells[np.equal(sort, k)].sum(), (1 - cells)[np.equal(sort, k)].sum()]
            for k in set(sort)
        )
        for sort in oracle.partitions(5)
    )
    assert under_new_sort(prior, marginals)[3, 2] == approx(expected)


def known(table):
    prior = cc.DirichletProcess(0.7)
    systems = cc.partition("system", table.features, cc.DirichletProcess(1.0))
    apart = cc.Known({"object1": "a", "object2": "b"}, prior, feature="feature1")
    categories = cc.partition("category", table.objects, apart, systems)
    cc.observe("cells", table, cc.BetaBernoulli(0.2), systems, categories)


@pytest.mark.parametrize("labelled", [False, True])
def test_surprising_cells(fit, weighed, labelled):
    def joint(values):
        scores = oracle.joint(values, **PRIOR).items()
        return {k: math.exp(x) for k, x in scores if not (labelled and k[1][0][1] == 0)}

    whole = sum(joint(CELLS).values())
    fit = cc.fit(CELLS, known, method="exact") if labelled else fit
    found = cc.surprises(weighed(fit, {k: x / whole for k, x in joint(CELLS).items()}))
    assert len(found) == 7 and found["bits"].is_monotonic_decreasing
    for (name, feature), bits in found["bits"].items():
        without = changed(CELLS, (int(name[-1]) - 1, int(feature[-1]) - 1), NAN)
        assert bits == approx(math.log2(sum(joint(without).values()) / whole))


def test_dependence_and_similarity(fit, posterior, weighed):
    def information(systems, sorts):
        if systems[0] != systems[2]:
            return 0.0
        sort, joint = np.array(sorts[systems[0]]), np.zeros((2, 2))
        for k in range(sort.max() + 2):
            counts = [[(CELLS[sort == k, f] == v).sum() + 0.2 for v in (0, 1)] for f in (0, 2)]
            joint += (
                ((sort == k).sum() or 0.7) / 3.7 * np.outer(*(c / sum(c) for c in np.array(counts)))
            )
        return (joint * np.log2(joint / np.outer(joint.sum(1), joint.sum(0)))).sum()

    bits = cc.dependence(weighed(fit, posterior)).at[("feature1", "feature3"), "bits"]
    assert bits == approx(sum(p * information(*each) for each, p in posterior.items()))
    row = cc.dependence(fit).loc["feature1", "feature3"]
    assert row.same_system == approx(sum(p for (z, _), p in posterior.items() if z[0] == z[2]))
    alike = sum(p for (z, sorts), p in posterior.items() if sorts[z[2]][0] == sorts[z[2]][1])
    assert cc.similar_to(fit, "object1", "feature3")["object2"] == approx(alike)


def distance(first, second, loss):
    if loss == "binder":
        pairs = itertools.combinations(zip(first, second, strict=True), 2)
        return np.mean([(a == b) != (c == d) for (a, c), (b, d) in pairs])
    one, other, both = (
        stats.entropy(list(Counter(x).values()), base=2)
        for x in (first, second, zip(first, second, strict=True))
    )
    return 2 * both - one - other


@pytest.mark.parametrize("loss", ["vi", "binder"])
def test_the_summary_has_the_least_expected_loss(fit, posterior, loss):
    def least(n, chances):
        return min(
            sum(p * distance(c, x, loss) for x, p in chances.items()) for c in oracle.partitions(n)
        )

    found, systems, sorts = cc.summarise(fit, loss), defaultdict(float), defaultdict(float)
    members = [fit.table.features.index(name) for name in found.systems[0].features]
    for (z, all_sorts), p in posterior.items():
        systems[z] += p
        for feature in members:
            sorts[all_sorts[z[feature]]] += p / len(members)
    expected = [least(3, systems), least(3, sorts)]
    assert found.exact and found.expected[:2] == approx(expected)
    # A loss has a standard deviation below 0.7, and there are 4,000 independent draws.
    assert cc.summarise(by_draws(fit), loss).expected[:2] == approx(expected, abs=0.035)


@given(
    st.lists(st.sampled_from(oracle.partitions(5)), min_size=1, max_size=5),
    st.sampled_from(["vi", "binder"]),
)
def test_no_partition_beats_the_summary(partitions, loss):
    labels, expected = summary.least_loss(np.array(partitions), np.ones(len(partitions)), loss)
    assert expected == approx(np.mean([distance(labels, x, loss) for x in partitions]), abs=1e-9)
    target = summary._Target(
        np.array(partitions), np.ones(len(partitions)) / len(partitions), summary._TERMS[loss]
    )
    assert expected <= min(target.loss(np.array(x)) for x in oracle.partitions(5)) + 1e-9


@pytest.mark.parametrize("loss", ["vi", "binder"])
def test_the_search_finds_a_partition_that_no_draw_has(loss):
    rng, truth = np.random.default_rng(0), np.arange(60) % 3
    noisy = np.where(rng.random((200, 60)) < 0.15, rng.integers(4, size=(200, 60)), truth)
    assert (summary.least_loss(noisy, np.ones(200), loss)[0] == truth).all()


@pytest.mark.slow
def test_added_objects_are_sampled_with_the_rest(tmp_path):
    cc.fit(CELLS[:2], "crosscat", PRIOR, method="exact").save(tmp_path / "fit.nc")
    longer = cc.add_objects(cc.load(tmp_path / "fit.nc"), CELLS[2:], warmup=100, draws=4000)
    assert longer.table.objects[-1] == "object3" and longer.diagnostics.converged
    draws = longer.run.draws.flat()[::4]
    outcomes = map(oracle.solution, draws.systems, draws.categories)
    assert oracle.goodness_of_fit(outcomes, oracle.posterior(CELLS, **PRIOR)) > 0.001


MIXED = pd.DataFrame(
    {
        "hue": ["red", "red", "tan", "blue", None],
        "mass": [1.0, 1.4, 7.0, NAN, 6.0],
        "legs": [4, 4, 2, 2, 2],
    },
    list("abcde"),
)
TYPES = {"hue": "categorical", "legs": "categorical"}


class Mixed:
    """The priors that the manual states for typed columns, one cell at a time."""

    centre, spread = MIXED["mass"].mean(), MIXED["mass"].std(ddof=0)

    @classmethod
    def next_mass(cls, seen):
        n, weight, scale = len(seen), 0.04, 0.2 * cls.spread
        gap = np.mean(seen) - cls.centre if n else 0
        squares = 2 * scale**2 + (n * np.var(seen) if n else 0) + weight * n / (weight + n) * gap**2
        width = math.sqrt(squares / (2 + n) * (1 + 1 / (weight + n)))
        return 2 + n, cls.centre + n * gap / (weight + n), width

    @classmethod
    def chance(cls, name, cell, seen):
        if name == "mass":
            dof, middle, width = cls.next_mass(seen)
            scale = (
                math.gamma((dof + 1) / 2) / math.gamma(dof / 2) / math.sqrt(dof * math.pi) / width
            )
            return scale * (1 + ((cell - middle) / width) ** 2 / dof) ** (-(dof + 1) / 2)
        n = {"hue": 3, "legs": 2}[name]
        delta = 0.5 / n
        return (seen.count(cell) + delta) / (len(seen) + n * delta)

    @classmethod
    def fits(cls, frame):
        """Each sort's prior, and each feature's probability under it."""
        sorts, columns = oracle.partitions(len(frame)), frame.to_dict("list")
        fits = np.ones((len(sorts), 3))
        for (i, sort), (j, name) in itertools.product(enumerate(sorts), enumerate(frame)):
            seen = defaultdict(list)
            for cell, label in zip(columns[name], sort, strict=True):
                if not pd.isna(cell):
                    fits[i, j] *= cls.chance(name, cell, seen[label])
                    seen[label].append(cell)
        return sorts, np.exp([oracle.log_crp(sort, 0.5) for sort in sorts]), fits

    @classmethod
    def evidence(cls, frame):
        _, prior, fits = cls.fits(frame)
        return sum(
            math.exp(oracle.log_crp(z, 0.5))
            * math.prod(prior @ fits[:, np.equal(z, s)].prod(1) for s in set(z))
            for z in oracle.partitions(3)
        )

    @classmethod
    def with_cell(cls, place, value, frame=MIXED):
        frame = frame.astype(object)
        frame.loc[place] = value
        return cls.evidence(frame)


@pytest.fixture(scope="module")
def mixed():
    return cc.fit(cc.read_table(MIXED, types=TYPES), method="exact")


def test_typed_columns_have_the_stated_priors(mixed):
    assert mixed.log_evidence == approx(math.log(Mixed.evidence(MIXED)))
    grams = cc.read_table(MIXED.assign(mass=MIXED["mass"] * 1000 - 273), types=TYPES)
    other = cc.fit(grams, method="exact")
    pd.testing.assert_frame_equal(other.same_category(), mixed.same_category())
    assert other.log_evidence == approx(mixed.log_evidence - 4 * math.log(1000))


@pytest.mark.parametrize("source", [replace, by_draws], ids=["exact", "by draws"])
def test_questions_about_labels_and_numbers(mixed, source):
    mixed = source(mixed)
    whole, found = Mixed.evidence(MIXED), cc.impute(mixed)
    hue, mass = found.loc["e", "hue"], found.loc["d", "mass"]
    agrees(hue.probability, hue.error, Mixed.with_cell(("e", "hue"), hue.value) / whole)
    for share, quantile in ((0.05, mass.low), (0.5, mass.value), (0.95, mass.high)):
        below = integrate.quad(
            lambda x: Mixed.with_cell(("d", "mass"), x), -np.inf, quantile, epsrel=1e-3, epsabs=0
        )[0]
        # At least the 1,000 draws are independent.
        sampling = 0 if mixed.exact else 4 * math.sqrt(share * (1 - share) / 1000)
        assert below / whole == approx(share, abs=max(sampling, 0.002))  # the manual's figure
    longer = pd.concat([MIXED, pd.DataFrame({"mass": [1.2]}, ["f"])])
    agrees(
        *cc.log_probability(mixed, {"MASS": "1,2"}).iloc[0],
        math.log(Mixed.evidence(longer) / whole),
    )
    legs = cc.predict(mixed, {"mass": 1.2}).loc["new1", "legs"]
    agrees(
        legs.chances[4],
        legs.error,
        Mixed.with_cell(("f", "legs"), 4, longer) / Mixed.evidence(longer),
    )
    odd = cc.surprises(mixed).loc["c", "mass"]
    agrees(
        odd.bits, odd.error, math.log2(Mixed.with_cell(("c", "mass"), NAN) / whole / Mixed.spread)
    )
    assert set(cc.sample_objects(mixed, 50, {"legs": 2}, draws=50)["hue"]) == {"blue", "red", "tan"}


def test_the_information_between_a_label_and_a_number():
    table = cc.read_table(MIXED, types=TYPES)
    sorts, prior, fits = Mixed.fits(MIXED)
    grid = Mixed.centre + np.sinh(np.linspace(-9, 9, 4001))

    def information(sort):
        joint = 0
        for k in range(max(sort) + 2):
            own = MIXED[np.equal(sort, k)]
            density = stats.t.pdf(grid, *Mixed.next_mass(list(own["mass"].dropna())))
            chances = [Mixed.chance("legs", x, list(own["legs"])) for x in (2, 4)]
            joint += (len(own) or 0.5) / 5.5 * np.outer(chances, density * np.gradient(grid))
        return (joint * np.log2(joint / np.outer(joint.sum(1), joint.sum(0)))).sum()

    expected = np.average(list(map(information, sorts)), weights=prior * fits.prod(1))
    row = cc.dependence(cc.fit(table, "single_system", method="exact"), ["legs", "mass"]).iloc[0]
    assert row.bits == approx(expected, abs=5 * row.error + 0.005)  # the manual's figure


def test_the_reason_counts_the_category():
    cells = pd.DataFrame([[1] * 6 + ["red"]] * 5 + [[0] * 6 + ["tan"]] * 3).rename(columns=str)
    cells.iloc[7, 6] = None
    row = cc.impute(cc.fit(cells, "single_system", method="exact"), draws=100).iloc[0]
    assert (row.value, row.system, row.category) == ("tan", 1, 2)
    assert row.reason == "2 of 2 other members have tan"


def learned(table):
    delta = numpyro.sample("delta", dist.Gamma(2, 4))
    systems = cc.partition("system", table.features, cc.SingleGroup())
    categories = cc.partition("category", table.objects, cc.DirichletProcess(0.7), systems)
    cc.observe("cells", table, cc.ByType(delta), systems, categories)


@pytest.mark.slow
def test_learned_values_are_averaged_over():
    def total(values):
        def at(delta):
            scores = oracle.joint(values, alpha_systems=0, alpha_categories=0.7, delta=delta)
            return stats.gamma.pdf(delta, 2, scale=1 / 4) * np.exp(list(scores.values())).sum()

        return integrate.quad(at, 0, 8)[0]

    fit, wider = cc.fit(CELLS, learned), np.column_stack([CELLS, [1, NAN, 0]])
    row = cc.impute(fit).iloc[0]
    agrees(row.chances[1], row.error, total(changed(CELLS, (1, 1), 1)) / total(CELLS))
    found = cc.induce(fit, "object1", "object3").objects.loc["object2"]
    agrees(*found, total(changed(wider, (1, 3), 1)) / total(wider))


@pytest.mark.parametrize(
    ("question", "message"),
    [
        (lambda fit: cc.predict(fit, {"mas": 1}), "Did you mean 'mass'"),
        (lambda fit: cc.predict(fit, {"hue": "pink"}), "one of blue, red, tan"),
        (lambda fit: cc.predict(fit, {"legs": 3}), "column 'legs': the fit allows 2, 4, and not 3"),
        (lambda fit: cc.predict(fit, {"mass": "yes"}), "'mass' is a number"),
        (lambda fit: cc.predict(fit, [{"weight": 1.5, "legs": 2}]), "no feature named 'weight'"),
        (lambda fit: cc.log_probability(fit, [[1, 2]]), "need all 3"),
        (lambda fit: cc.induce(fit, ["a"], ["a"]), "both have and lack"),
        (lambda fit: cc.induce(fit), "from 1 to 60"),
        (lambda fit: cc.impute(fit, ["z"]), "no object named 'z'"),
        (lambda fit: cc.add_objects(fit, MIXED), "both named 'a'"),
        (lambda fit: cc.summarise(fit, "map"), "'vi' or 'binder'"),
        (lambda fit: cc.impute(fit.table), "needs a fit"),
    ],
)
def test_a_bad_question_is_refused(mixed, question, message):
    with pytest.raises(cc.InputError, match=message):
        question(mixed)


def test_answers_from_chains_that_did_not_converge_come_with_a_warning():
    short = cc.fit(CELLS, "crosscat", PRIOR, warmup=100, draws=5)
    with pytest.warns(cc.ConvergenceWarning, match="cannot be judged"):
        assert len(cc.impute(short)) == 2


CASES = TESTS / "cases"


def test_an_exact_fit_imputes_exactly():
    row = cc.impute(cc.fit(CASES / "exact_fit_gap.csv", method="exact", draws=3)).iloc[0]
    assert (row.value, row.error) == (0, 0) and row.chances[1] == approx(0.492944, abs=1e-6)


@pytest.mark.parametrize("model", ["single_system", "independent", "complete_attention"])
def test_other_exact_fits_impute_by_their_evidence(model):
    def fitted(values):
        return cc.fit(values, model, method="exact", draws=2)

    expected = fitted(changed(CELLS, (1, 1), 1)).log_evidence - fitted(CELLS).log_evidence
    assert cc.impute(fitted(CELLS)).iloc[0].chances[1] == approx(math.exp(expected))


@pytest.mark.parametrize(
    ("model", "most"), [("crosscat", 2), ("single_system", None), ("independent", None)]
)
def test_other_exact_fits_predict_and_induce_by_their_evidence(model, most):
    def fitted(values):
        return cc.fit(np.array(values), model, method="exact", draws=2, max_systems=most)

    fit, wider = fitted(CELLS), np.column_stack([CELLS, [1, NAN, 0]])
    expected = fitted([*CELLS, [0, 1, 1]]).log_evidence - fit.log_evidence
    assert list(cc.log_probability(fit, [[0, 1, 1]]).iloc[0]) == approx([expected, 0])
    expected = fitted(changed(wider, (1, 3), 1)).log_evidence - fitted(wider).log_evidence
    assert list(cc.induce(fit, "object1", "object3").objects.iloc[0]) == approx(
        [math.exp(expected), 0]
    )


@pytest.mark.slow
def test_a_number_with_two_humps_is_imputed_in_one_for_every_seed():
    fits = [cc.fit(CASES / "two_humps.csv", method="exact", seed=seed) for seed in range(4)]
    rows = [cc.impute(fit, seed=i).iloc[0] for i, fit in enumerate([*fits, *map(by_draws, fits)])]
    for row in rows:
        assert list(row.chances) == approx([10.2, 49.8], abs=0.3)
        assert list(row.chances.values()) == approx([0.5, 0.5], abs=4 * 0.016)  # 1,000 draws
        assert row.value == approx(rows[0].value, abs=0.05) and row.value == min(row.chances)
        assert row.reason.count("about") == 2
    assert cc.impute(fits[0], seed=9).iloc[0].value == rows[0].value


def test_a_count_has_the_quantiles_of_its_negative_binomial():
    table = cc.read_table([[3], [7], [4], [NAN]], types={"feature1": "count"})
    row = cc.impute(cc.fit(table, "independent", method="exact", draws=1)).iloc[0]
    rate = 3 + 3 / 14
    expected = stats.nbinom(1 + 14, rate / (rate + 1)).ppf([0.05, 0.5, 0.95])
    assert [row.low, row.value, row.high] == list(expected) and not row.chances
