"""What a user would otherwise pick. Each is pooled, with the task as one more category."""

import numpy as np
from sklearn import ensemble, linear_model, svm
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

PEERS = ("linear", "SVM", "forest", "extra trees", "boosted trees", "CatBoost")


def make_peer(name, X, numeric):
    words = [c for c in X if c == "task" or X[c].dtype.kind not in "biufM"]
    days = {
        c: lambda X, c=c: (X[c] - np.datetime64("2000")).dt.days
        for c in X.select_dtypes("datetime")
    }
    numbers = [c for c in X if c not in words]
    plain = FunctionTransformer(
        lambda X: (
            X.assign(**days)
            .astype(dict.fromkeys(numbers, float))
            .assign(**{c: X[c].astype(object).fillna("").map(str) for c in words})
        )
    )
    if name == "CatBoost":
        import catboost

        kind = catboost.CatBoostRegressor if numeric else catboost.CatBoostClassifier
        options = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
        return make_pipeline(plain, kind(cat_features=words, **options))
    columns = make_column_transformer(
        (
            make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler()),
            numbers,
        ),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), words),
    )
    return make_pipeline(plain, columns, (_regressor if numeric else _classifier)(name))


def _classifier(name):
    return {
        "linear": linear_model.LogisticRegressionCV(
            Cs=np.logspace(-3, 2, 6),
            cv=StratifiedKFold(3, shuffle=True, random_state=0),
            max_iter=500,
        ),
        "SVM": svm.SVC(C=3, probability=True, random_state=0),
        "forest": ensemble.RandomForestClassifier(300, random_state=0),
        "extra trees": ensemble.ExtraTreesClassifier(300, random_state=0),
        "boosted trees": ensemble.HistGradientBoostingClassifier(random_state=0),
    }[name]


def _regressor(name):
    return {
        "linear": linear_model.RidgeCV(np.logspace(-2, 4, 13)),
        "SVM": TransformedTargetRegressor(svm.SVR(C=3), transformer=StandardScaler()),
        "forest": ensemble.RandomForestRegressor(300, random_state=0),
        "extra trees": ensemble.ExtraTreesRegressor(300, random_state=0),
        "boosted trees": ensemble.HistGradientBoostingRegressor(random_state=0),
    }[name]
