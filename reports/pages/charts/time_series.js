/* The zoomable time-series charts: the power timeline and the stacked bars.
 *
 * Values are downsampled to buckets that are at least one pixel wide. A bucket is {left, right, firstIndex, lastIndex,
 * peakIndex}: its x coordinates, the indexes of its first and last values, and the index of its maximum.
 */

const MAINS_HEIGHT = 190;
const TRACK_HEIGHT = 46;
const TRACK_LABEL_HEIGHT = 20;
const BAR_CHART_HEIGHT = 270;
const MIN_ZOOM_MS = 2 * SECOND_MS;
const MARKER_HOVER_DISTANCE = 5;
const MAX_TOOLTIP_MARKERS = 3;
const GAP_LEGEND_ENTRY = { className: "colour-gap", label: "no data" };
const MARKER_LEGEND_ENTRY = { className: "colour-marker", label: "alert" };

/**
 * Draw a plot with a time axis, shaded gaps, alert markers and zoom controls.
 *
 * `drawSeries(svg, width, downsample)` draws the data and returns {buckets, getTooltipRows(bucket)}, where `buckets`
 * cover the time that has data. `downsample(getValue)` returns the visible buckets of the values `getValue(index)`.
 */
function drawTimeSeriesPlot(element, options, { ariaLabel, height, legendEntries }, drawSeries) {
  const { start: startsMs, timeZone, marks: markers = [] } = options;
  const endsMs = options.end ?? startsMs.map((startMs) => startMs + options.step);
  const fullRange = [startsMs[0], endsMs.at(-1)];

  drawPlot(element, { ariaLabel, height, initialZoomRange: options.zoom }, (svg, width, state) => {
    if (state.zoomRange && !doRangesOverlap(state.zoomRange, fullRange)) state.zoomRange = undefined;
    const visibleRange = state.zoomRange ?? fullRange;
    const [visibleStartMs, visibleEndMs] = visibleRange;
    const timeToX = drawTimeAxis(svg, width, height, visibleStartMs, visibleEndMs, timeZone);
    const plotWidth = width - MARGIN.left - MARGIN.right;
    const xToTime = (x) => visibleStartMs + ((x - MARGIN.left) / plotWidth) * (visibleEndMs - visibleStartMs);
    const downsample = (getValue) => downsampleToBuckets(startsMs, endsMs, getValue, visibleRange, timeToX);
    const { buckets, getTooltipRows } = drawSeries(svg, width, downsample);

    const gaps = findGaps(buckets, width);
    const gapRectangles = gaps.map((gap) => buildRectanglePath(gap, height - MARGIN.bottom, MARGIN.top));
    svg.prepend(appendPath(svg, "gap", gapRectangles.join("")));
    const visibleMarkers = markers.filter((marker) => visibleStartMs <= marker.time && marker.time <= visibleEndMs);
    const markerTriangles = visibleMarkers.map((marker) => `M${timeToX(marker.time)} ${MARGIN.top}l-5 -9h10z`);
    appendPath(svg, "marker", markerTriangles.join(""));

    const visibleLegendEntries = [...legendEntries];
    if (gaps.length) visibleLegendEntries.push(GAP_LEGEND_ENTRY);
    if (visibleMarkers.length) visibleLegendEntries.push(MARKER_LEGEND_ENTRY);
    const zoomButtons = state.zoomRange ? createZoomButtons(element, visibleRange, fullRange) : [];
    return {
      toolbarItems: [
        createLegend(visibleLegendEntries),
        createElement("span", "hint", `${formatTimeRange(visibleStartMs, visibleEndMs, timeZone)} · drag to zoom`),
        createElement("span", "button-group", ...zoomButtons),
      ],
      zoomToPixels(left, right) {
        setZoomRange(element, [xToTime(left), Math.max(xToTime(right), xToTime(left) + MIN_ZOOM_MS)]);
      },
      getTooltip(x) {
        const markerRows = visibleMarkers
          .filter((marker) => Math.abs(timeToX(marker.time) - x) < MARKER_HOVER_DISTANCE)
          .slice(0, MAX_TOOLTIP_MARKERS)
          .map((marker) => ({ ...MARKER_LEGEND_ENTRY, label: marker.label }));
        const bucket = buckets.find(({ left, right }) => left <= x && x <= right);
        if (!bucket) return { title: formatTime(xToTime(x), timeZone), rows: [GAP_LEGEND_ENTRY, ...markerRows] };
        return {
          title: formatTimeRange(startsMs[bucket.firstIndex], endsMs[bucket.lastIndex], timeZone),
          rows: [...getTooltipRows(bucket), ...markerRows],
        };
      },
    };
  });
}

