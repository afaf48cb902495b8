"""Wang et al. (2019), Figures 1 to 4: training share, rank, the shared penalty, and time.

Each part prints its figures, and a verdict on each of the paper's claims about them.
"""

from dataclasses import replace
from functools import partial
from time import process_time

import numpy as np

from benchmarks.common import mean_and_error, parse_parts
from benchmarks.experiment import Experiment, experiment_parser
from benchmarks.papers.trials import quietly, trial
from benchmarks.papers.verdicts import AHEAD, COMPARABLE, FAR_AHEAD, NOT_BEHIND, Lead, every
from benchmarks.papers.wang_methods import (
    LAMBDAS,
    METHODS,
    low_rank_methods,
    mt_bml,
    projected_subgradient,
)
from benchmarks.suite import CASES

DATA_SETS = {"Isolet": "isolet", "CoIL": "coil", "Letter": "letter", "USPS": "usps"}
SHARES = FEW, MANY = 0.1, 0.5
RANKS = {"Letter": (5, 15, 30, 110, 128), "USPS": (5, 15, 30, 64)}
RIVAL_RANKS = (5, 30)
TUNING_SEED = 1000
MULTITASK = ("mt-LMNN", "mt-GPML", "mt-SCML")
RIVALS = ("BoostMetric", "st-LMNN", *MULTITASK)
# For times, a lead is the base 2 logarithm of their ratio.
UP_TO_TWICE, OVER_TWICE = (0.0, 1.0), (1.0, np.inf)
UNTESTED = {
    "Lemmas 1 and 2, Theorems 1 and 2, Corollary 1, and Remarks 1, 2 and 4": (
        "they are mathematics, which the tests check. Both theorems need a correction"
    ),
    "sharing works when the performance gap is small (Remark 3)": (
        "it concerns a bound for the hinge learner, and the paper has no experiment on it"
    ),
    "an update costs O(T·d²), and SROMU O(d·k)": "they are counts of operations",
}


class Study(Experiment):
    """An experiment whose methods are tuned on a split of their own."""

    def __init__(self, options):
        super().__init__(options)
        self.splits = dict(zip(SHARES, options.splits, strict=True))
        self.rank_share = options.rank_share
        self.sets = {
            FEW: list(DATA_SETS),
            MANY: [name for name in DATA_SETS if name in ("Isolet", *options.large)],
        }

    def errors(self, settings, name, share, seeds=None):
        """Return each setting's error on each split."""
        case = replace(CASES[DATA_SETS[name]], train_rows=share)
        groups = {
            seed: [(self.capped(setting), case, seed, self.data) for setting in settings]
            for seed in seeds or self.seeds[: self.splits[share]]
        }
        return np.transpose(list(self.run(trial, groups).values()))

    def tuned(self, grid, name, share):
        """Return the best setting. A grid is ranked on few rows, and its best two on more."""
        grid = self.cut(grid)
        for rows, kept in {FEW: 2, share: 1}.items():
            if len(grid) > kept:
                errors = self.errors(grid, name, rows, [TUNING_SEED])[:, 0]
                grid = [grid[index] for index in np.argsort(errors, kind="stable")[:kept]]
        return grid[0]

    def tuned_errors(self, grid, name, share):
        return self.errors([self.tuned(grid, name, share)], name, share)[0]

    def by_share(self, shares=SHARES):
        """Return {(data set, method, share): the error on each split}."""
        return {
            (name, method, share): self.tuned_errors(grid, name, share)
            for share in shares
            for name in self.sets[share]
            for method, grid in METHODS.items()
        }

    def capped(self, setting):
        """Stop a setting after a few iterations in quick mode."""
        if self.quick and setting.learner != "Euclidean":
            return setting._replace(options=setting.options | {"max_iter": 3})
        return setting

    def publish(self, name, found, labels, claims, more=(), **options):
        """Write the tables, chart and verdicts of {(panel, curve, x): values}."""
        panels = {}
        for (panel, curve, x), values in found.items():
            panels.setdefault(panel, {}).setdefault(curve, {})[x] = values
        self.write_tables(name, [*tables(panels, labels[0]), *more, verdict_table(claims)])
        self.write_figure(name, panels, *labels, **options)


def tables(panels, x_label):
    for name, curves in panels.items():
        xs = list(next(iter(curves.values())))
        rows = [
            (curve, *(mean_and_error(points[x], 2) if x in points else "" for x in xs))
            for curve, points in curves.items()
        ]
        yield [(f"{name}, by {x_label}", *xs), *rows]


def verdict_table(claims):
    """Judge {claim: (the range that it asserts, {case: paired differences})}."""
    rows = [("claim", "verdict", "cases: yes, undecided, no", "the least favourable case")]
    for claim, (asserted, cases) in claims.items():
        leads = {case: Lead.of(differences) for case, differences in cases.items()}
        verdicts = {case: lead.verdict(asserted) for case, lead in leads.items()}
        overall = every(verdicts.values())
        counts = ", ".join(str([*verdicts.values()].count(v)) for v in ("yes", "undecided", "no"))
        room = {
            case: min(lead.mean - asserted[0], asserted[1] - lead.mean)
            for case, lead in leads.items()
            if verdicts[case] == overall
        }
        worst = min(room, key=room.get)
        rows.append((claim, overall, counts, f"{worst}: {leads[worst]}"))
    return rows


