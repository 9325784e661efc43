"""Tokenization of headers and sensor names, and the patterns that classify them, in several languages.

The patterns match the result of `tokenize_header`: lower-case tokens that are separated by single spaces.
"""

import re
import unicodedata
from functools import lru_cache

WATTS_PER_POWER_UNIT = {"w": 1.0, "kw": 1e3, "va": 1.0, "kva": 1e3}
KWH_PER_ENERGY_UNIT = {"wh": 1e-3, "kwh": 1.0, "mwh": 1e3}
UNIT_DISPLAY_NAMES = {"w": "W", "kw": "kW", "va": "VA", "kva": "kVA", "wh": "Wh", "kwh": "kWh", "mwh": "MWh"}

_MAX_HEADER_LENGTH = 300


def _compile_word_pattern(alternatives: str) -> re.Pattern[str]:
    """Compile a pattern that matches any of the space-separated `alternatives` at word boundaries.

    Within an alternative, `_` matches a space and `~` matches any number of word characters.
    """
    pattern = rf"\b(?:{'|'.join(alternatives.split())})\b"
    return re.compile(pattern.replace("_", " ").replace("~", r"\w*"))


TIME_PATTERN = _compile_word_pattern(
    "time~ date~ day datum~ tstp ts unix~ epoch utc when start~ end from to until last_changed last_updated period "
    "hour ~zeit zeit~ tijd~ horodat~ heure fecha hora data ora dato tid~ van tot von bis fra til debut fin created_at "
    "일시 날짜 일자 시간 시각"
)
START_PATTERN = _compile_word_pattern("start~ from begin~ van von fra debut inicio bucket")
END_PATTERN = _compile_word_pattern("end ends ending endtime to until till stop tot bis til ende eind~ fin horodate")
HOUR_PATTERN = _compile_word_pattern("hour hr hora heure stunde uur ora")
TIME_OF_DAY_PATTERN = re.compile(r"((start|end) )?(time|hhmm)|uhrzeit|zeit|tijd|heure|hora|ora|tid")
PERIOD_PATTERN = re.compile(
    r"((settlement|trading|hh|half hour(ly)?) ?)?(period|interval|slot)( (no|number|id))?|hh|sp|half hour"
)
SETTLEMENT_PATTERN = _compile_word_pattern("settlement~ sp")
HALF_HOUR_PATTERN = _compile_word_pattern("settlement_?period sp hh_period half_hour~")
AUDIT_TIME_PATTERN = _compile_word_pattern("revis~ created inserted modified billing exported")
DURATION_PATTERN = _compile_word_pattern("duration interval_length interval_s pas")

METER_ID_PATTERN = re.compile(
    r"(meter|household|customer|site|account|service point|usage point) ?(id|number|no|serial( number)?)|meter|"
    r"household|customer|mprn|mpan|nmi|esi ?id|ean( code)?|(identifiant )?prm|pdl|cups|pod|lc ?lid|metering point( id)?"
)
SENSOR_PATTERN = re.compile(
    r"(entity|sensor|device|channel|circuit|statistic|series|feed)( id| name)?|name|field|measurement"
)
CATEGORY_PATTERN = _compile_word_pattern("register type category direction flow phase tarif~ rate channel suffix obis")
ANNOTATION_PATTERN = _compile_word_pattern(
    "~status quality notes? comments? description omschrijving issues? flags? estimat~ valid~ method source "
    "year month week~ season region"
)

