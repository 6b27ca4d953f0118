"""When two pieces of text mean the same, and how text is kept from being run by a spreadsheet."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import lru_cache
from math import isnan

import polars as pl

from eirm_core.data.files.limits import MAX_RANGE
from eirm_core.data.files.problems import refusal

BLANKS = ("", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "<NA>")
PADDING = " \t\r\n\0\u00a0\u200b\u3000\ufeff"

# A spreadsheet runs a cell that starts with one of these signs; an apostrophe in front keeps it text.
_NEEDS_GUARD = r"'*(?:[=+\-@\t\r]|(?:" + "|".join(re.escape(blank) for blank in BLANKS if blank) + ")$)"
_PLAIN_NUMBER = r"^[+-]?[0-9]+(?:[.,][0-9]*)?(?:[eE][+-]?[0-9]{1,2})?$"
# Nordic locales write a true minus sign, and typeset tables a dash.
_MINUS = "[\u2212\u2013]"
_TYPESET_NUMBER = rf"^(?:{_MINUS}|[+-])?[0-9.,]+(?:[eE](?:{_MINUS}|[+-])?[0-9]+)?$"
_RANGE = rf"([0-9]{{1,9}})(?:-|{_MINUS}| (?:-|{_MINUS}) )([0-9]{{1,9}})"
_MAX_DIGITS = 100  # longer numbers are text
_FOLDED_BLANKS = {blank.casefold() for blank in BLANKS}


def fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip(PADDING).casefold()


def as_code(value: object) -> str | None:
    """One spelling for each answer: ' b' is 'b', and '1.0', '01' and True are '1'. None is a blank."""
    return None if value is None else _code(str(value))


@lru_cache(maxsize=4096)
def _code(written: str) -> str | None:
    text = re.sub(rf"^{_MINUS}(?=[0-9])", "-", fold(written))
    if len(text) <= _MAX_DIGITS and (text.isdecimal() or re.match(_PLAIN_NUMBER, text)):
        number = Decimal(text.replace(",", "."))
        return str(int(number)) if number == int(number) else format(number, "f").rstrip("0")
    return None if text in _FOLDED_BLANKS else {"true": "1", "false": "0"}.get(text, text)


def as_count(value: object) -> int | None:
    """None unless it is a whole number from 0 up, of a size that could count something."""
    code = as_code(value)
    return int(code) if code and code.isdecimal() and len(code) < 9 else None


def code_range(code: str) -> list[str]:
    """The codes of a range such as 70-79; none if it is not one."""
    if not (ends := re.fullmatch(_RANGE, code)):
        return []
    low, high = sorted(map(int, ends.groups()))
    return [str(number) for number in range(low, high + 1)] if high - low < MAX_RANGE else []


def codes_in(entry: object) -> list[str | None]:
    """What an entry in a list of missing codes stands for: itself, and the numbers of one like '9 96-99'."""
    code = as_code(entry)
    number = rf"{_RANGE}|-?[0-9]+"
    if code is None or not re.fullmatch(rf"(?:(?:{number})(?:[;,|\s]++|$))++", code):
        return [code]
    codes: list[str | None] = [code]
    for match in re.finditer(number, code):
        codes += code_range(match[0]) if match[1] else [as_code(match[0])]
        if len(codes) > MAX_RANGE + 1 or (match[1] and not code_range(match[0])):
            message = f"They are more than {MAX_RANGE:,}, which is the limit."
            raise refusal("limit", f"the missing codes {code[:40]!r}", message, "List those that occur.")
    return list(dict.fromkeys(codes))


def respell(found: Sequence[str], wanted: Iterable[str]) -> dict[str, str]:
    """Maps a name that was found to the wanted one that differs from it only in case, spacing or accents' form."""
    exact, wanted = set(found), dict.fromkeys(wanted)
    absent = [name for name in wanted if name not in exact]
    candidates: dict[str, list[str]] = {}
    for name in found if absent else ():
        if name not in wanted:
            candidates.setdefault(_loosely(name), []).append(name)
    return {matches[0]: name for name in absent if len(matches := candidates.get(_loosely(name), [])) == 1}


def _loosely(name: str) -> str:
    return re.sub(r"[\s_]+", "_", fold(name))


def guard(text: pl.Series) -> pl.Series:
    risky = text.str.contains(f"^{_NEEDS_GUARD}") & ~text.str.contains(_PLAIN_NUMBER)
    return ("'" + text).zip_with(risky.fill_null(False), text).alias(text.name)


def tidy(text: pl.Series, typed: bool) -> pl.Series:
    """Strips padding, composes accents, makes minus signs plain and blanks null.

    typed : the source has nulls of its own, so 'NA' is a word there and an apostrophe guards nothing
    """

    def tidied(values: pl.Series) -> pl.Series:
        values = values.str.strip_chars(PADDING)
        if (values.str.len_bytes() != values.str.len_chars()).any():
            values = values.str.normalize("NFC")
            is_number = values.str.contains(_TYPESET_NUMBER).fill_null(False)
            values = values.str.replace_all(_MINUS, "-").zip_with(is_number, values)
        values = values.set(values.is_in([""] if typed else BLANKS).fill_null(False), None)
        if not typed and values.str.starts_with("'").any():
            values = values.str.replace(f"^'({_NEEDS_GUARD})", "${1}")
        return values

    if has_few_values(text):
        return text if _are_numbers(levels := text.unique()) or tidied(levels).equals(levels) else tidied(text)
    return text if _are_numbers(text.head(50)) and _are_numbers(text) else tidied(text)


def has_few_values(column: pl.Series) -> bool:
    """A guess at whether work is saved by doing it on the distinct values."""
    return column.head(1000).n_unique() < 100


def _are_numbers(text: pl.Series) -> bool:
    """Polars reads no number with padding or a typeset sign."""
    numbers = text.cast(pl.Float64, strict=False)
    return numbers.null_count() == text.null_count() and not isnan(numbers.sum())
