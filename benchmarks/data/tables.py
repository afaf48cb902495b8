"""Raw tables with the columns `task`, `target`, perhaps `group`, and then the features.

The figures depend on the rows' order and on the tasks' names, as both decide what is drawn.
"""

import gzip
import io
import re
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

SEED = 0
FEWEST_ROWS, MOST_ROWS, MOST_TASKS = 70, 400, 30
RDATASETS, WISDM = "vincentarelbundock/Rdatasets", "bhumeshchopda/WISDM_Challenge"
CONVERTERS = []


def converter(function):
    CONVERTERS.append(function)
    return function


def grouped(features, task, target, group=None, most_rows=MOST_ROWS):
    """Keep the largest tasks, and a random sample of each. Rows are matched by their index.

    A task or target that the call pops from `features` is, as intended, no longer a feature.
    """
    roles = {"task": task, "target": target} | ({} if group is None else {"group": group})
    table = pd.concat([pd.DataFrame(roles), features.rename(columns=str)], axis=1)
    table = table.dropna(subset=["task", "target"])
    tasks = dict(list(table.groupby(table.task.astype(str).to_numpy())))
    large = [name for name, rows in tasks.items() if len(rows) >= FEWEST_ROWS]
    large.sort(key=lambda name: -len(tasks[name]))  # ties stay in alphabetical order
    rng = np.random.default_rng(SEED)
    samples = [
        tasks[name].iloc[rng.permutation(len(tasks[name]))[:most_rows]]
        for name in sorted(large[:MOST_TASKS])
    ]
    table = pd.concat(samples, ignore_index=True).dropna(axis=1, how="all")
    return pd.DataFrame({name: stored(column) for name, column in table.items()})


def stored(column):
    """Return a column as dates, words or NumPy's numbers. A numeric target is always a float."""
    if column.name == "date":
        return column.astype("datetime64[us]")
    if column.name in ("task", "group") or not pd.api.types.is_numeric_dtype(column):
        return column.astype(object).map(str, na_action="ignore")
    if column.name == "target" or not isinstance(column.dtype, np.dtype):
        return column.astype(float)
    return column


def yes_no(flags):
    return flags.map({False: "no", True: "yes"})


def named(word, numbers):
    return f"{word} " + numbers.astype(int).astype(str)


def one_per(rows, *keys):
    """Keep a random row for each value of the keys."""
    return rows.sample(frac=1, random_state=SEED).drop_duplicates(list(keys))


def frequency(values):
    return values.map(values.value_counts())


# Classes


@converter
def cell_lines(source):
    package = source("LuyiTian/sc_mixology")
    runs = ["sc_celseq2", "sc_dropseq", *(f"sc_celseq2_5cl_p{plate}" for plate in (1, 2, 3))]
    counts, lines = {}, {}
    for run in runs:
        counts[run] = package.csv(f"data/csv/{run}.count.csv.gz").T
        lines[run] = package.csv(f"data/csv/{run}.metadata.csv.gz").cell_line_demuxlet
    counts = pd.concat(counts, join="inner", names=["run", "cell"])  # the genes that all runs have
    expression = np.log1p(10_000 * counts.div(counts.sum(axis=1), axis=0))
    genes = expression.groupby("run").var().mean().nlargest(300).index.sort_values()
    return grouped(counts[genes], counts.index.to_frame().run, pd.concat(lines).loc[counts.index])


@converter
def course_results(source):
    def read(name):
        return source("jakubkuzilek/oulad").r_table(f"data/{name}.rda")

    day, enrolment = 60, ["code_module", "code_presentation", "id_student"]
    work = read("student_assessment").merge(read("assessment"), on="id_assessment")
    work["days_late"] = work.date_submitted - work.date
    progress = (
        work[work.date_submitted <= day]
        .groupby(enrolment)
        .agg(
            handed_in=("score", "size"),
            mean_score=("score", "mean"),
            lowest_score=("score", "min"),
            mean_days_late=("days_late", "mean"),
        )
    )
    rows = read("student").merge(read("student_registration"), on=enrolment)
    rows = rows.join(progress, on=enrolment).rename(columns={"date_registration": "day_registered"})
    rows = rows.assign(handed_in=rows.handed_in.fillna(0), disability=yes_no(rows.disability))
    left = rows.pop("date_unregistration").astype(float) <= day
    rows = one_per(rows[~left], "id_student")
    course, result = rows.code_module + " " + rows.code_presentation, rows.pop("final_result")
    return grouped(rows.drop(columns=enrolment), course, result)


