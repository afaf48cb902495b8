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
    groups = rf"(?:[{_OTHER[mark]}{_SPACES}][0-9]{{3}})+"
    if mark == ".":
        groups = rf"(?:(?:,[0-9]{{2}})+,[0-9]{{3}}|{groups})"  # as in India
    whole = rf"(?:[1-9][0-9]{{0,2}}{groups}(?![^\n]*[eE])|[0-9]+)"
    return rf"[-+−]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"


_NUMBER = {mark: re.compile(_pattern(mark)) for mark in _OTHER}
_ONLY = {m: re.compile(rf"^(?!{_pattern(_OTHER[m])}$){_pattern(m)}$", re.MULTILINE) for m in _OTHER}
_GROUPED = {mark: re.compile(rf"[{other}][0-9]+[{other}]") for mark, other in _OTHER.items()}
EITHER_MARK = re.compile(r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_CLEAN = {
    m: str.maketrans({m: ".", "−": "-", **dict.fromkeys(_OTHER[m] + _SPACES)}) for m in _OTHER
}
_NOT_PLAIN = {mark: re.compile(rf"[^-+0-9{mark}eE\n]") for mark in _OTHER}
_GAPS = {*NO_VALUE, *map(str.upper, NO_VALUE), "NaN"}
_CODE = re.compile(r"0[0-9]+|[0-9]{16,}")  # as a float it would lose a zero, or last digits
_CURRENCY = r"[A-Z]{0,2}[$¢£¤¥₠-⃀]|USD|EUR|GBP|CHF|JPY|CAD|AUD|CNY|INR|SEK|NOK|DKK|PLN|kr\.?|zł|Kč"
_AMOUNT = re.compile(
    rf"(?P<bound>[<>]=?|[≤≥])?\s?(?P<open>\()?(?P<sign>[-−+])?(?P<before>{_CURRENCY})?\s?"
    rf"(?P<digits>[-−+]?[0-9.,](?:[0-9.,'\u2019\s]{{0,40}}[0-9])?(?:[eE][-+]?[0-9]+)?)\s?"
    rf"(?P<minus>-)?\s?(?P<after>[%‰]|{_CURRENCY})?(?(open)\))"
)
_NOTHING = re.compile(rf"({_CURRENCY}) *-|- *({_CURRENCY})")  # how accountants write zero
_MEASURE = re.compile(r"[-−]?[0-9][0-9.,]*(?: ([^\d\s.,]{1,6})|([a-zµ°][^\d\s.,]{0,5}))")
_CLOCK = re.compile(
    r"(?:(\d+) days?,? )?(\d\d?):([0-5]\d)(?::(\d\d(?:\.\d+)?))?(?: ?([AaPp])[Mm])?"
)
_CHOICES = re.compile(r"[1-9][0-9]?(, ?[1-9][0-9]?)*")
PARTS = {"%": 100.0, "‰": 1000.0}
MULTIPLES = ("k", "K", "M", "B", "mn", "mln", "bn", "Mio", "Mrd", "Tsd")  # which are no units
_FEW = 12  # distinct values


class Amount(NamedTuple):
    """A cell's digits, what to divide them by, its unit, and whether it is only a limit."""

    digits: str
    divisor: float = 1.0
    unit: str = ""
    is_limit: bool = False


def parse_plain(texts: Sequence[str]) -> tuple[Array | None, str]:
    """Read texts at one go if they are gaps or bare numbers, and return their decimal mark."""
    lines = "\n".join("" if text in _GAPS else text for text in texts)
    mark = "," if "," in lines else "."
    if lines.strip() and not _NOT_PLAIN[mark].search(lines):
        with suppress(ValueError):
            digits = lines.replace(",", ".").split("\n")
            return np.array([text or "nan" for text in digits], float).reshape(len(texts)), mark
    return None, mark


def parse_number(digits: str, marks: str = ".,") -> float:
    """Return a number under the first of these decimal marks that explains it, or NaN."""
    for mark in marks:
        if _NUMBER[mark].fullmatch(digits):
            return float(digits.translate(_CLEAN[mark]))
    if clock := _CLOCK.fullmatch(digits):  # in seconds, as a typed time or duration is
        days, hours, minutes, seconds = (float(part or 0) for part in clock.groups()[:4])
        hours = hours % 12 + (12 if clock[5] in "Pp" else 0) if clock[5] else hours
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    return _WORDS.get(digits.lower(), np.nan)


def find_marks(digits: Collection[str]) -> set[str]:
    """Return the decimal marks that some number needs: 0,5 and 1.234,5 allow only a comma."""
    lines = "\n".join(digits)
    return {
        mark
        for mark in _OTHER
        if (mark in lines or _GROUPED[mark].search(lines)) and _ONLY[mark].search(lines)
    }


def may_group_thousands(digits: Collection[str]) -> bool:
    """Say whether 4.065 stands beside whole numbers such as 989, and so may well be 4065."""
    wholes = {float(text) for text in digits if re.fullmatch("[1-9][0-9]{2}", text)}
    pointed = [abs(parse_number(text)) for text in digits if EITHER_MARK.fullmatch(text)]
    return len(wholes) > 1 and bool(np.median([*wholes]) > 10 * np.median(pointed))


def find_stopwatch(digits: Sequence[str]) -> int | None:
    """Return the place of a time such as 59:30 that, beside 1:02:10, seems to have no hours."""
    leads: dict[int, dict[int, int]] = {1: {}, 2: {}}  # by the number of colons
    for place, text in enumerate(digits):
        clock = ":" in text and text != "00:00:00" and _CLOCK.fullmatch(text)
        if clock and not (clock[1] or clock[5]):
            leads[text.count(":")][place] = int(clock[2])
    short, full = leads.values()
    # Times of day may lose their seconds too, but are seldom all in the small hours.
    if short and full and max(full.values()) < min(6, np.median([*short.values()])):
        return max(short, key=short.__getitem__)
    return None


def is_currency(unit: str) -> bool:
    """Say whether a unit is the sign or the code of a currency."""
    return bool(re.fullmatch(_CURRENCY, unit))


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


def guess_numbers(texts: Sequence[str], unit: str = "") -> Array:
    """Return the likeliest number of each text, or NaN. It is for judging a column only."""
    amounts = [split_amount(text, unit) for text in texts]
    marks = ",." if find_marks([amount.digits for amount in amounts]) == {","} else ".,"
    return np.array([parse_number(it.digits, marks) / it.divisor for it in amounts])


def find_units(texts: Collection[str]) -> set[str]:
    """Return the units, such as kg, of texts that are many and mostly carry one."""
    if len(texts) <= _FEW or sum(text[-1].isdigit() for text in texts) > len(texts) / 2:
        return set()
    sample = sorted(texts)[:: 1 + len(texts) // 1000]
    units = [found[1] or found[2] for text in sample if (found := _MEASURE.fullmatch(text))]
    return set(units) if len(units) > max(_FEW, len(sample) / 2) else set()


def are_numbers(counts: Mapping[str, int], unit: str = "") -> bool:
    """Say whether texts, with their counts, are numbers, so that any word among them is a slip."""
    if parse_plain(list(counts))[0] is not None:
        return not _are_codes([text for text in counts if text not in _GAPS])
    numbers, words = [], []
    for text in counts:
        amount = split_amount(text, unit)
        if np.isnan(parse_number(amount.digits)):
            if text.lower() not in NO_VALUE:
                words.append(text)
        elif not amount.is_limit:  # <18 and >65 are as likely to be two of several bands
            numbers.append(text)
    n_numbers, n_words = (sum(map(counts.__getitem__, texts)) for texts in (numbers, words))
    if not n_numbers or n_words > n_numbers or _are_codes(numbers):
        return False
    if any(":" in word for word in words):  # ratios, of which 1:20 only looks like a time
        return False
    # Answers such as 1, 2, 3+ and codes such as 4711, A12 mix the two on purpose.
    whole = all(map(str.isdigit, numbers))
    if len(numbers) + len(words) <= _FEW:
        return n_words <= 3 if whole else n_words < max(3, n_numbers / 2)
    lettered = whole or all(word[0].isalpha() for word in words)
    return not (lettered and len(words) > _FEW)


def _are_codes(texts: Collection[str]) -> bool:
    """Say whether texts are digits that a float would not keep, as in 007."""
    return all(map(str.isdigit, texts)) and any(map(_CODE.fullmatch, texts))


def lists_choices(texts: Collection[str]) -> bool:
    """Say whether texts look like ticked boxes, whose "1,3" is no number."""
    if not all(_CHOICES.fullmatch(text) or text.lower() in NO_VALUE for text in texts):
        return False
    lists = [[int(part) for part in text.split(",")] for text in texts if "," in text]
    ordered = all(items == sorted(set(items)) for items in lists)
    known = all(len(set(it)) == len(it) and all(str(n) in texts for n in it) for it in lists)
    # A lone 2,5 or a scale in halves is in order by chance.
    return len({items[-1] for items in lists}) > 1 and (ordered or known)