function doRangesOverlap([firstStart, firstEnd], [secondStart, secondEnd]) {
  return firstEnd > secondStart && firstStart < secondEnd;
}

/** Return the buckets of the visible values that are not missing. Values that start at the same x share a bucket. */
function downsampleToBuckets(startsMs, endsMs, getValue, [visibleStartMs, visibleEndMs], timeToX) {
  const buckets = [];
  for (let index = 0; index < startsMs.length && startsMs[index] < visibleEndMs; index++) {
    if (endsMs[index] <= visibleStartMs || getValue(index) == null) continue;
    const left = Math.round(timeToX(Math.max(startsMs[index], visibleStartMs)));
    const right = Math.round(timeToX(Math.min(endsMs[index], visibleEndMs)));
    const lastBucket = buckets.at(-1);
    if (lastBucket?.left === left) {
      lastBucket.right = Math.max(right, lastBucket.right);
      lastBucket.lastIndex = index;
      if (getValue(index) > getValue(lastBucket.peakIndex)) lastBucket.peakIndex = index;
    } else {
      buckets.push({ left, right: Math.max(right, left + 1), firstIndex: index, lastIndex: index, peakIndex: index });
    }
  }
  return buckets;
}

/** Return the x ranges, as {left, right}, that none of `buckets` covers. */
function findGaps(buckets, width) {
  const gaps = [];
  let previousRight = MARGIN.left;
  for (const { left, right } of [...buckets, { left: width - MARGIN.right }]) {
    if (left > previousRight) gaps.push({ left: previousRight, right: left });
    previousRight = right;
  }
  return gaps;
}

function setZoomRange(element, zoomRange) {
  const state = chartStates.get(element);
  state.zoomRange = zoomRange;
  state.pointerX = undefined;
}

/** Return the buttons that pan by the visible duration, within the full range, and the button that resets the zoom. */
function createZoomButtons(element, [visibleStartMs, visibleEndMs], [fullStartMs, fullEndMs]) {
  function createButton(text, title, zoomRange, disabled) {
    const button = Object.assign(createElement("button", "", text), { title, disabled, ariaLabel: title });
    button.onclick = () => {
      setZoomRange(element, zoomRange);
      chartStates.get(element).redraw();
      // The redraw replaced this button, so the keyboard focus moves to its replacement.
      element.querySelector(`button[title="${title}"]`)?.focus();
    };
    return button;
  }

  const durationMs = visibleEndMs - visibleStartMs;
  const shiftRange = (shiftMs) => [visibleStartMs + shiftMs, visibleEndMs + shiftMs];
  const earlierRange = shiftRange(-Math.min(durationMs, visibleStartMs - fullStartMs));
  const laterRange = shiftRange(Math.min(durationMs, fullEndMs - visibleEndMs));
  return [
    createButton("‹", "Earlier", earlierRange, visibleStartMs <= fullStartMs),
    createButton("›", "Later", laterRange, visibleEndMs >= fullEndMs),
    createButton("Show all", "Show all", undefined, false),
  ];
}

function buildRectanglePath({ left, right }, baseY, topY) {
  return `M${left} ${baseY}V${topY}H${right}V${baseY}z`;
}

/** Return the path of a step line at the heights `getY(bucket)`. It is interrupted between buckets that don't touch. */
function buildStepPath(buckets, getY) {
  const segments = buckets.map((bucket, bucketIndex) => {
    const isConnected = buckets[bucketIndex - 1]?.right >= bucket.left;
    return `${isConnected ? "V" : `M${bucket.left} `}${getY(bucket)}H${bucket.right}`;
  });
  return segments.join("");
}

/** Return the maximum of `getValue` at the peak indexes of `buckets`, or 0 if that is greater. */
function findMaxValue(buckets, getValue) {
  return buckets.reduce((maxValue, bucket) => Math.max(maxValue, getValue(bucket.peakIndex) ?? 0), 0);
}

/**
 * Return the sum over `series` of `clamp(value, 0)` at `index`, or null if every value is missing.
 * With `Math.max` as `clamp`, it sums the positive values, and with `Math.min` the negative ones.
 */
