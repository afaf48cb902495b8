"""Numbers, dates, codes and spellings as people write them, at fit and in new rows."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mtml import TableEncoder
from mtml.columns.targets import is_measurement
from mtml.columns.values import CellError

WEIGHTS = np.linspace(50, 90, 40).round(1).tolist()
ANSWERS = [1, 2, 3, 4, 5] * 8


def column(cells):
    return pd.DataFrame({"v": pd.Series(cells, dtype=object).infer_objects()})


def understood(fitted, new=None, **options):
    encoder = TableEncoder(**options).fit(column(fitted))
    return encoder.clean(column(fitted if new is None else new))["v"]


def times(*texts):
    return pd.to_datetime(list(texts), format="ISO8601").tolist()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["0,5", "1.234,5", "1,234", "NA"], [0.5, 1234.5, 1.234, np.nan]),
        (["0.5", "1,234", "1 000", "−2"], [0.5, 1234, 1000, -2]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["12.5%", "0", "150 %"], [0.125, 0, 1.5]),
        (["$1,020", "($5)", "$ -", "-$3"], [1020, -5, 0, -3]),
        (["<0.5", "2.5", ">90", "3"], [0.25, 2.5, 90, 3]),
        ([1.234, Decimal("2.125"), "0,5", "1,234"], [1.234, 2.125, 0.5, 1.234]),
        (["1,20,000", "2,000", "#DIV/0!", "–"], [120000, 2000, np.nan, np.nan]),
        (["08:30", "1:00:05 PM", "2 days 00:00:01"], [30600, 46805, 172801]),
        (["17:00", "16:00", "08:00:30"], [61200, 57600, 28830]),
        (["99.512", "98.231", "100", "101"], [99.512, 98.231, 100, 101]),
        (["$4.065", "$3"], [4.065, 3]),
        ([*(f"{n}.5k" for n in range(20)), "0"], [*np.arange(20) + 0.5, 0]),
        (["TRUE", "false"], [1, 0]),
        ([f"{n},5 kg" for n in range(20)], np.arange(20) + 0.5),
    ],
)
def test_numbers(cells, values):
    assert_allclose(understood(cells), values)


@pytest.mark.parametrize(
    ("fitted", "new", "values"),
    [
        (["0,5", "2,5"], ["1,234"], [1.234]),
        (["0,5", "2,5"], ["1.234"], [1234]),
        (["0.5", "2.5"], ["1,234"], [1234]),
        (["0,5", "2,5"], ["0.5", "1.234"], [0.5, 1.234]),
        (["0,5", "2,5"], [1.234], [1.234]),
        (["10%", "40%"], [0.25], [0.25]),
        ([0.1, 0.4], ["25%"], [0.25]),
        (["$5", "$7"], [6], [6]),
    ],
)
def test_new_numbers_are_read_as_those_of_the_fit(fitted, new, values):
    assert_allclose(understood(fitted, new), values)


@pytest.mark.parametrize(
    ("cells", "dates"),
    [
        (["31/01/2024", "01/02/2024"], ["2024-01-31", "2024-02-01"]),
        (["1/31/24 5:30 PM", "1/2/24 12:05 am"], ["2024-01-31 17:30", "2024-01-02 00:05"]),
        (["01.02.2024", "03.02.24"], ["2024-02-01", "2024-02-03"]),
        (["Jan 31, 2024", "1-Feb-24", "2024/3/4"], ["2024-01-31", "2024-02-01", "2024-03-04"]),
        (["3rd May 2024", "04MAY2024"], ["2024-05-03", "2024-05-04"]),
        (["13/1/45", "13/1/70", "13/1/02"], ["1945-01-13", "1970-01-13", "2002-01-13"]),
        (["99/01/02", "01/02/03"], ["1999-01-02", "2001-02-03"]),
    ],
)
def test_dates(cells, dates):
    assert understood(cells).tolist() == times(*dates)


MONTHS = pd.date_range("2018", periods=40, freq="MS")
QUARTERS = pd.period_range("2018", periods=40, freq="Q")
DAYS = pd.date_range("2018", periods=365)
MONTH_FORMS = [
    "%Y-%m",
    "%Y/%m",
    "%m/%Y",
    "%m.%Y",
    "%b-%y",
    "%b %Y",
    "%B %Y",
    "%Y %b",
    "%YM%m",
    "%Y%m",
    "%Y%m%d",
]


@pytest.mark.parametrize("role", [None, "date"])
@pytest.mark.parametrize(
    ("cells", "dates"),
    [
        *((MONTHS.strftime(form), MONTHS) for form in MONTH_FORMS),
        *((QUARTERS.strftime(it), QUARTERS.start_time) for it in ("%YQ%q", "%Y-Q%q", "Q%q %Y")),
        (MONTHS.strftime("%Y%m").astype(int), MONTHS),
        (MONTHS.strftime("%Y%m").astype("Int64"), MONTHS),
        (DAYS.strftime("%Y%m%d").astype(float), DAYS),
    ],
)
def test_months_quarters_and_digits_are_dates(cells, dates, role):
    X = pd.DataFrame({"v": cells})
    encoder = TableEncoder(columns={"v": role}).fit(X[:-4])
    assert encoder.clean(X).v.tolist() == dates.tolist()
    assert encoder.clean(X[-1:]).v.tolist() == dates[-1:].tolist()


@pytest.mark.parametrize(
    ("cells", "role"),
    [
        (["2011-12", "2012-13", "2013-14"], "category"),
        ([f"{year}/{year - 1999:02}" for year in range(2000, 2013)], "category"),
        (["2018-1", "2018-2", "2019-1", "2019-2"], "category"),
        (["1234-05", "2001-06", "4711-07"], "category"),
        (DAYS.strftime("%b-%d"), "category"),
        (DAYS[9:23].strftime("%b-%d"), "category"),
        (DAYS[:60:7].strftime("%b %d"), "category"),
        ([f"2023-{week:02}" for week in range(1, 14)], "category"),
        (["Apr 15", "May 15", "Jun 15"], "category"),
        ([*range(190001, 190013), 190101, 190102], "number"),
        (["1.2023", "2.2023", "11.2023"], "number"),
        (["11.2023", "11.2031", "11.1998"], "number"),
        (range(200101, 200113), "number"),
        ([200100 + 100 * i + j for i in range(5) for j in range(1, 7)], "number"),
        ([*MONTHS.strftime("%Y%m").astype(int), 202013], "number"),
    ],
)
def test_what_only_resembles_months(cells, role):
    assert TableEncoder().fit(column([*cells] * 3 + [cells[0]])).roles_["v"] == role


def test_a_name_shows_that_digits_are_dates_and_a_role_undoes_it():
    X = pd.DataFrame({"order_month": [201801, 201802, None, 201805]})
    assert TableEncoder().fit(X).clean(X).iloc[-1, 0] == pd.Timestamp("2018-05-01")
    assert TableEncoder(columns={"order_month": "number"}).fit_transform(X)[0] == [201801]


def test_a_day_with_no_year_is_not_taken_for_a_month():
    with pytest.raises(CellError):
        understood(DAYS.strftime("%b-%d"), columns={"v": "date"})
    with pytest.raises(CellError):
        understood(DAYS, ["Jul-23"])


def test_the_order_of_dates_is_stored_and_shown_by_other_columns():
    assert understood(["13/01/2024", "14/01/2024"], ["02/03/24"]).tolist() == times("2024-03-02")
    X = pd.DataFrame({"a": ["01/02/2024", "01/03/2024"], "b": ["01/13/2024", "01/14/2024"]})
    assert TableEncoder().fit(X).clean(X).a.tolist() == times("2024-01-02", "2024-01-03")


def test_an_order_holds_only_for_the_separator_that_showed_it():
    us, both = (
        ["01/31/2020", "02/01/2020"],
        ["01/31/2020", "02/01/2020", "31.01.2020", "02.01.2020"],
    )
    assert understood(both).tolist() == times(
        "2020-01-31", "2020-02-01", "2020-01-31", "2020-01-02"
    )
    for fitted in (us, both):
        new = understood(fitted, ["03.04.2022", "03/04/2022"])
        assert new.tolist() == times("2022-04-03", "2022-03-04")
    assert understood(["01.31.2020", "02.01.2020"], ["03.04.2022"]).tolist() == times("2022-03-04")
    X = pd.DataFrame({"a": us, "b": ["02.01.2020", "03.01.2020"]})
    assert TableEncoder().fit(X).clean(X).b.tolist() == times("2020-01-02", "2020-01-03")


@pytest.mark.parametrize(
    "make", [pd.DataFrame.copy, pl.from_pandas, pa.table, lambda t: t.map(str)]
)
def test_times_with_no_zone_are_in_that_of_the_fit(make):
    clock = pd.DataFrame({"t": pd.date_range("2024", periods=30, freq="5h")})
    zoned = clock.assign(t=clock.t.dt.tz_localize("Asia/Tokyo"))
    encoder = TableEncoder().fit(make(zoned))
    assert_array_equal(encoder.transform(make(clock)), encoder.transform(zoned))


@pytest.mark.parametrize(
    ("fitted", "new", "remedy"),
    [
        (["1,234", "2,345"], None, {"decimal": ","}),
        ([1.5, 2.5], ["1,234"], {"decimal": "."}),
        (["4.065 €", "989 €"], None, {"decimal": ","}),
        (["450 €", "989 €"], ["4.065 €"], {"decimal": ","}),
        (["4.065", "989", "450", "1.200"], None, {"decimal": ","}),
        (["01/02/2024", "01/03/2024"], None, {"date_order": "day-first"}),
        (["24/08/02", "24/08/30"], None, {"date_order": "year-first"}),
        (["01.02.2024", "01.03.2024"], ["01.13.2024"], {"date_order": "month-first"}),
        (["31.01.2020", "02/01/2020"], None, {"date_order": "day-first"}),
        (["31.01.2020", "28.02.2020"], ["02/01/2020"], {"date_order": "day-first"}),
        (["2024-01-01", "2024-01-02"], ["2024-01-01 10:00+09:00"], {"time_zone": "Asia/Tokyo"}),
        (["2024-01-01T10:00Z", "2024-07-01T10:00+01"], ["2024-01-01"], {"time_zone": "UTC"}),
        ([*map(str, WEIGHTS), "broken"], None, {"invalid": "missing"}),
        (["red", "blue"] * 10, [0, 1] * 10, {"recoded": "missing"}),
    ],
)
def test_what_is_unclear_is_refused_with_the_option_that_settles_it(fitted, new, remedy):
    with pytest.raises(CellError) as caught:
        understood(fitted, new)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.column, error.option, str(error)) == ("v", *remedy, str(caught.value))
    understood(fitted, new, **remedy)


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        (WEIGHTS, ["60%"]),
        (["50%", "70%"], [60.0]),
        (["50%", "70%"], ["60"]),
        (["50%", "70%", "60"], None),
        (["$5", "$7"], ["6 €"]),
        ([*(f"{n}.5k" for n in range(20)), "850"], None),
        ([f"{n}.5k" for n in range(20)], [850]),
        (["59:30", "41:05", "1:02:10"], None),
    ],
)
def test_other_units_are_refused(fitted, new):
    with pytest.raises(CellError):
        TableEncoder().fit(column(fitted)).transform(column(fitted if new is None else new))


@pytest.mark.parametrize(("mark", "other", "delimiter"), [".,;", ",.,"])
def test_a_file_from_another_locale_is_not_read_a_thousand_times_too_large(mark, other, delimiter):
    new = column([f"1{other}234", f"2{other}512"])
    new.attrs["delimiter"] = delimiter
    with pytest.raises(CellError):
        TableEncoder().fit(column([f"0{mark}5", f"2{mark}25"])).transform(new)
    large = TableEncoder().fit(column([f"900{mark}5", f"2100{mark}25"]))
    assert large.transform(new).tolist() == [[1234], [2512]]


def test_an_error_names_the_row_by_its_label():
    with pytest.raises(CellError) as caught:
        TableEncoder().fit(column([*WEIGHTS, "x"]).set_axis(range(2, 43)))
    assert caught.value.row == 42


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2", "3+"] * 5,
        ["<18", "18-65", ">65"] * 5,
        ["1.2.10", "1.3.11"] * 5,
        ["007", "012"] * 5,
        ["1:10", "1:20", "1:40", "1:160"] * 5,
        ["1", "2", "3", "1,3", "1,2"] * 5,
    ],
)
def test_what_only_resembles_numbers_or_dates(cells):
    X = column(cells).assign(other=np.resize(["0.5", "1.5"], len(cells)))
    assert TableEncoder().fit(X).roles_["v"] == "category"


@pytest.mark.parametrize("as_type", [float, np.float32, str])
@pytest.mark.parametrize(
    ("values", "codes"),
    [(WEIGHTS, [-9999]), (WEIGHTS, [999.9] * 2), (WEIGHTS, [-99]), (ANSWERS, [98, 99, 99])],
)
def test_a_plain_code_is_an_empty_cell(values, codes, as_type):
    X = column(values + codes).astype(as_type)
    encoder = TableEncoder().fit(X)
    assert encoder.find_gaps(X).sum() == len(codes)
    assert_allclose(encoder.transform(X)[-1], np.median(values), rtol=1e-6)
    assert TableEncoder().fit(X[: len(values)]).find_gaps(X)[-1]  # also if the fit had none
    assert not TableEncoder(detect_codes=False).fit(X).find_gaps(X).any()


@pytest.mark.parametrize(
    "values",
    [
        [*range(5, 500, 10), 999, 999, 999],
        [*range(20, 90), 99],
        [0] * 200 + [1] * 20 + [2, 2, 3, 5, 99],
        [*range(-95, -30), -99],
        [*WEIGHTS, 0, 0, 0, 0],
    ],
)
def test_values_that_may_be_real_are_kept(values):
    assert not understood(values).isna().any()


def test_na_is_a_gap_among_words_only_if_it_is_one_among_numbers():
    X = pd.DataFrame({"region": ["east", "NA", "west"] * 4, "size": ["1.5", "2", "3", "4"] * 3})
    assert TableEncoder().fit(X).levels_["region"] == ["NA", "east", "west"]
    X.loc[0, "size"] = "NA"
    assert TableEncoder().fit(X).levels_["region"] == ["east", "west"]


@pytest.mark.parametrize(
    ("cells", "merge", "levels"),
    [
        (["yes", "yes", "YES ", "No", "No", "no"], "auto", ["No", "yes"]),
        (["New York", "New York", "new  york", "x"], "auto", ["New York", "x"]),
        (["AA", "Aa", "aa"], "auto", ["AA", "Aa", "aa"]),
        (["AaBb", "AABB"], "auto", ["AABB", "AaBb"]),
        (["AA", "AA", "Aa", "x.", "x"], True, ["AA", "x"]),
        (["yes", "Yes"], False, ["Yes", "yes"]),
    ],
)
def test_spellings(cells, merge, levels):
    found = understood(cells * 2, merge_spellings=merge)
    assert (found.cat.categories.tolist(), found.isna().any()) == (levels, False)


def test_new_words_find_their_levels():
    assert understood(["yes", "no"] * 5, ["NO", " Yes"]).tolist() == ["no", "yes"]
    assert understood(["01", "02"] * 5, [2, 1.0]).tolist() == ["02", "01"]
    assert understood(["AA", "aa"] * 5, ["Aa"]).isna().all()
    assert understood(["01", "001"] * 5, [1]).isna().all()


@pytest.mark.parametrize(
    "new", [[None] * 50, ["NA", "?"] * 25, ["pink"] * 50, ["a", "b"] * 3, ["a", "b"] * 25 + ["red"]]
)
def test_gaps_and_a_few_new_words_are_not_refused(new):
    assert understood(["red", "blue"] * 10, new)[:6].isna().all()


def test_dicts_and_other_names_are_read_as_the_frame_is():
    X = pd.DataFrame({"Age": ["1,5", "2,5"], "ward": ["a", "b"], "scan": ["[1, 2]", "[3. 4.]"]})
    encoder, expected = (
        TableEncoder().fit(X.to_dict("list")),
        [[1.5, 1, 0, 1, 2], [2.5, 0, 1, 3, 4]],
    )
    for table in (X, X.to_dict("records"), X.rename(columns=str.upper)):
        assert encoder.transform(table).tolist() == expected
    assert encoder.transform({"Age": 1.5, "ward": "a", "scan": [1, 2]}).tolist() == expected[:1]


def test_a_named_index_is_a_column_of_an_arrow_table():
    X = pd.DataFrame({"ward": ["a", "b", "a"], "x": [0.5, 1.5, 2.5]})
    for table in (X.set_index("ward"), X.iloc[[2, 0, 1]]):
        assert TableEncoder().fit(pa.table(table)).roles_.keys() == {"ward", "x"}


def test_counts_are_numbers_and_numbered_classes_are_not(rng):
    for y in (rng.poisson(2.3 * rng.uniform(1, 9, 90)), rng.integers(18, 80, 2000)):
        assert is_measurement(y)
        assert is_measurement(y.astype(str))
    assert is_measurement([f"{value:.1f}".replace(".", ",") for value in rng.normal(9, 3, 50)])
    for y in (rng.integers(1, 27, 300), rng.integers(0, 77, 900), [*ANSWERS, -9999], ["a", "b"]):
        assert not is_measurement(y)


def test_an_id_that_spells_a_month_is_an_id():
    X = pd.DataFrame({"candidate_id": range(202301, 202313), "size": np.arange(12) / 2})
    assert TableEncoder().fit(X).roles_["candidate_id"] == "id"


def test_a_run_of_nines_is_no_date():
    assert understood(DAYS.strftime("%Y%m%d"), [-9999, 99999999]).isna().all()


def test_three_decimals_in_a_file_with_commas_are_decimals():
    X = column(["1.299", "2.499", "4.995", "120", "150"])
    X.attrs["delimiter"] = ","
    assert TableEncoder().fit_transform(X)[:, 0].tolist() == [1.299, 2.499, 4.995, 120, 150]


def test_new_rows_may_leave_off_a_unit_that_could_be_a_multiple():
    assert understood([f"{n} K" for n in range(270, 300)], [280]).tolist() == [280]


def test_points_with_the_month_first_are_remembered_beside_other_dates():
    fitted = ["31/01/2023", "01.31.2023", "01.06.2023"]
    assert understood(fitted, fitted[-1:]).tolist() == times("2023-01-06")
