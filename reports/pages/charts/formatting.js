/* Formatting of names, numbers and times. */

const SECOND_MS = 1000;
const MINUTE_MS = 60 * SECOND_MS;
const HOUR_MS = 60 * MINUTE_MS;
const DAY_MS = 24 * HOUR_MS;
const LOCALE = "en-GB";
const DAY_MONTH_FORMAT = { day: "numeric", month: "short" };
const DATE_FORMAT = { ...DAY_MONTH_FORMAT, year: "numeric" };
const HOUR_MINUTE_FORMAT = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const HOUR_MINUTE_SECOND_FORMAT = { ...HOUR_MINUTE_FORMAT, second: "2-digit" };
const formatterCache = new Map();

function formatName(name) {
  return name.replaceAll("_", " ");
}

/** Return an `Intl` formatter for `options`. Formatters are cached, because constructing one is slow. */
function getFormatter(FormatterClass, options) {
  const cacheKey = JSON.stringify(options);
  if (!formatterCache.has(cacheKey)) formatterCache.set(cacheKey, new FormatterClass(LOCALE, options));
  return formatterCache.get(cacheKey);
}

/** Format `value` with `digits` decimal digits. The default is none from 100, and three significant digits below. */
function formatNumber(value, digits) {
  if (value == null) return "–";
  const fractionDigits = digits ?? (Math.abs(value) >= 100 ? 0 : null);
  const precision =
    fractionDigits === null
      ? { maximumSignificantDigits: 3 }
      : { minimumFractionDigits: fractionDigits, maximumFractionDigits: fractionDigits };
  return getFormatter(Intl.NumberFormat, { ...precision, signDisplay: "negative" }).format(value);
}

function formatTimestamp(timeMs, timeZone, format) {
  return getFormatter(Intl.DateTimeFormat, { ...format, timeZone: timeZone ?? "UTC" }).format(timeMs);
}

function formatTime(timeMs, timeZone) {
  return formatTimestamp(timeMs, timeZone, { ...DATE_FORMAT, ...HOUR_MINUTE_FORMAT });
}

/** Format the range from `startMs` to the exclusive `endMs`. A range of full local days is shown as dates only. */
function formatTimeRange(startMs, endMs, timeZone) {
  const durationMs = endMs - startMs;
  const dateFormat = durationMs < 2 * DAY_MS ? { weekday: "short", ...DATE_FORMAT } : DATE_FORMAT;
  const firstDate = formatTimestamp(startMs, timeZone, dateFormat);
  const lastDate = formatTimestamp(endMs - 1, timeZone, dateFormat);
  const isMidnight = (timeMs) => formatTimestamp(timeMs, timeZone, HOUR_MINUTE_FORMAT) === "00:00";
  // The day on which daylight saving time starts has 23 hours.
  if (durationMs >= 23 * HOUR_MS && isMidnight(startMs) && isMidnight(endMs)) {
    return firstDate === lastDate ? firstDate : `${firstDate} – ${lastDate}`;
  }
  const timeFormat = durationMs < MINUTE_MS ? HOUR_MINUTE_SECOND_FORMAT : HOUR_MINUTE_FORMAT;
  const startTime = formatTimestamp(startMs, timeZone, timeFormat);
  const endTime = formatTimestamp(endMs, timeZone, timeFormat);
  const endDatePrefix = firstDate === lastDate ? "" : `${formatTimestamp(endMs, timeZone, dateFormat)} `;
  return `${firstDate} ${startTime} – ${endDatePrefix}${endTime}`;
}