function sumClampedValues(series, index, clamp) {
  let total = null;
  for (const { values } of series) {
    if (values[index] != null) total = (total ?? 0) + clamp(values[index], 0);
  }
  return total;
}

/** Stack the positive values of `series` above the axis, and the negative values below it. */
function drawStackedAreas(svg, buckets, series, valueToY) {
  const stackTotals = buckets.map(() => ({ positive: 0, negative: 0 }));
  for (const { name, values } of series) {
    const rectangles = buckets.map((bucket, bucketIndex) => {
      const value = values[bucket.peakIndex];
      if (!value) return "";
      const totals = stackTotals[bucketIndex];
      const side = value < 0 ? "negative" : "positive";
      const baseY = valueToY(totals[side]);
      totals[side] += value;
      return buildRectanglePath(bucket, baseY, valueToY(totals[side]));
    });
    appendPath(svg, `area ${getColourClass(name)}`, rectangles.join(""));
  }
}

/** Draw one series in its own track above `baseY`, scaled to its visible maximum. */
function drawSeriesTrack(svg, width, baseY, { name, values }, downsample) {
  const getValue = (index) => values[index];
  const buckets = downsample(getValue);
  const maxValue = findMaxValue(buckets, getValue);
  const rectangles = buckets
    .filter((bucket) => values[bucket.peakIndex] > 0)
    .map((bucket) => {
      const barHeight = (values[bucket.peakIndex] / maxValue) * (TRACK_HEIGHT - TRACK_LABEL_HEIGHT);
      return buildRectanglePath(bucket, baseY, baseY - 1 - barHeight);
    });
  const topY = baseY - TRACK_HEIGHT;
  appendPath(svg, "zero-line", `M${MARGIN.left} ${baseY}H${width - MARGIN.right}`);
  appendPath(svg, `area ${getColourClass(name)}`, rectangles.join(""));
  appendSvgElement(svg, "text", { x: MARGIN.left, y: topY + 15, class: "track-name" }, formatName(name));
  if (maxValue) {
    const scaleLabel = `${formatNumber(maxValue, 0)} W`;
    appendSvgElement(svg, "text", { x: MARGIN.left - 6, y: topY + 27, "text-anchor": "end" }, scaleLabel);
  }
}

function drawTimeline(element, options) {
  const { start = [], mains, mean, series = [], stacked } = options;
  if (!start.length || !(mains || series.length)) {
    showEmptyMessage(element, options.empty);
    return;
  }
  const hasValueAxis = Boolean(mains || stacked);
  const valueAxisBottomY = MARGIN.top + (hasValueAxis ? MAINS_HEIGHT : 0);
  const trackSeries = stacked ? [] : series;
  const height = valueAxisBottomY + trackSeries.length * TRACK_HEIGHT + MARGIN.bottom;
  const mainsMinima = options.low ?? mains;
  const mainsLines = [
    { className: "colour-mains", label: mean ? "mains, peak" : "mains", values: mains },
    { className: "colour-mean", label: "mains, mean", values: mean },
  ].filter((line) => line.values);
  const seriesEntries = series.map(({ name, values }) => ({ ...getLegendEntry(name), values }));

  const legendEntries = [...mainsLines];
  if (mainsMinima?.some((watts) => watts < 0)) legendEntries.push(getLegendEntry("export"));
  if (stacked) legendEntries.push(...seriesEntries);

  const getSeriesTotal = (index) => sumClampedValues(series, index, Math.max);
  const getTotalPower = (index) => mains?.[index] ?? getSeriesTotal(index);
  const getExportPower = (index) => -(mainsMinima?.[index] ?? 0);

  /** Return the mean over `bucket` for the `mean` line. For other `values`, return their peak. */
  function aggregateBucket(values, bucket) {
    const isMeanLine = values === mean;
    // Stacked values are all taken at one index, so that they add up.
    if (stacked && !isMeanLine) return values[bucket.peakIndex];
    const presentValues = values.slice(bucket.firstIndex, bucket.lastIndex + 1).filter((value) => value != null);
    if (!presentValues.length) return null;
    if (isMeanLine) return presentValues.reduce((sum, value) => sum + value) / presentValues.length;
    return presentValues.reduce((maxValue, value) => Math.max(maxValue, value));
  }

  function drawMainsPanel(svg, width, buckets, downsample) {
    const mainsBuckets = mains ? downsample((index) => mains[index]) : [];
    const exportBuckets = downsample(getExportPower).filter((bucket) => getExportPower(bucket.peakIndex) > 0);
    const minValue = -findMaxValue(exportBuckets, getExportPower);
    const maxStackedValue = stacked ? findMaxValue(buckets, getSeriesTotal) : 0;
    const maxValue = Math.max(findMaxValue(buckets, getTotalPower), maxStackedValue);
    const valueToY = drawValueAxis(svg, width, valueAxisBottomY, minValue, maxValue, "W");

    function drawArea(className, areaBuckets, getValue) {
      const rectangles = areaBuckets.map((bucket) =>
        buildRectanglePath(bucket, valueToY(0), valueToY(getValue(bucket.peakIndex))),
      );
      appendPath(svg, `area ${className}`, rectangles.join(""));
    }

    if (stacked) drawStackedAreas(svg, buckets, series, valueToY);
    else drawArea("translucent colour-mains", mainsBuckets, (index) => mains[index]);
    drawArea("colour-export", exportBuckets, (index) => -getExportPower(index));
    for (const { className, values } of mainsLines) {
      const getY = (bucket) => valueToY(aggregateBucket(values, bucket));
      appendPath(svg, `line ${className}`, buildStepPath(mainsBuckets, getY));
    }
  }

  function getTooltipRows(bucket) {
    return [...mainsLines, ...seriesEntries].map(({ className, label, values }) => ({
      className,
      label,
      text: `${formatNumber(aggregateBucket(values, bucket), 0)} W`,
    }));
  }

  const layout = { ariaLabel: "Power over time", height, legendEntries };
  drawTimeSeriesPlot(element, options, layout, (svg, width, downsample) => {
    const buckets = downsample(getTotalPower);
    if (hasValueAxis) drawMainsPanel(svg, width, buckets, downsample);
    trackSeries.forEach((track, trackIndex) => {
      drawSeriesTrack(svg, width, valueAxisBottomY + (trackIndex + 1) * TRACK_HEIGHT, track, downsample);
    });
    return { buckets, getTooltipRows };
  });
}

