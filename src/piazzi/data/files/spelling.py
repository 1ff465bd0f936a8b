"""How cells are spelled. The patterns mean the same to Python's `re` and to Polars."""

import re
import unicodedata
from enum import Enum

# Compared in lower case, in columns of numbers, dates, times and booleans.
MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "#n/a", "#na", "<na>", "nan", "-nan", "+nan", "nat", "null", "none"}
    | {"nil", "missing", "(blank)", "(null)", "\\n", ".", "..", "...", "?", ":", "–", "—"}
    | {"#nv", "#n/b", "#n/d", "#n/v", "#н/д", "-nan(ind)", "1.#qnan", "-1.#ind"}
    | {mark * count for mark in "*-" for count in range(1, 13)}
)
# Among labels, "None", "Na" and "-" are likelier to be meant.
MISSING_LABELS = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "null", "NULL")

PADDING = " \t\r\n\f\0\x1a\xa0\u2009\u200b\u202f\u3000\ufeff"

CURRENCY = r"(?:(?:R|US|NT|HK)?\$|[€£¥₹₩₽₺])"
_DIGITS = r"(?:[0-9]{1,3}(?:[,.'’ ][0-9]{3}|,[0-9]{2},[0-9]{3})+(?:[.,][0-9]*)?|[0-9]+(?:\.[0-9]*|,[0-9]+)?|[.,][0-9]+)"
_AMOUNT = rf"{_DIGITS}(?:[eE][-+−]?[0-9]+|[dD][-+][0-9]+)?"
_SIGN = "[-+−–]"
NUMBER = (
    rf"{_SIGN}?(?:{CURRENCY} ?{_SIGN}?)?{_AMOUNT}-?(?: ?(?:%|{CURRENCY}))?"
    rf"|\({CURRENCY}?{_AMOUNT}\)|{_SIGN}?(?i:inf|infinity|∞)"
)
# A lone letter that touches the number is a label, as in well 1A, unless the number has a fraction.
UNIT = r"(?:[A-Za-zµμΩÅ°][A-Za-zµμΩÅ°/^0-9]{0,7})"
QUANTITY = rf"{_SIGN}?(?:{_AMOUNT} |[0-9]*[.,][0-9]+){UNIT}|{_SIGN}?{_AMOUNT}°[CF]?"

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    "(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_YEAR = "(?:[0-9]{4}|[0-9]{2})"
_DAY = "[0-9]{1,2}"
DAY_AND_MONTH = rf"{_DAY}[-/]{_DAY}[-/]{_YEAR}|{_DAY}\. ?{_DAY}\. ?[0-9]{{4}}\.?|[0-9]{{2}}\.[0-9]{{2}}\.[0-9]{{2}}"
CALENDAR = (
    rf"[0-9]{{4}}(?:[-/]{_DAY}[-/]{_DAY}|\. ?{_DAY}\. ?{_DAY}\.?|年{_DAY}月{_DAY}日)|{DAY_AND_MONTH}"
    rf"|{_DAY}[- /]?{_MONTH}[- /]?{_YEAR}|{_MONTH}[- ](?:{_DAY},? )?[0-9]{{4}}|[0-9]{{4}}-{_MONTH}-{_DAY}"
    r"|(?:1[89]|20)[0-9]{2}-(?:0[1-9]|1[0-2])"
)
_LONG = r"(?:-?[0-9]{1,4}\.|[0-9]{1,4} days?,? )[0-9]{1,2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]+)?"  # A duration with days.
CLOCK = r"-?[0-9]{1,6}:[0-9]{2}(?::[0-9]{2})?(?:[.,][0-9]+)?(?: ?[AaPp](?:[Mm]|\. ?[Mm]\.))?"
HALF_DAYS = {"上午": "AM", "下午": "PM", "午前": "AM", "午後": "PM", "오전": "AM", "오후": "PM"}
HALF_DAY = f"(?:{'|'.join(HALF_DAYS)}) ?"  # Before the time.
ZONE = r"Z|UTC|GMT|[-+][0-9]{2}(?::?[0-9]{2})?"
WEEKDAY = "(?i:(?:mon|tue|wed|thu|fri|sat|sun)(?:[a-z]{0,3}day)?),? "
DATE = rf"(?:{WEEKDAY})?(?:{CALENDAR})(?:(?:T|_|,? +)(?:{HALF_DAY})?{CLOCK} ?(?:{ZONE})?)?"
# What stands in the place of a number, and is neither a number nor a label: <0.5, 2.5*, 2.5±0.1, #DIV/0!.
FAILED = (
    r"[<>≤≥~≈]=? ?(?:[-−]?[0-9.,]+|LO[DQ])|[-−]?[0-9.,]+ ?(?:[*?†#]+|(?:±|\+/?-|[×x*] ?10\^).*|\([0-9]+\))"
    r"|#[^ a-z#!?]+[!?]|#{4,}|OVRFLW|OVER|n\.d\.|\?{2,}"
)

