"""Numbers as people write them: 1.234,5 and 12.5% and $1,020.00 and <0.5."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from mtml.columns.values import NO_VALUE
from mtml.compute.arrays import Array

_OTHER = {".": ",", ",": "."}
_SPACES = " \u00a0\u202f\u2009'\u2019"  # which only ever group thousands
_WORDS = {"true": 1.0, "false": 0.0} | {
    sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")
}


def _pattern(mark: str) -> str:
    whole = rf"(?:[1-9][0-9]{{0,2}}(?:[{_OTHER[mark]}{_SPACES}][0-9]{{3}})+(?![^\n]*[eE])|[0-9]+)"
    return rf"[-+−]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"


_NUMBER = {mark: re.compile(_pattern(mark)) for mark in _OTHER}
_ONLY = {m: re.compile(rf"^(?!{_pattern(_OTHER[m])}$){_pattern(m)}$", re.MULTILINE) for m in _OTHER}
_GROUPED = {mark: re.compile(rf"[{other}][0-9]{{3}}[{other}]") for mark, other in _OTHER.items()}
EITHER_MARK = re.compile(r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_CLEAN = {
    m: str.maketrans({m: ".", "−": "-", **dict.fromkeys(_OTHER[m] + _SPACES)}) for m in _OTHER
}
_NOT_PLAIN = re.compile(r"[^-+0-9.eE\n]")
_CODE = re.compile(r"\n(0[0-9]+|[0-9]{16,})\n")  # as a float it would lose a zero, or last digits
_CURRENCY = r"[A-Z]{0,2}[$¢£¤¥₠-⃀]|USD|EUR|GBP|CHF|JPY|CAD|AUD|CNY|INR|SEK|NOK|DKK|PLN|kr\.?|zł|Kč"
_AMOUNT = re.compile(
    rf"(?P<bound>[<>]=?|[≤≥])?\s?(?P<open>\()?(?P<sign>[-−+])?(?P<before>{_CURRENCY})?\s?"
    rf"(?P<digits>[-−+]?[0-9.,](?:[0-9.,'\u2019\s]{{0,40}}[0-9])?(?:[eE][-+]?[0-9]+)?)\s?"
    rf"(?P<minus>-)?\s?(?P<after>[%‰]|{_CURRENCY})?(?(open)\))"
)
_NOTHING = re.compile(rf"({_CURRENCY}) *-|- *({_CURRENCY})")  # how accountants write zero
_MEASURE = re.compile(r"[-−]?[0-9][0-9.,]*(?: ([^\d\s.,]{1,6})|([a-zµ°][^\d\s.,]{0,5}))")
_CHOICES = re.compile(r"[1-9][0-9]?(, ?[1-9][0-9]?)*")
PARTS = {"%": 100.0, "‰": 1000.0}
_FEW = 12  # distinct values


class Amount(NamedTuple):
    """A cell's digits, what to divide them by, its unit, and whether it is only a limit."""

    digits: str
    divisor: float = 1.0
    unit: str = ""
    is_limit: bool = False


def is_plain(texts: Sequence[str]) -> bool:
    """Say whether there are texts, and Python reads each as a number."""
    return any(texts) and parse_plain(texts) is not None


def parse_plain(texts: Sequence[str]) -> Array | None:
    """Return texts as floats at one go, if Python reads them all. An empty one is NaN."""
    if not _NOT_PLAIN.search("\n".join(texts)):
        with suppress(ValueError):
            return np.array([text or "nan" for text in texts], float)
    return None


def parse_number(digits: str, marks: str = ".,") -> float:
    """Return a number under the first of these decimal marks that explains it, or NaN."""
    for mark in marks:
        if _NUMBER[mark].fullmatch(digits):
            return float(digits.translate(_CLEAN[mark]))
    return _WORDS.get(digits.lower(), np.nan)


def find_marks(digits: Collection[str]) -> set[str]:
    """Return the decimal marks that some number needs: 0,5 and 1.234,5 allow only a comma."""
    lines = "\n".join(digits)
    return {
        mark
        for mark in _OTHER
        if (mark in lines or _GROUPED[mark].search(lines)) and _ONLY[mark].search(lines)
    }


def split_amount(text: str, unit: str = "") -> Amount:
    """Take the signs, or a known unit, off a cell. One that is no amount comes back whole.

    A value below a limit is taken as half of it, as laboratories do, and one above as the limit.
    """
    if unit and unit not in PARTS:
        text = text.removesuffix(unit).rstrip() or text
    if nothing := _NOTHING.fullmatch(text):
        return Amount("0", unit=nothing[1] or nothing[2])
    if (found := _AMOUNT.fullmatch(text)) is None:
        return Amount(text)
    unit = found["before"] or found["after"] or ""
    # Accountants write (1.50) or 1.50- for a negative; a bare (1) or 2- is more likely a code.
    owed = bool(found["open"] or found["minus"])
    if not (unit or found["bound"] or (owed and {".", ","} & set(found["digits"]))):
        return Amount(text)
    sign = -1 if owed or found["sign"] in ("-", "−") else 1
    below = (found["bound"] or " ")[0] in "<≤" and sign > 0 and found["digits"][0] not in "-−"
    divisor = sign * PARTS.get(unit, 1.0) * (2 if below else 1)
    return Amount(found["digits"], divisor, unit, bool(found["bound"]))


def find_units(texts: Collection[str]) -> set[str]:
    """Return the units, such as kg, of texts that are many and mostly carry one."""
    sample = sorted(texts)[:: 1 + len(texts) // 1000]
    units = [found[1] or found[2] for text in sample if (found := _MEASURE.fullmatch(text))]
    return set(units) if len(units) > max(_FEW, len(sample) / 2) else set()


def are_numbers(counts: Mapping[str, int], unit: str = "") -> bool:
    """Say whether texts, with their counts, are numbers, so that any word among them is a slip."""
    numbers, words = [], []
    for text in counts:
        amount = split_amount(text, unit)
        if np.isnan(parse_number(amount.digits)):
            if text.lower() not in NO_VALUE:
                words.append(text)
        elif not amount.is_limit:  # <18 and >65 are as likely to be two of several bands
            numbers.append(text)
    n_numbers, n_words = (sum(map(counts.__getitem__, texts)) for texts in (numbers, words))
    if not n_numbers or n_words > n_numbers or are_codes(numbers):
        return False
    # Answers such as 1, 2, 3+ and codes such as 4711, A12 mix the two on purpose.
    whole = all(map(str.isdigit, numbers))
    if len(numbers) + len(words) <= _FEW:
        return n_words <= 3 if whole else n_words < max(3, n_numbers / 2)
    lettered = whole or all(word[0].isalpha() for word in words)
    return not (lettered and len(words) > _FEW)


def are_codes(texts: Collection[str]) -> bool:
    """Say whether texts are digits that a float would not keep, as in 007."""
    return all(map(str.isdigit, filter(None, texts))) and bool(
        _CODE.search("\n".join(["", *texts, ""]))
    )


def lists_choices(texts: Collection[str]) -> bool:
    """Say whether texts look like ticked boxes, whose "1,3" is no number."""
    if not all(_CHOICES.fullmatch(text) or text.lower() in NO_VALUE for text in texts):
        return False
    lists = [[int(part) for part in text.split(",")] for text in texts if "," in text]
    ordered = all(items == sorted(set(items)) for items in lists)
    known = all(len(set(it)) == len(it) and all(str(n) in texts for n in it) for it in lists)
    # A lone 2,5 or a scale in halves is in order by chance.
    return len({items[-1] for items in lists}) > 1 and (ordered or known)