@converter
def crops_central_asia(source):
    import rdata

    path = "process_labels/raw_data/central_asia/CAWa_CropType_samples.rds"
    packed = source("nasaharvest/cropharvest").file(path).read()
    survey = rdata.read_rds(io.BytesIO(gzip.decompress(packed)))
    ndvi, fields = (t.reset_index(drop=True) for t in (survey["ndvi"], survey["samples"].data))
    crop = fields.label_1.astype(object)
    return grouped(ndvi, fields.region, crop.where(frequency(crop) >= 100))


@converter
def defects_promise(source):
    package, projects = source("klainfo/DefectData"), {}
    for path in package.paths("inst/extdata/terapromise/ck/"):
        release, classes = PurePosixPath(path).stem, package.csv(path).loc[:, "wmc":"bug"]
        if 0.08 <= classes.bug.gt(0).mean() <= 0.92:
            # "ant-1.7" is a release of ant, but "prop-1" is a project.
            project = release if release.startswith("prop") else release.rpartition("-")[0]
            projects.setdefault(project or release, []).append(classes.assign(release=release))
    rows = pd.concat([max(found, key=len) for found in projects.values()], ignore_index=True)
    return grouped(rows, rows.pop("release"), yes_no(rows.pop("bug") > 0))


@converter
def desert_rodents(source):
    rows = source(RDATASETS).csv("csv/ratdat/complete.csv")
    rows = rows[(rows.taxa == "Rodent") & (rows.hindfoot_length.notna() | rows.weight.notna())]
    rows["date"] = pd.to_datetime(rows[["year", "month", "day"]])
    rows = rows[frequency(rows.species_id) >= 500]
    features = rows[["sex", "hindfoot_length", "weight", "plot_type", "date"]]
    return grouped(features, named("plot", rows.plot_id), rows.genus + " " + rows.species)


ACTIVITIES = [
    *("sitting", "standing", "lying on back", "lying on right side", "ascending stairs"),
    *("descending stairs", "standing in elevator", "moving in elevator", "walking in parking lot"),
    *("treadmill flat", "treadmill inclined", "running", "stepper", "cross trainer"),
    *("cycling horizontal", "cycling vertical", "rowing", "jumping", "basketball"),
]


@converter
def dsads_activity(source):
    repository = source("faris0007/Daily-and-Sports-Activity-Detection")
    paths = pd.Series(repository.paths("data/"))
    parts = paths.str.extract(r"a(?P<activity>\d+)/(?P<subject>p\d+)/s(?P<segment>\d+)")
    parts = parts[parts.segment.astype(int) % 3 == 0]
    signals = np.array([np.loadtxt(f, delimiter=",") for f in repository.files(paths[parts.index])])
    summaries = {"mean": np.mean, "sd": np.std, "min": np.min, "max": np.max}
    names = [
        f"{limb}_{axis}{sensor}_{summary}"
        for summary in summaries
        for limb in ("T", "RA", "LA", "RL", "LL")
        for sensor in ("acc", "gyro", "mag")
        for axis in "xyz"
    ]
    values = np.hstack([summarise(signals, axis=1) for summarise in summaries.values()]).round(3)
    activity = parts.activity.map(lambda number: ACTIVITIES[int(number) - 1])
    return grouped(pd.DataFrame(values, parts.index, names), parts.subject, activity, most_rows=304)


@converter
def eeg_confusion(source):
    rows = source("DenisReshetnykov/confusing-machine_learning").csv("EEG_data.csv")
    subject, video = (rows.pop(name).astype(int).astype(str) for name in ("SubjectID", "VideoID"))
    confused = yes_no(rows.pop("user-definedlabeln") == 1)
    return grouped(rows.drop(columns="predefinedlabel"), subject, confused, subject + "/" + video)


HEART_CODES = {
    "sex": {0: "female", 1: "male"},
    "cp": {1: "typical angina", 2: "atypical angina", 3: "non-anginal pain", 4: "asymptomatic"},
    "fbs": {0: "no", 1: "yes"},
    "restecg": {0: "normal", 1: "ST-T abnormality", 2: "left ventricular hypertrophy"},
    "exang": {0: "no", 1: "yes"},
    "slope": {1: "upsloping", 2: "flat", 3: "downsloping"},
    "thal": {3: "normal", 6: "fixed defect", 7: "reversible defect"},
}


@converter
def heart_hospitals(source):
    repository = source("potatochip/meatball_stats")
    names = ["age", "sex", "cp", "trestbps", "chol", "fbs", "restecg", "thalach", "exang"]
    names += ["oldpeak", "slope", "ca", "thal", "diagnosis"]
    rows = pd.concat(
        repository.csv(f"processed.{hospital}.data", names=names).assign(hospital=hospital)
        for hospital in ("cleveland", "hungarian", "switzerland", "va")
    ).reset_index(drop=True)
    for name, meanings in HEART_CODES.items():
        rows[name] = rows[name].map(meanings)
    return grouped(rows, rows.pop("hospital"), yes_no(rows.pop("diagnosis") > 0))


