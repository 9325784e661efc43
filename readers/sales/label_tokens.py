"""Recognize units, totals, regions, customer classes and other measures in the labels of a sales table."""

import re
import unicodedata
from functools import lru_cache

from ..tabular.table import normalize_header

MWH_PER_UNIT = {"Wh": 1e-6, "kWh": 1e-3, "MWh": 1.0, "GWh": 1e3, "TWh": 1e6}

_LABEL_CACHE_SIZE = 1 << 17
_MWH_PER_PREFIX = {"": 1e-6, "k": 1e-3, "m": 1.0, "g": 1e3, "t": 1e6}
_MULTIPLIERS = {
    "thousand": 1e3,
    "million": 1e6,
    "billion": 1e9,
    "mio": 1e6,
    "mn": 1e6,
    "천": 1e3,
    "백만": 1e6,
    "千": 1e3,
    "百万": 1e6,
    "万": 1e4,
    "만": 1e4,
    "亿": 1e8,
    "억": 1e8,
    "000": 1e3,
    "1000": 1e3,
    "1000000": 1e6,
}
_MULTIPLIER_REGEX = rf"(?<![a-z\d])({'|'.join(_MULTIPLIERS)})s?"
_UNIT_PATTERN = re.compile(
    rf"(?:{_MULTIPLIER_REGEX}(?: of)?\W*)?(?<![a-z])(?:(?:sales)?(?:([kmgt]) ?)?w[ .·-]?h"
    r"|(kilo|mega|giga|tera)\W?watt\W?hours?)(?![a-z])"
    rf"(?:\W+(?:in |x ?)?{_MULTIPLIER_REGEX}(?![a-z\d]))?"
)
"""The groups are a leading multiplier, a prefix symbol, a prefix word and a trailing multiplier."""
_PRICE_OR_BAND_PATTERN = re.compile(r"(/|\bper|(?<!\d)\d{1,3}|[05]00|[<>]|over|under|to)\s*$")
"""Matches text before a unit that indicates a price or a consumption band."""
_DETACHED_MULTIPLIER_PATTERN = re.compile(
    r"\b(in (thousand|million)s?|(thousand|million)s|'?000s)\b(?! (of|dollar|usd|eur))"
)
_BRACKETED_UNIT_PATTERN = re.compile(r"(?i)[(\[][^()\[\]]*(wh|watt)[^()\[\]]*[)\]]")


def _compile_word_pattern(latin_words: str, cjk_words: str = "(?!)") -> re.Pattern[str]:
    """Compile the regex alternations `latin_words` and `cjk_words` into one pattern for normalized headers.

    `latin_words` match only at word boundaries. `cjk_words` match anywhere, as those scripts don't separate words.
    """
    return re.compile(rf"(?<![a-z])({latin_words})s?(?![a-z])|{cjk_words}")


SALES_PATTERN = _compile_word_pattern("sale|salesmwh|sold|billed|absatz|vente|venta", "판매|販売|售电")
VALUE_PATTERN = _compile_word_pattern("value|quantity|volume")
REGION_PATTERN = _compile_word_pattern(
    "region|state|province|country|county|district|city|area|zone|territory|municipality|prefecture|geo|location|stateid",
    "시도|시군구|지역|都道府県|地区",
)
CLASS_HEADER_PATTERN = _compile_word_pattern(
    "class|sector|type|category|tariff|rate|segment|use|industry|sectorname|sectorid", "종별|용도|업종|부문"
)
CUSTOMER_CLASS_PATTERN = _compile_word_pattern(
    "residential|commercial|industrial|domestic|household|agricultural|agriculture|transportation|industry",
    "주택|일반용|산업용|가정용",
)
CODE_PATTERN = _compile_word_pattern("id|code|no|nr|number|fips|zip|postcode", "코드|번호")
SUBTOTAL_PATTERN = _compile_word_pattern(
    "total|subtotal|totaal|totale|sum|summe|gesamt|insgesamt", "합_?계|총_?계|소_?계|[合小総总][計计]"
)
_GRAND_TOTAL_PATTERN = re.compile(
    r"(grand_|u_?s_|national_)?(total|totals|totaal|totale|sum|summe|gesamt|insgesamt)(_sales|_all\w*)?"
    r"|all(_(sectors|classes|customers|regions|states))?|(합|총)?_?계|총합|전_?국|전_?체|[合総总][計计]|全国"
)
_OTHER_MEASURE_PATTERN = _compile_word_pattern(
    "revenue|price|cost|amount|charge|dollar|cent|usd|eur|gbp|krw|count|customer|account|meter|percent|pct|share|"
    "change|growth|average|avg|per|[kmg]w|day|temp|temperature|budget|forecast|cumulative|ytd",
    "요금|수입|단가|호수|증감|비중|누계",
)
_RATE_PATTERN = re.compile(
    r"(/|\bper )\s*[kmg]?wh|wh\s*(/|per )\s*(?!mo)|[$€£¢%]|\b(cents?|price|cumulative|ytd|average)\b"
)

