"""Which account explains people's ratings of inductive arguments? (Han et al. 2024, Experiment 2)

    PPL_CROSSCAT_DATA=FOLDER python inference/induction.py [ranks] [evidence]

An account is fitted to the Leuven features of 30 mammals, or of 30 birds. Half of the arguments
choose its theta and delta, and the other half score it.
"""

import argparse
import itertools
import warnings
from functools import cache

import numpy as np
import pandas as pd
from mixing import public

import ppl_crosscat as cc

DOMAINS = {"Mammals": "mammal", "Birds": "bird"}
MODELS, DELTAS, THETAS = ("crosscat", "single_system"), (0.05, 0.25, 1.0), (0, 0.25, 0.5, 0.75, 1)
KINDS = ["domain", "conclusion_type", "single_premise"]


@cache
def table_of(domain):
    animals = public(f"leuven/similarity_{DOMAINS[domain]}.csv").index
    cells = public("leuven/animals_category_features.csv").loc[animals] >= 2
    return cells.loc[:, cells.nunique() > 1]


@cache
def fitted(domain, model):
    fit = cc.fit(table_of(domain), model)
    print(
        f"{model} on {domain}, {fit.table.shape}: converged {fit.diagnostics.converged}", flush=True
    )
    return fit


def read_arguments():
    names = public("han2024/leuven_names.csv")["leuven_exemplar"].to_dict()
    frame = public("han2024/arguments.csv").query("is_control == 0 and domain in @DOMAINS")
    premises = [[names[x] for x in each.split(";")] for each in frame["premises"]]
    return frame.assign(
        premises=premises,
        conclusion=frame["conclusion"].map(lambda x: names.get(x, "all")),
        single_premise=[len(x) == 1 for x in premises],
        held_out=np.random.default_rng(0).permutation(len(frame)) % 2 == 1,
    )


def strengths_of(frame, model, delta):
    fit = fitted(frame["domain"].iloc[0], model)
    pairs, groups = frame[["premises", "conclusion"]], {"all": fit.table.objects}
    return cc.argument_strengths(fit, pairs, groups, delta=delta, draws=400)


def nearest_premise(row):
    """The cosine of the features, averaged over a general conclusion's animals."""
    cells = table_of(row["domain"]).astype(float)
    unit = cells.div(np.linalg.norm(cells, axis=1), axis=0)
    nearest = (unit @ unit.loc[row["premises"]].T).max(axis=1)
    return nearest.mean() if row["conclusion"] == "all" else nearest[row["conclusion"]]


def spearman(frame, predicted):
    """By kind of argument, for each column of `predicted`."""
    groups = frame.groupby(KINDS)["average_ranking"]
    each = {kind: predicted.loc[x.index].corrwith(x, method="spearman") for kind, x in groups}
    return pd.DataFrame(each).T.rename_axis(KINDS)


def ranks(frame):
    predicted, domains = {}, [x for _, x in frame.groupby("domain")]
    for model, delta in itertools.product(MODELS, DELTAS):
        each = [(x.index, strengths_of(x, model, delta)) for x in domains]
        for theta in THETAS:
            predicted[model, delta, theta] = pd.concat(pd.Series(s(theta), i) for i, s in each)
    predicted = pd.DataFrame(predicted)
    trained = spearman(frame[~frame["held_out"]], predicted).mean()
    print("Mean Spearman correlation on the first half:", trained.unstack().round(3), sep="\n")
    chosen = {x: predicted[x][trained[x].idxmax()] for x in MODELS}
    chosen["nearest premise"] = frame.apply(nearest_premise, axis=1)
    chosen["similarity-coverage"] = frame["human_scm"]
    scores = spearman(frame[frame["held_out"]], pd.DataFrame(chosen))
    published = public("han2024/published_fits.csv").reset_index().set_index(KINDS)
    scores["published, on all"] = published["scm_spearman"]
    print("On the held-out half:", scores.round(2).to_string(), scores.mean().round(3), sep="\n")


def evidence(frame):
    """Of the mean ratings of the specific arguments, with no setting chosen."""
    for domain, own in frame.query("conclusion_type == 'Specific'").groupby("domain"):
        accounts = {}
        for model in MODELS:
            strengths = strengths_of(own, model, None)
            for name, theta in {"weak": 0, "strong": 1, "mixed": None}.items():
                accounts[f"{model}, {name}"] = cc.argument_ratings(strengths, (0, 100), theta)
        comparison = cc.compare(own[["average_rating"]].reset_index(drop=True), accounts)
        print(domain, cc.describe_comparison(comparison), sep="\n")
        print(comparison.evidence["crosscat, mixed"].fit.learned().round(2), flush=True)


def main():
    parts = {part.__name__: part for part in (ranks, evidence)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help="ranks or evidence; by default both"
    )
    warnings.simplefilter("once", cc.ConvergenceWarning)
    for name in parser.parse_args().parts or parts:
        parts[name](read_arguments())


if __name__ == "__main__":
    main()
