"""The valid values of the encoder's options."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

from mtml.columns.codes import check_codes
from mtml.columns.dates import ORDERS, is_zone
from mtml.core.options import AUTO, FLAG, Rule, one_of

_NONE = Rule("None", lambda value: value is None)
_RULES = {
    "missing": one_of("fill", "error", "drop"),
    "invalid": one_of("error", "missing"),
    "detect_codes": FLAG,
    "decimal": one_of(".", ",") | _NONE,
    "date_order": one_of(*ORDERS) | _NONE,
    "time_zone": Rule("a name such as 'Asia/Tokyo'", is_zone) | _NONE,
    "merge_spellings": AUTO | FLAG,
    "recoded": one_of("error", "missing"),
    "drop_totals": FLAG,
    "text_encoder": Rule(
        "a name or a folder, as a str", lambda it: isinstance(it, str) and it != ""
    )
    | _NONE,
}


def check_options(encoder: Any, names: Collection[Hashable]) -> None:
    """Refuse a bad option. `names` are the columns that the options may speak of."""
    for name, rule in _RULES.items():
        rule.check(name, getattr(encoder, name))
    if not isinstance(encoder.columns, Mapping | None):
        raise TypeError(
            f"columns must map names to roles, as a dict does; got {encoder.columns!r}."
        )
    check_codes(encoder.missing_codes, {*names, *(encoder.columns or ())})