TIME_HEADER_PATTERNS = {
    "month": _compile_word_pattern(
        "month|yearmonth|yyyymm|period|monat|mois|mes|maand", "^(월|월별.*|[년연]월|시점|기간|年?月)$"
    ),
    "date": _compile_word_pattern("date|datum|fecha|time|timestamp", "일자|날짜|日付|日期"),
    "year": _compile_word_pattern("year|yr|jahr|année|año|ano|anno|jaar", "^([년연]도?|年)$"),
    "day": re.compile("^(day|tag|jour|día|dia|dag|일|日)$"),
}


@lru_cache(_LABEL_CACHE_SIZE)
def matches_label(pattern: re.Pattern[str], label: str | None) -> bool:
    """Return whether `pattern` occurs in the normalized form of `label`."""
    return bool(pattern.search(normalize_header(label or "")))


def _normalize_label(label: str) -> str:
    """Return `label` in lower case, with spaces for underscores and without the separator in "1,000"."""
    text = unicodedata.normalize("NFKC", label).lower().replace("_", " ")
    return re.sub(r"(?<=\d)[,. ](?=000)", "", text)


def find_unit_scales(label: str | None) -> set[float]:
    """Return the size in MWh of each energy unit in `label`. Prices, and bands such as "over 500 kWh", are ignored."""
    text = _normalize_label(label or "")
    scales = set()
    for match in _UNIT_PATTERN.finditer(text):
        if _PRICE_OR_BAND_PATTERN.search(text[: match.start()]):
            continue
        leading_multiplier, prefix_symbol, prefix_word, trailing_multiplier = match.groups()
        prefix = (prefix_symbol or prefix_word or "")[:1]
        scales.add(_MWH_PER_PREFIX[prefix] * _MULTIPLIERS.get(leading_multiplier or trailing_multiplier, 1))
    return scales


def find_detached_multiplier(text: str) -> str | None:
    """Return a multiplier phrase in `text`, such as "in thousands", that is not adjacent to a unit, or None."""
    match = _DETACHED_MULTIPLIER_PATTERN.search(_UNIT_PATTERN.sub("", _normalize_label(text)))
    return match[0] if match else None


def strip_unit(label: str) -> str:
    """Return `label` without its energy unit.

    >>> strip_unit("North (GWh)")
    'North'
    """
    if not find_unit_scales(label):
        return label
    text = _BRACKETED_UNIT_PATTERN.sub("", unicodedata.normalize("NFKC", label))
    return re.sub(_UNIT_PATTERN.pattern, "", text.replace("_", " "), flags=re.IGNORECASE).strip(" ,:-")


@lru_cache(_LABEL_CACHE_SIZE)
def is_grand_total(label: str) -> bool:
    """Return whether `label` names the overall total, as opposed to a subtotal."""
    return bool(_GRAND_TOTAL_PATTERN.fullmatch(normalize_header(label)))


def is_total_label(label: str) -> bool:
    """Return whether `label` names the grand total or a subtotal."""
    return is_grand_total(label) or matches_label(SUBTOTAL_PATTERN, label)


def is_other_measure(label: str | None) -> bool:
    """Return whether `label` names a measure other than energy sales, such as revenue, a price or a count."""
    label = label or ""
    if _RATE_PATTERN.search(_normalize_label(label)):
        return True
    if matches_label(CUSTOMER_CLASS_PATTERN, label) or matches_label(SALES_PATTERN, label) or is_grand_total(label):
        # In a label such as "Sales to residential customers", the word "customers" doesn't denote a count.
        label = re.sub("(?i)customers?", "", label)
    return matches_label(_OTHER_MEASURE_PATTERN, label) and not find_unit_scales(label)


def is_customer_class(label: str) -> bool:
    """Return whether `label` names a customer class, and no other measure such as that class's revenue."""
    return matches_label(CUSTOMER_CLASS_PATTERN, label) and not matches_label(_OTHER_MEASURE_PATTERN, label)


def format_unit(scale_mwh: float) -> str:
    """Return the name of the unit that equals `scale_mwh`, or else that multiple of MWh."""
    for name, unit_mwh in MWH_PER_UNIT.items():
        if abs(unit_mwh / scale_mwh - 1) < 1e-9:
            return name
    return f"{scale_mwh:g} MWh"