_SYMBOL = (
    r"(?:[fpnuµμmcdkMGh]?(?:m|g|s|A|K|mol|M|Hz|N|Pa|J|W|C|V|F|Ω|[Oo]hms?|S|T|L|l|eV|bar|rad|Wh|Ah|Da|U)"
    r"|°[CFK]?|℃|Å|%|#|1|h|d|in|ft|lbs?|a\.? ?u\.?|(?i:deg(?:rees?)?[ _]?\w*|secs?|seconds?|mins?|minutes?|hrs?"
    r"|hours?|days?|years?|yr|counts|cps|cpm|ppm|ppb|rpm|psi|atm|torr|dBm?|volts?|amp(?:ere)?s?|met(?:er|re)s|mmHg"
    r"|kcal|mph|units?|arb\.?(?: units?)?|OD|RFU|TS|RN|UTC|USD|EUR|[ymdhs]{2,4}(?:[-/:. ][ymdhs]{2,4})+)|[$€£¥])"
    r"(?:\^?-?[1-4]|⁻?[¹²³])?"
)
# What is written under a name: a unit, a field's width and type, or how a logger took the value.
ANNOTATION = rf"(?:in )?[(\[].*[)\]]|[-–—]+|{_SYMBOL}(?:[/·*. ]{_SYMBOL})*|[0-9]{{4}} ?= ?100|[0-9]+[sdn]|Avg|Smp|Tot"


class Kind(Enum):
    """What a cell or a column holds. The values are the words that messages use."""

    EMPTY = "nothing"
    MISSING = "missing values"
    NUMBER = "numbers"
    DATE = "dates"
    CLOCK = "times"
    BOOLEAN = "true or false"
    FAILED = "failed readings"
    TEXT = "text"


PATTERNS = {Kind.NUMBER: NUMBER, Kind.DATE: DATE, Kind.CLOCK: f"{CLOCK}|{_LONG}", Kind.BOOLEAN: "(?i:true|false)"}
VALUES = tuple(PATTERNS)

PLAIN_NUMBER = re.compile(r"[-+]?(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]+)?")
_MAY_BE_VALUE = re.compile(r"[\d∞#<>?.]|OV|(?i:inf|true|false)")
_ANY_VALUE = "|".join(f"(?P<{kind.name}>{form})" for kind, form in (PATTERNS | {Kind.FAILED: FAILED}).items())
_LONGEST_VALUE = 400  # The largest float, written out, has 309 digits.


def kind_of_cell(cell: str) -> Kind:
    """What a cell without outer spaces holds."""
    if not cell:
        return Kind.EMPTY
    if len(cell) > _LONGEST_VALUE:
        return Kind.TEXT
    if PLAIN_NUMBER.fullmatch(cell):
        return Kind.NUMBER
    if cell.lower() in MISSING:
        return Kind.MISSING
    if not _MAY_BE_VALUE.search(cell):
        return Kind.TEXT  # Plain names and labels spare start-up the compiling of the long patterns.
    match = re.fullmatch(_ANY_VALUE, unicodedata.normalize("NFKC", cell))
    return Kind[str(match.lastgroup)] if match else Kind.TEXT


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")
