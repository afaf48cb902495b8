"""Tell a table's records from its headings: repeated names, survey wording, codes and units."""

import re
from collections.abc import Sequence

_MOST_ROWS = 5  # of description under one header
# A number, amount, limit, date or time, as people write them.
_VALUE = re.compile(r"(?i:true|false)|[-+−<>≤≥=~$€£¥(.,\s]*[0-9][-+0-9.,:/'%$€£)eETZ\s]*")
_NO_RESULT = re.compile(
    r"[-–—.*?]*|#.*|[<>≤≥].*|[-+]?inf(inity)?|n\.?[adr]\.?|n/[ad]|b?[dl]l|lo[dq]|bql|tbd|unknown"
    r"|missing|pending|refused|absent|skipped|(not|no|below|above|did not|don't|prefer not) .*",
    re.IGNORECASE,
)
_UNIT = re.compile(
    r"\(.+\)|\[.+\]|[%‰$€£]|°.?|(?!n/[ad]$)[\w^*µ°%]+/[^\W\d][\w^/ .]*|(deg ?)[cf]?"
    r"|[kcdmµμunp]?(m[23²³]?|g|l|s|mol|v|w|j|hz)|[khm]?pa|kcal|mmhg|bpm|ppm|ppb|rpm|psi|m?bar"
    r"|usd|eur|gbp|lbs?|oz|ft|in|h|(hr|hour|min|minute|sec|second|day|week|month|yr|year)s?"
    r"|percent|degrees|units?|counts?|points|(open-ended )?response",
    re.IGNORECASE,
)
_NOTHING = {"", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "-", "?"}
_SURVEY_CODE = '{"ImportId"'


class Descriptions:
    """Finds the rows that describe the columns, given the first rows under a header.

    A doubtful row is kept: a stray word is then named in an error, but a lost record never is.
    """

    def __init__(self, body: Sequence[Sequence[str]], named: Sequence[int]) -> None:
        self.body, self.named = body, named
        self.count = 0
        for position, cells in enumerate(body[:_MOST_ROWS]):
            if any(cell.startswith(_SURVEY_CODE) for cell in cells):
                self.count = position + 1
                break
            if self._has_value(cells):
                break
        while self.count < min(len(body), _MOST_ROWS) and self.describes(body[self.count]):
            self.count += 1

    def describes(self, cells: Sequence[str]) -> bool:
        """Say whether a row has units or wording over numbers, and nothing that records have."""
        if self._has_value(cells):
            return False
        if len(self.named) > 1 and not "".join(cells).strip("-–—="):  # no units, or a rule
            return True
        records = [row for row in self.body if self._has_value(row)]
        over_numbers = []
        for index in self.named:
            cell = cells[index] if index < len(cells) else ""
            below = [row[index] for row in records if index < len(row) and _says(row[index])]
            if _says(cell) and cell in below:
                return False
            if sum(map(is_value, below)) > len(below) / 2:
                over_numbers.append(cell)
        said = [cell for cell in over_numbers if _says(cell)]
        said = [cell for cell in said if not _NO_RESULT.fullmatch(cell.strip("([])"))]
        if any(map(_UNIT.fullmatch, said)):
            return True
        words = [cell for cell in said if not cell[0].isdigit()]
        if len(words) <= len(over_numbers) / 2:
            return False
        return len(set(words)) > 1 or words[0].endswith("?")

    def _has_value(self, cells: Sequence[str]) -> bool:
        return any(is_value(cells[index]) for index in self.named if index < len(cells))


def is_value(cell: str) -> bool:
    """Say whether a cell looks like a measurement, and so not like a heading."""
    return _VALUE.fullmatch(cell) is not None


def _says(cell: str) -> bool:
    return cell.lower() not in _NOTHING