@converter
def hillenbrand_vowels(source):
    repository = source("julian3rd/hillenbrand-vowel-clustering")
    rows = repository.csv("data/hillenbrand-vowel-formatted.csv").drop(columns="Index")
    code = rows.pop("ID")  # such as "m01ae": the kind of speaker, their number and the vowel
    speaker = code.str[0].map({"m": "man", "w": "woman", "b": "boy", "g": "girl"})
    return grouped(rows.mask(rows == 0), speaker, code.str[3:])


@converter
def infarct_death(source):
    rows = source("cran/predtools").r_table("data/gusto.rda").drop(columns=["grpl", "grps", "tpa"])
    return grouped(rows, named("region", rows.pop("regl")), yes_no(rows.pop("day30") == 1))


def composition(formula):
    """Return (amount, element) pairs, the largest first, from a formula such as (Fe2B)3Nb."""
    levels = [[]]  # the pairs inside each open bracket
    for symbol, number in re.findall(r"([A-Z][a-z]?|[()])([\d.]*)", formula):
        factor = float(number or 1)
        if symbol == "(":
            levels.append([])
        elif symbol == ")":
            inside = levels.pop()
            levels[-1] += [(amount * factor, element) for amount, element in inside]
        else:
            levels[-1].append((factor, symbol))
    return sorted(levels[0], reverse=True)


def describe_alloy(formula, properties):
    amounts, elements = zip(*composition(formula), strict=True)
    shares, values = np.divide(amounts, np.sum(amounts)), properties.loc[list(elements)].to_numpy()
    means = shares @ values
    numbers = dict(zip(["share1", "share2", "share3"], [*shares, 0, 0], strict=False))
    for prefix, row in (("mean_", means), ("spread_", shares @ np.abs(values - means))):
        numbers |= zip(prefix + properties.columns, row, strict=True)
    leading = dict(zip(["main", "second", "third"], [*elements, None, None], strict=False))
    return {"system": "-".join(sorted(elements)), "formula": formula} | leading | numbers


@converter
def metallic_glass(source):
    repository = source("anthony-wang/CrabNet")
    folds = [repository.csv(f"data/matbench_cv/glass/test{fold}.csv") for fold in range(5)]
    alloys = pd.concat(folds).drop_duplicates("formula", ignore_index=True)
    properties = repository.csv("data/element_properties/magpie.csv", index_col=0).astype(float)
    rows = pd.DataFrame(describe_alloy(formula, properties) for formula in alloys.formula).round(4)
    return grouped(rows, rows.pop("main"), yes_no(alloys.target.astype(bool)), rows.pop("system"))


@converter
def mhc_binding(source):
    repository, alleles = source("openvax/mhcflurry"), []
    for path in repository.paths("experiments/combined-test-data/"):
        assays = repository.csv(path)
        assays = assays[assays.length == 9].drop_duplicates("sequence")
        alleles.append(assays.assign(allele=PurePosixPath(path).stem, binds=assays.meas < 500))
    rows = pd.concat([a for a in alleles if 0.1 <= a.binds.mean() <= 0.9], ignore_index=True)
    residues = pd.DataFrame(map(list, rows.sequence), columns=[f"P{n}" for n in range(1, 10)])
    return grouped(residues, rows.allele, yes_no(rows.binds))


@converter
def movie_stars(source):
    ratings = source("cran/dslabs").r_table("data/movielens.rda")
    kept = ratings.userId.isin(ratings.groupby("userId").size().nlargest(MOST_TASKS).index)
    rows, crowd = ratings[kept], ratings[~kept].groupby("movieId").rating
    features = rows[["title", "year", "genres"]].assign(
        crowd_mean=rows.movieId.map(crowd.mean().round(2)),
        crowd_count=rows.movieId.map(crowd.size()).fillna(0),
        date=pd.to_datetime(rows.timestamp.astype(np.int64), unit="s"),
    )
    stars = np.ceil(rows.rating).map("{:.0f} of 5".format)
    return grouped(features, named("viewer", rows.userId), stars)


SENSATIONS = ["cold", "cool", "slightly cool", "neutral", "slightly warm", "warm", "hot"]  # -3 to 3
THERMAL_COLUMNS = [
    *("season", "age", "gender", "ht", "wt", "ta", "top", "tr", "tg", "rh", "vel", "met", "clo"),
    *("blind_curtain", "fan", "window", "door", "heater"),
    *("t_out", "rh_out", "t_out_isd", "rh_out_isd", "date"),
]


