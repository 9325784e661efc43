"""Normalization of uncommon date and time formats to the common ones."""

import polars as pl

_MONTH_NAMES_PER_LANGUAGE = (
    "january february march april may june july august september october november december",
    "januar februar märz april mai juni juli august september oktober november dezember",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro",
    "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
    "januari februari maart april mei juni juli augustus september oktober november december",
)
_ENGLISH_MONTH_NAMES = _MONTH_NAMES_PER_LANGUAGE[0].split()
MONTH_NUMBER_BY_NAME = {"mrz": 3, "mrt": 3} | {
    name[:length]: month_number
    for month_names in _MONTH_NAMES_PER_LANGUAGE
    for month_number, name in enumerate(month_names.split(), 1)
    for length in (3, 4, len(name))
    if name[:length] != "jui"  # It is a prefix of both "juin" and "juillet".
}
"""The month number, from 1 to 12, of each lower-case month name and abbreviation."""

_COMMON_FORMAT_PATTERN = r"^[\d./-]+(?:[T ]\d\d?:[\d:.]+(?: [AP]M|Z|[+-]\d\d:?\d\d)?)?$|^\D*\d*$"
_DATE_PATTERN = r"\d{1,4}[-/. ]+\w+[-/., ]+\d{2,4}"
_SUBSTITUTIONS = (
    (r"(Z|[+-]\d\d:?\d\d) ?[\[(].*[\])]$", "${1}"),  # +01:00[Europe/Paris]
    (r"(?i)(utc|gmt) ?([+-])(\d)\b", "${1}${2}0${3}"),
    (r"^(20\d\d)(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)?(Z|[+-]\d+)$", "${1}-${2}-${3} ${4}:${5}:${6}${7}"),
    (r"(\d) ?[년年] ?(\d\d?) ?[월月] ?(\d\d?) ?[일日] ?", "${1}-${2}-${3} "),
    (r"(\d) ?[시時时] ?(?:(\d\d) ?[분分])? ?(?:(\d\d) ?[초秒])?$", "${1}:${2}:${3}"),
    (r"(?:오전|午前|上午) ?(\d[\d:]*)", "${1} AM"),
    (r"(?:오후|午後|下午) ?(\d[\d:]*)", "${1} PM"),
    (r"(?i)([\d ][ap])\. ?m\.?", "${1}m"),
    (r"(?i)(\d)(?:st|nd|rd|th|er)\b|(\d) (?:uhr|uur|hrs?)$", "${1}${2}"),
    (r"(?i) (?:at|um|à|om|kl\.?|klo|de|of) ", " "),
    (rf"^({_DATE_PATTERN}) - ", "${1} "),
    (r"(?i)(^| )(\d\d?) ?h ?(\d\d)?$", "${1}${2}:${3}"),
    (r"(?i)^(\d\d?)[-/]?([a-z]{3})[-/]?(\d{4}|\d\d)[: ](\d\d:\d)", "${1} ${2} ${3} ${4}"),  # 14MAR2026:13:05
    (rf"^({_DATE_PATTERN})[T_, ]+(\d\d?)(?:\.(\d\d)(?:\.(\d\d))?|-(\d\d)-(\d\d))$", "${1} ${2}:${3}${5}:${4}${6}"),
    (rf"^({_DATE_PATTERN})[T_, ]+(\d\d)(\d\d)$", "${1} ${2}:${3}"),
    (rf"(?i)^({_DATE_PATTERN})[T_, ]+(\d\d?)( ?[ap]m)?$", "${1} ${2}:00${3}"),
    (r"(:\d\d):(\D|$)", "${1}${2}"),
    (r"(\d):+( |$)", "${1}:00${2}"),
    (r"^(\p{L}+ \p{L}+ +\d\d?) (\d\d:\d\d:\d\d(?: \S+)?) (\d{4})$", "${1} ${3} ${2}"),  # Sat Mar 14 13:05:00 2026
    (rf"(?i)^(\d\d?:[\d:]+(?: ?[ap]m)?),? +({_DATE_PATTERN})$", "${2} ${1}"),
)
"""Pairs of a regular expression and its replacement, which are applied in order."""


def normalize_datetime_text(cells: pl.Series) -> pl.Series:
    """Rewrite `cells` so that the date comes first and the time of day has colons.

    >>> cells = pl.Series(["2026년 3월 14일 오후 1시", "14.3.2026 klo 13.05", "13:05 14/03/2026"])
    >>> normalize_datetime_text(cells).to_list()
    ['2026-3-14 1:00 PM', '14.3.2026 13:05', '14/03/2026 13:05']
    """
    uncommon_indices = (~cells.str.contains(_COMMON_FORMAT_PATTERN)).arg_true()
    if uncommon_indices.is_empty():
        return cells
    text = pl.first().str.normalize("NFKC")
    for pattern, replacement in _SUBSTITUTIONS:
        text = text.str.replace_all(pattern, replacement)
    normalized_cells = cells[uncommon_indices].to_frame().select(text.str.strip_chars()).to_series()
    return cells.clone().scatter(uncommon_indices, normalized_cells)


def translate_month_names(dates: pl.Series) -> pl.Series:
    """Replace the month name in each of `dates` with the full English name."""
    english_names = {name: _ENGLISH_MONTH_NAMES[number - 1] for name, number in MONTH_NUMBER_BY_NAME.items()}
    prefix, month_name, suffix = dates.str.extract_groups(r"^([\d ]*)(\p{L}+)([\d ]*)$").struct.unnest()
    return (prefix + month_name.str.to_lowercase().replace(english_names) + suffix).fill_null(dates)
