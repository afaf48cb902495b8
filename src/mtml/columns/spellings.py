"""Tell when values that are written differently are one value."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any
from unicodedata import normalize

from mtml.core.tasks import name_key

Key = Callable[[Any], Hashable]
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\ufeff\u00ad"))
_NUMBER = re.compile(r"[-+]?[0-9]{0,15}\.?[0-9]{1,15}")
# Case may be all that tells apart genotypes (Aa, AaBb), ratings (Aaa), elements (Co) and grades.
_SHORT_CODE = re.compile(
    r"(?!(no|ok|ja|si)$)([a-z]{1,2}|[^aeiouy\W]{3}|(?=.*\d)\w{3,4}|(?:(\w)\3+){1,4})", re.ASCII
)


def key_for(merge: str | bool) -> Key:
    """Return what equal values share, under a setting of `merge_spellings`."""
    return word_key if merge == "auto" else plain if merge else name_key


def word_key(value: Any) -> Hashable:
    """Return a value without spacing, and without case unless it is a short code."""
    if not isinstance(text := name_key(value), str):
        return text
    text = " ".join(text.translate(_INVISIBLE).split())
    return text if _SHORT_CODE.fullmatch(text.casefold()) else text.casefold()


def plain(value: Any) -> Any:
    """Return what is left without case, spacing, Unicode form, a full stop or extra zeros."""
    if not isinstance(text := word_key(value), str):
        return text
    return number_key(normalize("NFKC", text).casefold().rstrip("."))


def number_key(text: str) -> Hashable:
    """Return the number that a text spells, so that 07 is 7, or else the text."""
    return float(text) if len(text) < 16 and _NUMBER.fullmatch(text) else text


def choose_spellings(counts: Mapping[Any, int], key: Key) -> dict[Any, Any]:
    """Map each value to the commonest of those that share its key. A number beats its text."""
    usual: dict[Hashable, Any] = {}
    ranked = sorted(counts, key=lambda it: (isinstance(it, str), -counts[it], str(it)))
    return {value: usual.setdefault(key(value), value) for value in ranked}


def look_alikes(values: Iterable[object]) -> list[str]:
    """Return the texts that look like another of the values."""
    keys = {value: plain(value) for value in values if isinstance(value, str)}
    spellings = Counter(keys.values())
    return sorted(value for value, key in keys.items() if spellings[key] > 1)
