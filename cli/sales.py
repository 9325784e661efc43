"""The commands `forecast` and `evaluate sales`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ..schemas.errors import WattsiftError, make_missing_extra_error
from .options import ReportDirectoryOption
from .terminal import print_lines, show_progress_bar

if TYPE_CHECKING:
    from ..reports.forecasting import Sources

SalesTableArgument = Annotated[
    Path, typer.Argument(help="A table of region, month and sales_mwh, and optionally mean_temp_c, cdd, hdd and gdp.")
]
HorizonOption = Annotated[int, typer.Option(help="The number of months to forecast.")]
ExPostOption = Annotated[bool, typer.Option("--known-inputs", help="Use the weather and GDP of the forecast months.")]
MethodOption = Annotated[Literal["default", "paper"], typer.Option(help="`paper` is the LSTM-XGBoost ensemble.")]
CountryOption = Annotated[
    str | None,
    typer.Option(help="The country whose holidays are used. Default: the prefix of the region, as in KR-Busan."),
]

_MAX_PRINTED_DIAGNOSTICS = 20


def _print_diagnostics(diagnostics: Sequence[str]) -> None:
    print_lines(diagnostics[:_MAX_PRINTED_DIAGNOSTICS])
    if len(diagnostics) > _MAX_PRINTED_DIAGNOSTICS:
        typer.echo(f"And {len(diagnostics) - _MAX_PRINTED_DIAGNOSTICS:,} more such diagnostics.")


def run_forecast(
    file: SalesTableArgument,
    out: Annotated[Path, typer.Option(help="A CSV file. The details and a report are written in the same directory.")],
    sources: "Sources",
    origin: Annotated[
        str | None,
        typer.Option(metavar="YYYY-MM", help="The first forecast month. Default: the month after the last sales."),
    ] = None,
    horizon: HorizonOption = 24,
    known_inputs: ExPostOption = False,
    method: MethodOption = "default",
    country: CountryOption = None,
    growth_pct: Annotated[
        float, typer.Option(help="The annual growth that the high and low scenarios add and subtract.")
    ] = 2,
    total: Annotated[
        str | None, typer.Option(help="The region that the others sum to, or a new name for their sum.")
    ] = None,
) -> None:
    """Forecast monthly sales, with no services."""
    from ..api.forecasting import collect_diagnostics, format_summary
    from ..models.sales.regions import ForecastOptions
    from ..reports.forecasting import forecast, get_sidecar_paths

    options = ForecastOptions(
        horizon=horizon, known_inputs=known_inputs, method=method, country=country, growth_pct=growth_pct, total=total
    )
    with show_progress_bar("Forecasting") as update_progress:
        forecast_result = forecast(
            file, out, origin, options, sources, lambda region_count: update_progress(total=region_count, advance=1)
        )
    _print_diagnostics(collect_diagnostics(forecast_result))
    print_lines(forecast_result.format_rejections())
    typer.echo(format_summary(forecast_result, options))
    details_path, report_path = get_sidecar_paths(out)
    typer.echo(f"Wrote {out}, {details_path} and {report_path}.")


def run_evaluate_sales(
    file: SalesTableArgument,
    sources: "Sources",
    origin: Annotated[
        list[str] | None,
        typer.Option(metavar="YYYY-MM", help="A forecast origin; repeat it for several. Default: five, a year apart."),
    ] = None,
    horizon: HorizonOption = 24,
    known_inputs: ExPostOption = False,
    method: MethodOption = "default",
    country: CountryOption = None,
    peers: Annotated[bool, typer.Option(help="Also run statsforecast, which takes seconds per forecast.")] = True,
    out: ReportDirectoryOption = None,
) -> None:
    """Backtest the sales forecast from rolling origins."""
    from importlib.util import find_spec

    from ..api.forecasting import parse_origin
    from ..models.sales.backtesting import PEER_MODELS
    from ..models.sales.regions import ForecastOptions
    from ..reports.backtest import backtest, default_origins, format_backtest_scores
    from ..reports.forecasting import read_regions
    from ..schemas.months import format_iso_month

    options = ForecastOptions(horizon=horizon, known_inputs=known_inputs, method=method, country=country)
    regions, rejected_regions, diagnostics = read_regions(file, sources)
    diagnostics += [f"{region} was left out. {reason}" for region, reason in rejected_regions.items()]
    _print_diagnostics(diagnostics)
    if not regions:
        raise WattsiftError(f"{file} has no region that can be scored.")

    peer_models = PEER_MODELS if peers else ()
    if peers and not find_spec("statsforecast"):
        typer.echo(f"statsforecast is left out. {make_missing_extra_error('peers')}")
        peer_models = ()
    if origin:
        origins = [parse_origin(text) for argument in origin for text in argument.split(",")]
    else:
        origins = default_origins(regions, horizon)
    with show_progress_bar("Backtesting", len(regions) * len(origins)) as update_progress:
        backtest_result = backtest(regions, origins, options, peer_models, lambda: update_progress(advance=1))

    _print_diagnostics(backtest_result.skip_messages)
    typer.echo(f"{horizon} months from {', '.join(map(format_iso_month, origins))}.\n")
    typer.echo(format_backtest_scores(backtest_result))
    if out:
        from ..reports.pages.sales import write_backtest_report

        typer.echo(f"Wrote {write_backtest_report(out, file.name, backtest_result, diagnostics)}.")
