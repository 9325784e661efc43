"""Command-line options that several commands share.

An option group is a function whose parameters are Typer options and whose result is one object, such as `Settings`.
A command receives that object by declaring a parameter with the group's name in `_OPTION_GROUPS`.
"""

import inspect
from collections.abc import Callable
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ..schemas.errors import WattsiftError
from ..schemas.regions import COOLING_BASE_C, HEATING_BASE_C

if TYPE_CHECKING:
    from ..readers.rows import ReadOptions
    from ..readers.sales import TableOptions
    from ..readers.waveforms import WaveformOptions
    from ..reports.forecasting import Sources
    from ..streams.settings import Settings

SeedOption = Annotated[
    int, typer.Option(min=0, help="The random seed. The same seed gives the same model on one machine.")
]
BundleDirectoryOption = Annotated[Path, typer.Option(help="The output directory for the model.")]
ReportDirectoryOption = Annotated[Path | None, typer.Option(help="The output directory for report.html.")]

_ConfigOption = Annotated[Path | None, typer.Option(help="A TOML settings file. Default: wattsift.toml.")]
_PowerModelOption = Annotated[
    Path | None, typer.Option(help="The directory of a power model. Default: the shipped model.")
]
_WaveformModelOption = Annotated[
    Path | None, typer.Option(help="The directory of a waveform model. Default: the shipped model.")
]
_RulesOption = Annotated[Path | None, typer.Option(help="A TOML file of alert rules. Default: the shipped rules.")]
_SettingAssignmentsOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Any other setting, such as grace_s=10.")
]
_DateOrderOption = Annotated[
    Literal["dmy", "mdy"] | None, typer.Option(help="The order of day and month in dates such as 01/02/2026.")
]
_DecimalOption = Annotated[
    Literal[".", ","] | None, typer.Option(help="The decimal mark in numbers such as 1,234 or 1.234.")
]
_EncodingOption = Annotated[
    str | None, typer.Option(help="The encoding of text files, such as cp1252 or cp949. Default: detected.")
]


def _load_settings(config_path: Path | None, setting_assignments: list[str] | None, **overrides: Any) -> "Settings":
    """Load the settings. `setting_assignments` take precedence over `overrides`, in which None means unset."""
    from ..streams.settings import load_settings

    for assignment in setting_assignments or []:
        name, separator, value = assignment.partition("=")
        if not separator:
            raise WattsiftError("--set takes NAME=VALUE, such as --set grace_s=10.")
        overrides[name.replace("-", "_")] = value
    return load_settings(config_path, **{name: value for name, value in overrides.items() if value is not None})


def _build_service_settings(
    config: _ConfigOption = None,
    kafka_bootstrap: Annotated[
        str | None, typer.Option(help="The Kafka bootstrap servers. Default: 127.0.0.1:9092.")
    ] = None,
    redis_url: Annotated[str | None, typer.Option(help="The Redis URL. Default: redis://127.0.0.1:6379/0.")] = None,
    topic_prefix: Annotated[str | None, typer.Option(help="The prefix of every topic name.")] = None,
    model: _PowerModelOption = None,
    rules: _RulesOption = None,
    setting_assignments: _SettingAssignmentsOption = None,
) -> "Settings":
    return _load_settings(
        config,
        setting_assignments,
        model=model,
        rules=rules,
        kafka_bootstrap=kafka_bootstrap,
        redis_url=redis_url,
        topic_prefix=topic_prefix,
    )


def _build_power_settings(
    config: _ConfigOption = None,
    model: _PowerModelOption = None,
    rules: _RulesOption = None,
    setting_assignments: _SettingAssignmentsOption = None,
) -> "Settings":
    return _load_settings(config, setting_assignments, model=model, rules=rules)


def _build_waveform_settings(
    config: _ConfigOption = None,
    model: _WaveformModelOption = None,
    setting_assignments: _SettingAssignmentsOption = None,
) -> "Settings":
    return _load_settings(config, setting_assignments, waveform_model=model)


def _build_read_options(
    timezone: Annotated[
        str | None, typer.Option(help="The time zone of timestamps without a UTC offset. Default: UTC.")
    ] = None,
    unit: Annotated[
        Literal["W", "kW", "Wh", "kWh", "MWh"] | None,
        typer.Option(help="The unit of the values, if the file states none.", case_sensitive=False),
    ] = None,
    date_order: _DateOrderOption = None,
    decimal: _DecimalOption = None,
    encoding: _EncodingOption = None,
    column: Annotated[
        list[str] | None, typer.Option(help="The column or sensor of the home's total. Repeat it to sum several.")
    ] = None,
    kind: Annotated[
        Literal["power", "energy", "register"] | None,
        typer.Option(help="The kind of the values: power, energy per interval, or a cumulative register."),
    ] = None,
    meter_column: Annotated[str | None, typer.Option(help="The column of the meter ids, or `none`.")] = None,
) -> "ReadOptions":
    from ..readers.rows import ReadOptions

    return ReadOptions(
        timezone=timezone,
        unit=unit,
        date_order=date_order,
        decimal=decimal,
        columns=tuple(column or ()),
        kind=kind,
        meter_column=meter_column,
        encoding=encoding,
    )


