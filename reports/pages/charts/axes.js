/* The time axis and the value axis. Coordinates and sizes are in pixels. */

const MARGIN = { left: 52, right: 12, top: 22, bottom: 24 };
const MIN_TIME_TICK_SPACING = 76;
const VALUE_TICK_COUNT = 5;
const TICK_STEPS_MS = [
  ...[1, 5, 15].map((seconds) => seconds * SECOND_MS),
  ...[1, 5, 15, 30].map((minutes) => minutes * MINUTE_MS),
  ...[1, 3, 6, 12].map((hours) => hours * HOUR_MS),
  ...[1, 2, 7, 14].map((days) => days * DAY_MS),
];
const TICK_STEPS_MONTHS = [1, 2, 3, 6, 12, 24, 60];

function getUtcOffsetMs(timeMs, timeZone) {
  const offsetText = formatTimestamp(timeMs, timeZone, { timeZoneName: "longOffset" });
  const [, sign, hours, minutes] = offsetText.match(/GMT(?:([+-])(\d+):(\d+))?/);
  if (!sign) return 0;
  return (sign === "-" ? -1 : 1) * (hours * HOUR_MS + minutes * MINUTE_MS);
}

/** Return tick `tickIndex`, as {localMs, format}, of the round local times at least `minStepMs` apart. */
function getLocalTick(localStartMs, minStepMs, tickIndex) {
  const stepMs = TICK_STEPS_MS.find((candidateMs) => candidateMs >= minStepMs);
  if (stepMs) {
    const localMs = (Math.floor(localStartMs / stepMs) + tickIndex) * stepMs;
    if (localMs % DAY_MS === 0) return { localMs, format: DAY_MONTH_FORMAT };
    return { localMs, format: stepMs < MINUTE_MS ? HOUR_MINUTE_SECOND_FORMAT : HOUR_MINUTE_FORMAT };
  }
  const stepMonths =
    TICK_STEPS_MONTHS.find((months) => months * 30.5 * DAY_MS >= minStepMs) ?? 12 * Math.ceil(minStepMs / 365 / DAY_MS);
  const startDate = new Date(localStartMs);
  const startMonthIndex = startDate.getUTCFullYear() * 12 + startDate.getUTCMonth();
  const monthIndex = (Math.floor(startMonthIndex / stepMonths) + tickIndex) * stepMonths;
  return {
    // `Date.UTC` maps the years 0 to 99 to the 1900s, so the month is counted from the year 2000.
    localMs: Date.UTC(2000, monthIndex - 2000 * 12),
    format: stepMonths < 12 ? { year: "numeric", month: "short" } : { year: "numeric" },
  };
}

/** Return about `maxTickCount` ticks or fewer, as {timeMs, label}, at round local times from `startMs` to `endMs`. */
function computeTimeTicks(startMs, endMs, maxTickCount, timeZone) {
  const minStepMs = (endMs - startMs) / maxTickCount;
  const localStartMs = startMs + getUtcOffsetMs(startMs, timeZone);
  const ticks = [];
  for (let tickIndex = 0; tickIndex <= maxTickCount + 1; tickIndex++) {
    const { localMs, format } = getLocalTick(localStartMs, minStepMs, tickIndex);
    // The UTC offset depends on the UTC time, so the conversion starts from an estimate of that time.
    const estimatedTimeMs = localMs - getUtcOffsetMs(localMs, timeZone);
    const timeMs = localMs - getUtcOffsetMs(estimatedTimeMs, timeZone);
    if (startMs <= timeMs && timeMs <= endMs && timeMs !== ticks.at(-1)?.timeMs) {
      ticks.push({ timeMs, label: formatTimestamp(timeMs, timeZone, format) });
    }
  }
  return ticks;
}

/** Draw the time axis from `startMs` to `endMs`, and return the function that converts a time to an x coordinate. */
function drawTimeAxis(svg, width, height, startMs, endMs, timeZone) {
  const plotWidth = width - MARGIN.left - MARGIN.right;
  const timeToX = (timeMs) => MARGIN.left + ((timeMs - startMs) / (endMs - startMs)) * plotWidth;
  const maxTickCount = Math.max(2, (width - MARGIN.left) / MIN_TIME_TICK_SPACING);
  for (const { timeMs, label } of computeTimeTicks(startMs, endMs, maxTickCount, timeZone)) {
    const x = timeToX(timeMs);
    appendPath(svg, "grid-line", `M${x} ${MARGIN.top}V${height - MARGIN.bottom + 4}`);
    appendSvgElement(svg, "text", { x: Math.min(x, width - 26), y: height - 6, "text-anchor": "middle" }, label);
  }
  return timeToX;
}

/** Draw an axis that covers `minValue` to `maxValue`, and return the function that converts a value to a y coordinate. */
function drawValueAxis(svg, width, bottomY, minValue, maxValue, unit) {
  const minStep = (maxValue - minValue || 1) / VALUE_TICK_COUNT;
  const magnitude = 10 ** Math.floor(Math.log10(minStep));
  const step = [1, 2, 5, 10].find((factor) => factor * magnitude >= minStep) * magnitude;
  const firstTickIndex = Math.floor(minValue / step);
  const lastTickIndex = Math.max(Math.ceil(maxValue / step), firstTickIndex + 1);

  function valueToY(value) {
    const heightFraction = (value / step - firstTickIndex) / (lastTickIndex - firstTickIndex);
    return Number((bottomY - heightFraction * (bottomY - MARGIN.top)).toFixed(1));
  }

  for (let tickIndex = firstTickIndex; tickIndex <= lastTickIndex; tickIndex++) {
    const y = valueToY(tickIndex * step);
    const label = formatNumber(tickIndex * step);
    appendPath(svg, tickIndex === 0 ? "zero-line" : "grid-line", `M${MARGIN.left} ${y}H${width - MARGIN.right}`);
    appendSvgElement(svg, "text", { x: MARGIN.left - 6, y: y + 4, "text-anchor": "end" }, label);
  }
  appendSvgElement(svg, "text", { x: 0, y: 11, class: "unit" }, unit);
  return valueToY;
}