def leads(errors, ours, rivals, names, xs, x_label="share"):
    """Return, for each case, how much lower one method's errors are than a rival's."""
    return {
        f"{name}, {x_label} {x}, over {rival}": errors[name, rival, x] - errors[name, ours, x]
        for name in names
        for x in xs
        for rival in rivals
        if (name, rival, x) in errors
    }


def shares(study):
    errors, n_splits = study.by_share(), min(study.splits.values())

    def over_lmnn(method, share, names=DATA_SETS):
        """The paper says "overall", so this is a mean over the data sets."""
        cases = leads(errors, method, ["st-LMNN"], names, [share])
        return np.mean(list(cases.values()), axis=0)

    def shrinkage(method):
        few, many = (over_lmnn(method, share, study.sets[MANY])[:n_splits] for share in SHARES)
        return few - many

    lead, sharing = partial(leads, errors, "mt-BML"), ("mt-BML", *MULTITASK)
    claims = {
        "overall, the multitask methods beat st-LMNN": (
            AHEAD,
            {f"{m}, share {x}": over_lmnn(m, x) for m in sharing for x in SHARES},
        ),
        "their lead is larger with few rows": (AHEAD, {m: shrinkage(m) for m in sharing}),
        "BoostMetric is comparable to the multitask baselines": (
            NOT_BEHIND,
            leads(errors, "BoostMetric", MULTITASK, DATA_SETS, SHARES),
        ),
        "mt-BML gains over BoostMetric": (AHEAD, lead(["BoostMetric"], DATA_SETS, SHARES)),
        "mt-BML is best on CoIL and Letter": (AHEAD, lead(RIVALS, ["CoIL", "Letter"], SHARES)),
        "it is best on Isolet and USPS with few rows": (
            AHEAD,
            lead(RIVALS, ["Isolet", "USPS"], [FEW]),
        ),
        "it is comparable there at share 0.5": (
            NOT_BEHIND,
            lead(RIVALS, ["Isolet", "USPS"], [MANY]),
        ),
    }
    intervals = [
        (f"{name}, share {x}", *map(Lead.of, lead(RIVALS, [name], [x]).values()))
        for x in SHARES
        for name in study.sets[x]
    ]
    more = [[("mt-BML's lead over", *RIVALS), *intervals]]
    study.publish("wang-shares", errors, ("training share", "test error, %"), claims, more)


def ranks(study):
    errors = {}
    for name, values in RANKS.items():
        # One λ0 for all ranks, so that they differ by the rank alone.
        chosen = study.tuned(low_rank_methods(30)["mt-LRBML"], name, FEW)
        grid = [chosen._replace(options=chosen.options | {"n_components": k}) for k in values]
        full = mt_bml(chosen.options["lambda_shared"])
        *low, unlimited = study.errors([*grid, full], name, study.rank_share)
        for rank, found in zip(values, low, strict=True):
            errors[name, "mt-LRBML", rank], errors[name, "mt-BML", rank] = found, unlimited
        for rank in RIVAL_RANKS:
            rivals = low_rank_methods(rank)
            del rivals["mt-LRBML"]
            for method, grid in rivals.items():
                best = study.tuned(grid, name, FEW)
                (errors[name, method, rank],) = study.errors([best], name, study.rank_share)

    def gain(name, before, after):
        return errors[name, "mt-LRBML", before] - errors[name, "mt-LRBML", after]

    lead = partial(leads, errors, "mt-LRBML", x_label="rank")
    claims = {
        "mt-LRBML is substantially better than the single-task methods": (
            FAR_AHEAD,
            lead(rivals, RANKS, RIVAL_RANKS),
        ),
        "it beats them even at a very low rank": (AHEAD, lead(rivals, RANKS, [5])),
        "its error falls as the rank rises": (
            AHEAD,
            {f"{name}, rank {k[-1]} over 5": gain(name, 5, k[-1]) for name, k in RANKS.items()},
        ),
        "a low rank is comparable to no limit": (NOT_BEHIND, lead(["mt-BML"], RANKS, [30])),
        "on Letter, rank 110 is best": (
            AHEAD,
            {f"over rank {k}": gain("Letter", k, 110) for k in RANKS["Letter"] if k != 110},
        ),
        "the error levels off at higher ranks": (
            COMPARABLE,
            {f"{name}, rank {k[-1]} over 30": gain(name, 30, k[-1]) for name, k in RANKS.items()},
        ),
        "USPS gains more from rank 15 to 30 than from 30 to 64": (
            AHEAD,
            {"USPS": gain("USPS", 15, 30) - gain("USPS", 30, 64)},
        ),
    }
    study.publish("wang-ranks", errors, ("rank", "test error, %"), claims, log_x=True)


