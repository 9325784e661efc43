"""The JavaScript chart library of the reports and the dashboard. `api.js` documents its interface."""

from importlib.resources import files

_SOURCE_FILE_NAMES = (
    "elements.js",
    "formatting.js",
    "axes.js",
    "plot.js",
    "time_series.js",
    "forecast.js",
    "table.js",
    "api.js",
)
"""The source files, in dependency order. They share one scope."""


def build_chart_script() -> str:
    """Return the library as one script. The sources are enclosed in a block, so `Charts` is their only global name."""
    sources = "\n".join((files(__name__) / file_name).read_text("utf-8") for file_name in _SOURCE_FILE_NAMES)
    return f'"use strict";\n{{\n{sources}}}\n'
