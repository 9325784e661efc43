/* The chart of monthly sales, their forecast and its prediction intervals. */

const FORECAST_CHART_HEIGHT = 340;
const FORECAST_AXIS_PADDING_MS = 15 * DAY_MS;
const SINGLE_MONTH_HALF_WIDTH = 6;
const INTERVAL_LEVELS = [95, 80];
const ENERGY_UNITS = [
  { unit: "TWh", unitMwh: 1e6 },
  { unit: "GWh", unitMwh: 1e3 },
  { unit: "MWh", unitMwh: 1 },
  { unit: "kWh", unitMwh: 1e-3 },
];

function parseMonthStartMs(isoMonth) {
  return Date.parse(`${isoMonth}-01T00:00Z`);
}

/** Return the largest of `ENERGY_UNITS` in which `maxMwh` is at least 10, or else the smallest. */
function chooseEnergyUnit(maxMwh) {
  return ENERGY_UNITS.find(({ unitMwh }) => maxMwh >= 10 * unitMwh) ?? ENERGY_UNITS.at(-1);
}

function drawForecast(element, options) {
  const { months = [], history = { months: [], values: [] }, baseline } = options;
  if (!months.length) {
    showEmptyMessage(element, options.empty);
    return;
  }
  const historyTimesMs = history.months.map(parseMonthStartMs);
  const forecastTimesMs = months.map(parseMonthStartMs);
  const allTimesMs = [...historyTimesMs, ...forecastTimesMs];
  const lines = [
    { className: "colour-mean", label: "sales", timesMs: historyTimesMs, values: history.values },
    { className: "colour-2 dashed", label: baseline?.name, timesMs: forecastTimesMs, values: baseline?.values },
    { className: "colour-0", label: "forecast", timesMs: forecastTimesMs, values: options.forecast },
  ].filter((line) => line.values?.length);
  const bands = INTERVAL_LEVELS.map((level) => ({
    className: `colour-0 band-${level}`,
    label: `${level}% interval`,
    lowerBounds: options[`lower_${level}`],
    upperBounds: options[`upper_${level}`],
  })).filter((band) => band.lowerBounds?.every((value) => value != null));
  // The widest band is drawn first, but is listed last.
  const listedBands = [...bands].reverse();

  const allValuesMwh = [
    ...lines.flatMap((line) => line.values),
    ...bands.flatMap((band) => [band.lowerBounds, band.upperBounds].flat()),
  ].filter((value) => value != null);
  const minMwh = Math.min(...allValuesMwh);
  const maxMwh = Math.max(...allValuesMwh);
  const { unit, unitMwh } = chooseEnergyUnit(maxMwh);
  const formatEnergy = (valueMwh) => formatNumber(valueMwh == null ? null : valueMwh / unitMwh);

  function getMonthTooltip(monthMs) {
    const rows = [];
    for (const { className, label, timesMs, values } of lines) {
      const index = timesMs.indexOf(monthMs);
      if (index >= 0) rows.push({ className, label, text: `${formatEnergy(values[index])} ${unit}` });
    }
    const forecastIndex = forecastTimesMs.indexOf(monthMs);
    if (forecastIndex >= 0) {
      for (const { className, label, lowerBounds, upperBounds } of listedBands) {
        const interval = `${formatEnergy(lowerBounds[forecastIndex])} – ${formatEnergy(upperBounds[forecastIndex])}`;
        rows.push({ className, label, text: `${interval} ${unit}` });
      }
    }
    return { title: formatTimestamp(monthMs, "UTC", { month: "long", year: "numeric" }), rows };
  }

  drawPlot(element, { ariaLabel: "Forecast of monthly sales", height: FORECAST_CHART_HEIGHT }, (svg, width) => {
    const startMs = Math.min(...allTimesMs) - FORECAST_AXIS_PADDING_MS;
    const endMs = Math.max(...allTimesMs) + FORECAST_AXIS_PADDING_MS;
    const timeToX = drawTimeAxis(svg, width, FORECAST_CHART_HEIGHT, startMs, endMs);
    const bottomY = FORECAST_CHART_HEIGHT - MARGIN.bottom;
    const valueToY = drawValueAxis(svg, width, bottomY, minMwh / unitMwh, maxMwh / unitMwh, `${unit} per month`);

    /** Return the path coordinates of one value. A series of one month has two points, so that it is visible. */
    function getPathPoints(timesMs, valueMwh, index) {
      const xOffsets = timesMs.length > 1 ? [0] : [-SINGLE_MONTH_HALF_WIDTH, SINGLE_MONTH_HALF_WIDTH];
      return xOffsets.map((xOffset) => `${timeToX(timesMs[index]) + xOffset} ${valueToY(valueMwh / unitMwh)}`);
    }

    for (const { className, lowerBounds, upperBounds } of bands) {
      const getEdgePoints = (bounds) => bounds.flatMap((bound, index) => getPathPoints(forecastTimesMs, bound, index));
      const outlinePoints = [...getEdgePoints(upperBounds), ...getEdgePoints(lowerBounds).reverse()];
      appendPath(svg, `area ${className}`, `M${outlinePoints.join("L")}z`);
    }
    for (const { className, timesMs, values } of lines) {
      const segments = values.map((value, index) => {
        if (value == null) return "";
        const pathCommand = values[index - 1] == null ? "M" : "L";
        // The zero-length segment "h0" makes a point between two missing values visible as a dot.
        return `${pathCommand}${getPathPoints(timesMs, value, index).join("L")}h0`;
      });
      appendPath(svg, `line bold ${className}`, segments.join(""));
    }
    return {
      toolbarItems: [createLegend([...lines, ...listedBands])],
      getTooltip(x) {
        const getDistance = (timeMs) => Math.abs(timeToX(timeMs) - x);
        const nearestMonthMs = allTimesMs.reduce((nearestMs, timeMs) =>
          getDistance(timeMs) < getDistance(nearestMs) ? timeMs : nearestMs,
        );
        return getMonthTooltip(nearestMonthMs);
      },
    };
  });
}