def penalty(study):
    rivals, errors, changes, ahead = study.by_share([FEW]), {}, {}, {}
    for name in DATA_SETS:
        found = study.errors([*map(mt_bml, LAMBDAS)], name, FEW)
        for value, own in zip(LAMBDAS, found, strict=True):
            errors[name, "mt-BML", round(1000 * value)], case = own, f"{name}, λ0 = {value}"
            if value != LAMBDAS[0]:
                changes[f"{case}, over {LAMBDAS[0]}"] = found[0] - own
            if value != LAMBDAS[-1]:
                ahead |= {f"{case}, over {r}": rivals[name, r, FEW] - own for r in RIVALS}
    claims = {
        "mt-BML is insensitive to λ0": (COMPARABLE, changes),
        "it is best over a wide range of λ0 (0.001 to 0.005)": (AHEAD, ahead),
    }
    study.publish("wang-penalty", errors, ("1,000 λ0", "test error, %"), claims, log_x=True)


def update_milliseconds(method, n_features, seed, n_updates, n_tasks=5, n_rows=216):
    """Return the CPU time of one update, on Gaussian rows with the paper's 72 triplets a task.

    Eight anchors have 3 × 3 triplets each. The other rows keep the problem at its full width,
    since mtml works in the span of the rows.
    """
    X = np.random.default_rng(seed).standard_normal((n_tasks, n_rows, n_features))
    y, tasks = np.arange(n_rows) % 2, np.repeat(np.arange(n_tasks), n_rows)
    options = {"max_anchors": 8, "max_iter": n_updates}
    with quietly():
        start = process_time()
        if method == "mt-LMNN":  # the cost of a step does not depend on which triplets they are
            anchors, near, far = np.split(X, 3, axis=1)
            done = 1 + n_updates // 30
            projected_subgradient(
                (anchors - near)[:, :24], anchors - near, anchors - far, 1, 1, done
            )
        elif method == "BoostMetric":
            model = METHODS[method][0]._replace(wrapper=None).build(seed).set_params(**options)
            done = sum(model.fit(rows, y).n_iter_ for rows in X)
        else:
            rank = {"n_components": 10, "retraction": "sromu"} if method == "mt-LRBML" else {}
            model = mt_bml(0.005, **options, **rank).build(seed)
            done = model.fit(np.vstack(X), np.tile(y, n_tasks), tasks=tasks).n_iter_
        return 1000 * (process_time() - start) / done


def time(study):
    widths, n_updates = ((10, 20, 30), 5) if study.quick else ((10, 100, 1000), 150)
    methods, panel = ("mt-BML", "mt-LRBML", "BoostMetric", "mt-LMNN"), "72 triplets a task"
    groups = {
        (width, seed): [(method, width, seed, n_updates) for method in methods]
        for width in widths
        for seed in study.seeds
    }
    found = study.run(update_milliseconds, groups)
    times = {
        (panel, method, width): np.array([found[width, seed][index] for seed in study.seeds])
        for index, method in enumerate(methods)
        for width in widths
    }

    def slower(first, second, among):
        ratios = {d: times[panel, first, d] / times[panel, second, d] for d in among}
        return {f"{d} features": np.log2(ratio) for d, ratio in ratios.items()}

    def growth(method):
        before, after = slower("mt-LMNN", method, widths[-2:]).values()
        return {f"from {widths[-2]} to {widths[-1]} features": after - before}

    claims = {
        "mt-BML costs much less than mt-LMNN in many dimensions": (
            OVER_TWICE,
            slower("mt-LMNN", "mt-BML", widths[-2:]),
        ),
        "its advantage grows with the dimension": (AHEAD, growth("mt-BML")),
        "mt-BML is slightly slower than BoostMetric": (
            UP_TO_TWICE,
            slower("mt-BML", "BoostMetric", widths),
        ),
        "mt-LRBML is slightly slower than mt-BML": (
            UP_TO_TWICE,
            slower("mt-LRBML", "mt-BML", widths),
        ),
        "mt-LRBML scales much better than mt-LMNN": (OVER_TWICE, growth("mt-LRBML")),
    }
    labels = "features", "CPU ms an update"
    study.publish("wang-time", times, labels, claims, log_x=True, log_y=True)


def untested(study):
    rows = [(claim, "not tested", reason) for claim, reason in UNTESTED.items()]
    study.write_tables("wang-untested", [[("claim", "verdict", "why"), *rows]])


def main():
    arguments = experiment_parser(__doc__)
    arguments.set_defaults(seeds=list(range(20)))
    arguments.add_argument(
        "--splits", type=int, nargs=2, default=[20, 20], help="the most seeds at shares 0.1 and 0.5"
    )
    meaning = "the data sets on which all baselines run at share 0.5 too, besides Isolet"
    arguments.add_argument("--large", nargs="*", choices=DATA_SETS, default=DATA_SETS, help=meaning)
    arguments.add_argument("--rank-share", type=float, choices=SHARES, default=MANY)
    options, chosen = parse_parts(arguments, (shares, ranks, penalty, time, untested))
    if min(*options.splits, len(options.seeds)) < 2:
        arguments.error("an interval needs at least two splits")
    for part in chosen:
        part(Study(options))


if __name__ == "__main__":
    main()