@converter
def thermal_votes(source):
    def is_usable(building):
        return building.vote.notna().all() and building.subject_id.nunique() >= 20

    repository = source("CenterForTheBuiltEnvironment/ashrae-db-II")
    rows = repository.csv("v2.1.0/db_measurements_v2.1.0.csv.gz")
    rows = rows.dropna(subset=["subject_id", "timestamp", "ta", "thermal_sensation"])
    votes = {rank - 4: f"{rank} {words}" for rank, words in enumerate(SENSATIONS, 1)}
    rows = rows.assign(vote=rows.thermal_sensation.map(votes))  # a fraction has no name
    rows = rows.groupby("building_id").filter(is_usable)
    rows["date"] = pd.to_datetime(rows.timestamp, utc=True).dt.tz_convert(None)
    building = named("building", rows.building_id)
    occupant = building + "/" + rows.subject_id.astype(str)
    return grouped(rows[THERMAL_COLUMNS], building, rows.vote, occupant)


@converter
def verbal_aggression(source):
    answers = source(RDATASETS).csv("csv/lme4/VerbAgg.csv")
    wishes, rows = (answers[answers["mode"] == mode] for mode in ("want", "do"))
    features = rows[["Anger", "Gender", "btype", "situ", "id"]].join(
        wishes.pivot(index="id", columns="item", values="resp"), on="id"
    )
    return grouped(features.drop(columns="id"), rows["item"], rows.r2)


@converter
def vote_2016(source):
    rows = source("svmiller/stevedata").r_table("data/TV16.rda").drop(columns="uid")
    return grouped(rows, rows.pop("state"), rows.pop("votetrump").map({0: "no", 1: "yes"}))


@converter
def wifi_floor(source):
    rows = source("Ge0f3/UJIIndoorLoc").csv("ValidationData.csv")
    signals = rows.filter(regex="^WAP")
    detected = signals.mask(signals == 100)
    return grouped(detected, named("phone", rows.PHONEID), named("floor", rows.FLOOR))


@converter
def wisdm_activity(source):
    rows = source(WISDM).csv("WISDM_ar_v1.1_transformed.csv").drop(columns="UNIQUE_ID")
    return grouped(rows, rows.pop("user"), rows.pop("class"))


# Numbers


@converter
def ames_prices(source):
    rows = source(RDATASETS).csv("csv/openintro/ames.csv", dtype={"MS.SubClass": str})
    rows = rows.drop(columns=["rownames", "Order", "PID"])
    return grouped(rows, rows.pop("Neighborhood"), np.log(rows.pop("price")))


@converter
def beijing_pm25(source):
    repository = source("Peiris94-dev/Beijing-Multi-Site-Air-Quality-Analysis")
    hours = pd.concat(map(repository.csv, repository.paths("PRSA_Data_")), ignore_index=True)
    hours = hours[hours["PM2.5"].notna()].drop(columns=["No", "PM10"])
    rows = one_per(hours, "station", "year", "month", "day")
    return grouped(rows, rows.pop("station"), np.log(rows.pop("PM2.5")))


@converter
def brain_age(source):
    scans = source("dfsp-spirit/abide_preproc_smri_freesurfer6")
    names = ["lh.aparc_table_area", "rh.aparc_table_area"]
    names += ["lh.aparc_table_thickness", "rh.aparc_table_thickness", "aseg_table"]
    parts = [scans.csv(f"stats/{name}.tsv", sep="\t", index_col=0) for name in names]
    measures = pd.concat(parts, axis=1, join="inner")
    measures = measures.loc[:, ~measures.columns.duplicated()]
    phenotypes = source("preprocessed-connectomes-project/abide")
    people = phenotypes.csv("Phenotypic_V1_0b_preprocessed1.csv", index_col="FILE_ID")
    people = people.loc[measures.index]
    features = pd.concat([measures, people.SEX.map({1: "male", 2: "female"})], axis=1)
    site = people.SITE_ID.str.replace(r"_.*", "", regex=True)  # UM_1 and UM_2 are one site
    return grouped(features, site, people.AGE_AT_SCAN)