def _build_waveform_options(
    rate: Annotated[
        float | None, typer.Option(help="The sample rate of a CSV file, in Hz. Default: from its times, or 30000.")
    ] = None,
    start: Annotated[str | None, typer.Option(help="The time of the first sample, with its UTC offset.")] = None,
    meter_id: Annotated[str | None, typer.Option(help="The meter id. Default: the file name.")] = None,
    exports: Annotated[bool, typer.Option("--exports", help="There is generation behind the meter.")] = False,
    decimal: _DecimalOption = None,
    encoding: _EncodingOption = None,
    timezone: Annotated[str, typer.Option(help="The time zone of the timestamps in a COMTRADE file.")] = "UTC",
) -> "WaveformOptions":
    from ..readers.waveforms import WaveformOptions

    try:
        start_time = datetime.fromisoformat(start) if start else None
    except ValueError as error:
        raise WattsiftError(f"--start {start} should look like 2026-03-04T07:15:30Z.") from error
    return WaveformOptions(
        rate_hz=rate,
        start=start_time,
        meter_id=meter_id,
        exports=exports,
        decimal=decimal,
        timezone=timezone,
        encoding=encoding,
    )


def _build_table_options(
    region: Annotated[str | None, typer.Option(help="The region of a table without a region column.")] = None,
    region_column: Annotated[
        str | None,
        typer.Option(help="The key column of the regions. Other keys are summed, and `none` sums all rows."),
    ] = None,
    sales_column: Annotated[
        str | None, typer.Option(help="The label of the sales, if the table also has other values.")
    ] = None,
    sales_unit: Annotated[
        Literal["Wh", "kWh", "MWh", "GWh", "TWh"] | None,
        typer.Option(help="The unit of the sales, if the table states none.", case_sensitive=False),
    ] = None,
    sheet: Annotated[str | None, typer.Option(help="The sheet of a workbook. Default: all sheets with sales.")] = None,
    date_order: _DateOrderOption = None,
    decimal: _DecimalOption = None,
    encoding: _EncodingOption = None,
) -> "TableOptions":
    from ..readers.sales import TableOptions

    return TableOptions(
        date_order=date_order,
        decimal=decimal,
        region=region,
        region_column=region_column,
        sales_column=sales_column,
        sales_unit=sales_unit,
        sheet=sheet,
        encoding=encoding,
    )


def _build_sales_sources(
    table_options: "TableOptions",
    daily_weather: Annotated[
        Path | None, typer.Option(help="A table of date and mean_temp_c, for degree days.")
    ] = None,
    gdp: Annotated[Path | None, typer.Option(help="A table of period (2024 or 2024-Q1) and gdp.")] = None,
    cooling_base_c: Annotated[
        float, typer.Option(help="The base temperature of cooling degree days.")
    ] = COOLING_BASE_C,
    heating_base_c: Annotated[
        float, typer.Option(help="The base temperature of heating degree days.")
    ] = HEATING_BASE_C,
) -> "Sources":
    from ..models.sales.monthly_join import DegreeDayBases
    from ..reports.forecasting import Sources

    degree_day_bases = DegreeDayBases(cooling_c=cooling_base_c, heating_c=heating_base_c)
    return Sources(table=table_options, daily_weather=daily_weather, gdp=gdp, bases=degree_day_bases)


_OPTION_GROUPS: dict[str, Callable[..., object]] = {
    "sources": _build_sales_sources,
    "table_options": _build_table_options,
    "settings": _build_service_settings,
    "power_settings": _build_power_settings,
    "waveform_settings": _build_waveform_settings,
    "read_options": _build_read_options,
    "waveform_options": _build_waveform_options,
}


def inject_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Return a wrapper of `command` whose signature expands each option-group parameter into its options."""
    parameters = _collect_parameters(command).values()

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        _call_with_option_groups(command, arguments)

    # Keyword-only parameters may be in any order, whether or not they have a default.
    keyword_parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    vars(run_command)["__signature__"] = inspect.Signature(keyword_parameters)
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _collect_parameters(function: Callable[..., object]) -> dict[str, inspect.Parameter]:
    """Return the parameters of `function` by name, followed recursively by the parameters of its option groups.

    An option that several groups declare appears once.
    """
    declared_parameters = inspect.signature(function).parameters
    parameters = {name: parameter for name, parameter in declared_parameters.items() if name not in _OPTION_GROUPS}
    for name in declared_parameters:
        if name in _OPTION_GROUPS:
            parameters |= _collect_parameters(_OPTION_GROUPS[name])
    return parameters


def _call_with_option_groups(function: Callable[..., object], arguments: dict[str, Any]) -> object:
    """Call `function` with its values from `arguments`, and with the result of each option group that it declares."""
    keyword_arguments = {}
    for name in inspect.signature(function).parameters:
        if name in _OPTION_GROUPS:
            keyword_arguments[name] = _call_with_option_groups(_OPTION_GROUPS[name], arguments)
        else:
            keyword_arguments[name] = arguments[name]
    return function(**keyword_arguments)