POWER_PATTERN = _compile_word_pattern("power demand load ~leistung puissance vermogen potencia potenza effekt")
ENERGY_PATTERN = _compile_word_pattern("energy ~energie energia energi 전력량")
REGISTER_PATTERN = _compile_word_pattern("register cumul~ index ~stand counter lifetime accumulated meter_reading")
VALUE_PATTERN = _compile_word_pattern(
    "values? state valeur wert waarde valor volume quantity readings? read amount menge mean"
)
IMPORT_PATTERN = _compile_word_pattern(
    "import~ delivered offtake afname ~bezug soutir~ purchased levering from_grid prelev~"
)
CONSUMPTION_PATTERN = _compile_word_pattern(
    "consum~ usage used? ~verbrauch ~verbruik consomm~ forbruk~ forbrug ~사용량"
)
EXPORT_PATTERN = _compile_word_pattern(
    "export~ return~ ret received feed_?in inject~ ~einspeis~ terug~ surplus sold to_grid vertid~ immess~"
)
GENERATION_PATTERN = _compile_word_pattern("generat~ produc~ produk~ solar pv ~erzeugung opwek~ inverter")
MAINS_PATTERN = _compile_word_pattern(
    "mains? aggregate grid whole_(?:house|home) p_1 dsmr smart_?meter electricity_meter"
)
TOTAL_PATTERN = _compile_word_pattern("total~ totaal sum gesamt~ summe overall all house home site")
NET_PATTERN = _compile_word_pattern("net netto")
APPARENT_POWER_PATTERN = _compile_word_pattern("apparent~ schein~")
OTHER_QUANTITY_PATTERN = _compile_word_pattern(
    "costs? price charges? ~kosten ~preis prijs cout prix eur gbp usd nok sek vat tax volt~ ~spannung tension current "
    "amps? ampere~ freq~ hz factor pf reactive? react blind~ k?varh? temp~ humidity gas therms? ccf m_3 co_2 carbon "
    "max~ min minimum fund lag lead capacity percent~ rssi soc forecast today yesterday water(?!_heater) unit"
)
UNSUPPORTED_UNIT_PATTERN = _compile_word_pattern("mw gwh? twh [kmg]j joules? btu")
PHASE_PATTERN = _compile_word_pattern(r"(?:l|phase|fase|leg|line|ph|mains?)_[123abc] [abc]")
TARIFF_PATTERN = _compile_word_pattern(
    r"(?:t|tarif~|rate)_\d (?:off|on|mid|super_off)_?peak peak shoulder controlled day night dag nacht "
    "ht nt hp hc high low normal normaal dal"
)
_STOP_WORD_PATTERN = _compile_word_pattern(
    "sensor meter electric~ elec active? act real avg average interval per half hour hourly hh of in the de en du "
    "net global k?w k?va [km]?wh tarif~ phase heures? strom"
)
_MEASUREMENT_PATTERNS = (
    POWER_PATTERN,
    ENERGY_PATTERN,
    REGISTER_PATTERN,
    VALUE_PATTERN,
    IMPORT_PATTERN,
    CONSUMPTION_PATTERN,
    EXPORT_PATTERN,
    MAINS_PATTERN,
    TOTAL_PATTERN,
    NET_PATTERN,
)
_NON_SUBJECT_PATTERNS = (
    IMPORT_PATTERN,
    EXPORT_PATTERN,
    CONSUMPTION_PATTERN,
    PHASE_PATTERN,
    TARIFF_PATTERN,
    MAINS_PATTERN,
    TOTAL_PATTERN,
    POWER_PATTERN,
    ENERGY_PATTERN,
    REGISTER_PATTERN,
    VALUE_PATTERN,
    APPARENT_POWER_PATTERN,
    _STOP_WORD_PATTERN,
)

_SUBSTITUTIONS = (
    (r"(?<![A-Za-z])mWh?(?![a-z])|(?i:milliwatts?(?:[ -]?hours?)?)", " mw "),
    (r"(?i)mega[ -]?watts?[ -]?hours?", " mwh "),
    (r"(?i)mega[ -]?watts?", " mw "),
    (r"(?i)(?:k|kilo)[ -]?watts?[ -]?hours?", " kwh "),
    (r"(?i)watt[ -]?hours?", " wh "),
    (r"(?i)(?:k|kilo)watts?", " kw "),
    (r"(?i)watt(?:s|age)?(?![a-z])", " w "),
    (r"(?i)(?<![a-z])(k|(?-i:M)) ?w[ .·*-]?h(?:rs?)?(?![a-z])", r" \1wh "),
    (r"(?i)(?<![a-z])k w(?![a-z])", " kw "),
    (r"(?i)(?:kwh?|mwh|kvarh?|kva)s?(?![a-z])", lambda match: f" {match[0].lower().removesuffix('s')} "),
    (r"\b1\.[78]\.0\b|\bA\+", " import "),
    (r"\b2\.[78]\.0\b|\bA-(?!\w)", " export "),
    (r"\b1\.8\.(\d)\b", r" import tariff \1 "),
    (r"\b2\.8\.(\d)\b", r" export tariff \1 "),
    (r"[$€£%]", " cost "),
    (r"(?<=[a-z])(?=[A-Z])|(?<=[^\W\d])(?=\d)|(?<=\d)(?=[^\W\d])", " "),
)
"""Pairs of a pattern and a replacement that normalize units, OBIS codes and currencies, then split tokens."""


@lru_cache(4096)
def tokenize_header(name: str) -> str:
    """Return `name` as lower-case tokens without accents, separated by spaces.

    >>> tokenize_header("Énergie_T1 (kWatts)")
    'energie t 1 kw'
    """
    decomposed_name = unicodedata.normalize("NFKD", name[:_MAX_HEADER_LENGTH])
    text = unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", decomposed_name))
    for pattern, replacement in _SUBSTITUTIONS:
        text = re.sub(pattern, replacement, text)
    return " ".join(re.findall(r"[^\W_]+", text.lower()))


def find_unit(tokens: str) -> str | None:
    """Return the unit in `tokens`, or None unless there is exactly one distinct unit."""
    units = {token for token in tokens.split() if token in UNIT_DISPLAY_NAMES}
    return units.pop() if len(units) == 1 else None


def is_measurement_header(tokens: str) -> bool:
    """Return whether `tokens` has a unit or a term for a measured quantity."""
    return bool(find_unit(tokens)) or any(pattern.search(tokens) for pattern in _MEASUREMENT_PATTERNS)


def extract_subject_tokens(tokens: str) -> frozenset[str]:
    """Return the `tokens` that name the measured device, such as "fridge", and not the measured quantity."""
    for pattern in _NON_SUBJECT_PATTERNS:
        tokens = pattern.sub("", tokens)
    return frozenset(tokens.split())