function drawBars(element, options) {
  const { start = [], series = [], unit = "kWh" } = options;
  if (!start.length || !series.length) {
    showEmptyMessage(element, options.empty);
    return;
  }
  const getPositiveTotal = (index) => sumClampedValues(series, index, Math.max);
  const getNegativeTotal = (index) => sumClampedValues(series, index, Math.min);

  function getBarLength(index) {
    const positiveTotal = getPositiveTotal(index);
    return positiveTotal == null ? null : positiveTotal - getNegativeTotal(index);
  }

  function getTooltipRows({ peakIndex }) {
    const formatValue = (value) => `${formatNumber(value)} ${unit}`;
    const seriesRows = series
      .filter(({ values }) => values[peakIndex])
      .reverse()
      .map(({ name, values }) => ({ ...getLegendEntry(name), text: formatValue(values[peakIndex]) }));
    const totalRow = { className: "colour-none", label: "total", text: formatValue(getPositiveTotal(peakIndex)) };
    return [...seriesRows, totalRow];
  }

  const legendEntries = series.map(({ name }) => getLegendEntry(name));
  const layout = { ariaLabel: `${unit} over time`, height: BAR_CHART_HEIGHT, legendEntries };
  drawTimeSeriesPlot(element, options, layout, (svg, width, downsample) => {
    const buckets = downsample(getBarLength);
    const minValue = -findMaxValue(buckets, (index) => -getNegativeTotal(index));
    const maxValue = findMaxValue(buckets, getPositiveTotal);
    const valueToY = drawValueAxis(svg, width, BAR_CHART_HEIGHT - MARGIN.bottom, minValue, maxValue, unit);
    // Bars that are wider than three pixels are separated by one pixel.
    const bars = buckets.map((bucket) =>
      bucket.right - bucket.left > 3 ? { ...bucket, right: bucket.right - 1 } : bucket,
    );
    drawStackedAreas(svg, bars, series, valueToY);
    // A bar shows only the interval at its peak index, so the tooltip's title is the time range of that interval.
    const peakBuckets = buckets.map((bucket) => ({
      ...bucket,
      firstIndex: bucket.peakIndex,
      lastIndex: bucket.peakIndex,
    }));
    return { buckets: peakBuckets, getTooltipRows };
  });
}
