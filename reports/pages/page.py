"""The structure of a report, and its rendering to a single HTML file."""

from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from jinja2 import Environment, StrictUndefined, Template
from numpy.typing import ArrayLike

from ...schemas.errors import wrap_write_errors
from .charts import build_chart_script

MAX_TABLE_ROWS = 500
_MAX_DIAGNOSTICS = 50
_COMMAND_MARKER_SEARCH_BYTES = 100
_TEMPLATE_DIRECTORY = Path(__file__).parent


class Chart(NamedTuple):
    kind: Literal["timeline", "bars", "forecast", "table"]
    options: dict[str, Any]
    """The options that `charts/api.js` documents for `kind`. NaN is a missing value.

    `spans`, a result of `encode_time_spans`, may replace `start` and `end`.
    """


class Section(NamedTuple):
    """A titled group of charts, followed by a list of `diagnostics`."""

    title: str
    description: str
    charts: Sequence[Chart]
    diagnostics: Sequence[str] = ()


class ViewSelector(NamedTuple):
    """A drop-down list that shows one of `views` at a time. Each view is a name and its sections."""

    label: str
    description: str
    views: Sequence[tuple[str, Sequence[Section]]]


class ReportPage(NamedTuple):
    """The content of the report that `command` writes. `name` is its heading."""

    command: str
    name: str
    description: str
    tiles: Mapping[str, str]
    """The formatted summary values at the top of the page, by label."""
    sections: Sequence[Section | ViewSelector]
    series_order: Sequence[str] = ()
    """The names of the series, in the order in which colours are assigned to them."""


def build_table_chart(columns: Iterable[str | dict[str, Any]], rows: Iterable[Sequence[Any]], **options: Any) -> Chart:
    """Return a table of `rows`. Each of `columns` is a column name or a result of `build_column_spec`."""
    return Chart("table", {"columns": list(columns), "rows": list(rows), **options})


def build_column_spec(name: str, digits: int | None = None, **style: bool) -> dict[str, Any]:
    """Return a table column with `digits` decimal digits. `style` may set `time`, `bar`, `swatch` and `shade`."""
    return {"name": name, "digits": digits, **style}


def encode_time_spans(start_ms: ArrayLike, end_ms: ArrayLike) -> dict[str, Any]:
    """Delta-encode the time spans from `start_ms` to `end_ms`, so that their JSON is short.

    The result has the first start time, and each span's duration and the gap before it. Durations and gaps are in
    multiples of `unit_ms`, their greatest common divisor. `page.js` decodes them.
    """
    starts_ms = np.asarray(start_ms, np.int64)
    ends_ms = np.asarray(end_ms, np.int64)
    origin_ms = starts_ms[0] if len(starts_ms) else np.int64(0)
    previous_ends_ms = np.append(origin_ms, ends_ms)[:-1]
    gaps_ms = starts_ms - previous_ends_ms
    durations_ms = ends_ms - starts_ms
    unit_ms = np.gcd.reduce(np.append(gaps_ms, durations_ms)) or 1
    return {
        "origin_ms": origin_ms,
        "unit_ms": unit_ms,
        "gaps": gaps_ms // unit_ms,
        "durations": durations_ms // unit_ms,
    }


def describe_truncation(shown_count: int, total_count: int, criterion: str) -> str:
    """Return a sentence such as "The 12 largest, of 14." if `shown_count` is below `total_count`, or else "".

    `criterion` states the selection criterion, such as "largest".
    """
    return f"The {shown_count:,} {criterion}, of {total_count:,}." if shown_count < total_count else ""


def resolve_report_path(output_directory: Path, command: str, prefix: str = "") -> Path:
    """Return the path of the report of `command` in the directory `output_directory`.

    The file name is `<prefix>report.html`. If a file of that name exists and `command` did not write it, the name is
    `<prefix><command>-report.html`, so that the file is not overwritten.
    """
    default_path = output_directory / f"{prefix}report.html"
    if _can_overwrite_report(default_path, command):
        return default_path
    return output_directory / f"{prefix}{command.replace(' ', '-')}-report.html"


def write_page(page: ReportPage, output_directory: Path, prefix: str = "") -> Path:
    """Render `page` to the `resolve_report_path` of `output_directory` and `prefix`, and return that path."""
    path = resolve_report_path(Path(output_directory), page.command, prefix)
    with wrap_write_errors("report", path):
        path.write_bytes(_load_template().render(page=page).encode(errors="replace"))
    return path


def _can_overwrite_report(path: Path, command: str) -> bool:
    """Return whether `path` does not exist or is an earlier report of `command`."""
    command_marker = f'data-command="{command}"'.encode()
    try:
        with path.open("rb") as file:
            return command_marker in file.read(_COMMAND_MARKER_SEARCH_BYTES)
    except FileNotFoundError:
        return True
    except OSError:
        return False


@cache
def _load_template() -> Template:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    json_encoder = msgspec.json.Encoder(enc_hook=lambda numpy_value: numpy_value.tolist())
    environment.policies["json.dumps_function"] = lambda value: json_encoder.encode(value).decode()
    environment.policies["json.dumps_kwargs"] = {}
    environment.filters["csp_hash"] = _compute_csp_hash
    template_globals = {
        "style": _read_template_file("style.css"),
        "script": build_chart_script() + _read_template_file("page.js"),
        "max_diagnostics": _MAX_DIAGNOSTICS,
    }
    return environment.from_string(_read_template_file("page.html"), template_globals)


def _read_template_file(file_name: str) -> str:
    return (_TEMPLATE_DIRECTORY / file_name).read_text("utf-8")


def _compute_csp_hash(source: str) -> str:
    """Return the Content-Security-Policy hash that allows the inline script or style sheet `source`."""
    return "sha256-" + b64encode(sha256(source.encode()).digest()).decode()