@converter
def grocery_prices(source):
    package = source("cran/completejourney")
    sales = package.r_table("data/transactions_sample.rda")
    sales = sales.merge(package.r_table("data/products.rda"), on="product_id")
    sales = sales[~sales.department.isin(["COUPON", "FUEL", "MISCELLANEOUS"])]
    sales = sales[(sales.sales_value > 0) & sales.quantity.between(1, 20)]
    rows = one_per(sales, "store_id", "product_id")
    features = rows[["department", "product_category", "product_type", "package_size", "brand"]]
    features = features.assign(
        maker="maker " + rows.manufacturer_id,
        date=pd.to_datetime(rows.transaction_timestamp, unit="s").dt.floor("D"),
    )
    undiscounted = rows.sales_value + rows.retail_disc + rows.coupon_match_disc
    return grouped(features, "store " + rows.store_id, (undiscounted / rows.quantity).round(2))


HEALTH_COLUMNS = [
    *("coins", "idp", "tookphys", "year", "income", "xage", "female", "black", "educdec", "num"),
    *("mhi", "disea", "physlm", "ghindx"),
]


@converter
def health_costs(source):
    years = source("cran/sampleSelection").r_table("data/RandHIE.rda")
    use = years[["outpdol", "drugdol", "inpdol", "mdvis"]].add_prefix("last_year_")
    rows = years.join(use.set_index([years.zper, years.year + 1]), on=["zper", "year"])
    rows = one_per(rows[rows.time == 1], "zper")  # `time` is the share of the year in the study
    health = pd.Series("excellent", rows.index)
    for flag, word in {"hlthg": "good", "hlthf": "fair", "hlthp": "poor"}.items():
        health[rows[flag].astype(float) == 1] = word
    features = rows[[*HEALTH_COLUMNS, *use]].round(2)
    features = features.assign(plan=named("plan", rows.plan), health=health)
    return grouped(features, named("site", rows.site), rows.outpdol.round(2))


JUICES = [
    *("Tropicana Premium 64 oz", "Tropicana Premium 96 oz", "Florida's Natural 64 oz"),
    *("Tropicana 64 oz", "Minute Maid 64 oz", "Minute Maid 96 oz", "Citrus Hill 64 oz"),
    *("Tree Fresh 64 oz", "Florida Gold 64 oz", "Dominicks 64 oz", "Dominicks 128 oz"),
]


@converter
def juice_sales(source):
    rows = source("cran/bayesm").r_table("data/orangeJuice.rda", "yx")
    prices = rows.loc[:, "price1":"price11"].round(5)
    places = rows.brand.to_numpy(int) - 1
    features = prices.assign(
        brand=np.take(JUICES, places),
        own_price=np.choose(places, prices.to_numpy().T),
        deal=rows.deal,
        advertised=rows.feat,
        time=rows.week,
    )
    return grouped(features, named("store", rows.store), np.exp(rows.logmove).round())


@converter
def loan_rates(source):
    rows = source(RDATASETS).csv("csv/openintro/loans_full_schema.csv")
    giveaways = ["grade", "sub_grade", "installment"]
    later = ["loan_status", "balance", "paid_total", "paid_principal", "paid_interest"]
    rows = rows.drop(columns=["rownames", *giveaways, *later, "paid_late_fees"])
    return grouped(rows, rows.pop("state"), rows.pop("interest_rate"))


@converter
def parkinsons_updrs(source):
    rows = source("shikashyam/ParkinsonsTelemonitoring").csv("parkinsons_updrs.data", sep="\t")
    patient, days = rows.pop("subject#"), rows.pop("test_time").sort_values(kind="stable")
    # A gap of over half a day starts a patient's next test day.
    visit = days.groupby(patient).transform(lambda own: own.diff().gt(0.5).cumsum()).sort_index()
    group = patient.astype(str) + "/" + visit.astype(str)
    score = rows.pop("total_UPDRS")
    return grouped(rows.drop(columns="motor_UPDRS"), patient, score, group)


@converter
def texas_homes(source):
    rows = source(RDATASETS).csv("csv/ggplot2/txhousing.csv")
    rows["date"] = pd.to_datetime({"year": rows.year, "month": rows.month, "day": 1})
    return grouped(rows[["listings", "inventory", "date"]], rows.city, rows.sales)


@converter
def wind_power(source):
    repository = source("mnlwin/GEFComWind")
    farms = [repository.csv(f"data/15/Task15_W_Zone{farm}.csv") for farm in range(1, 11)]
    hours = pd.concat(farms, ignore_index=True).round(4).dropna(subset="TARGETVAR")
    hours["date"] = pd.to_datetime(hours.TIMESTAMP, format="%Y%m%d %H:%M")
    rows = one_per(hours.assign(day=hours.date.dt.floor("D")), "ZONEID", "day")
    features = rows[["U10", "V10", "U100", "V100", "date"]]
    return grouped(features, named("farm", rows.ZONEID), rows.TARGETVAR)
