/* Polls the dashboard's API and renders index.html. Data from the topics is always inserted as text, never as markup. */
"use strict";
const { createElement, drawBars, drawForecast, drawTable, drawTimeline, formatName, formatNumber, formatTime } = Charts;

const REFRESH_INTERVAL_MS = 2000;
const REQUEST_TIMEOUT_MS = 40_000;
const HTTP_UNAUTHORIZED = 401;
const TOKEN_STORAGE_KEY = "token";
const MISSING_VALUE = "–";
const RECORD_LABELS_BY_TOPIC = {
  "aggregate-power": "readings",
  "appliance-events": "events",
  "appliance-runs": "runs",
  "appliance-energy": "energy",
};

/** The JSON of the data that each element shows, by element id. */
const renderedJsonById = new Map();
let timeZone;
let selectedMeterId;
let meterView;

const getElement = (elementId) => document.getElementById(elementId);
const formatCount = (count) => formatNumber(count, 0);
const sumValues = (values) => values.reduce((total, value) => total + value, 0);

/** Return the JSON body of `api/<endpoint>`. The error thrown for an HTTP error response has its `status`. */
async function fetchJson(endpoint, query = {}) {
  const token = sessionStorage.getItem(TOKEN_STORAGE_KEY);
  const response = await fetch(`api/${endpoint}?${new URLSearchParams(query)}`, {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
  }).catch(() => {
    throw new Error("The dashboard server is not responding.");
  });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response.json();
}

/** Call `renderElement(element, data)` only if `data` changed, because rendering discards the selection and focus. */
function renderIfChanged(elementId, data, renderElement) {
  const json = JSON.stringify(data);
  if (renderedJsonById.get(elementId) !== json) renderElement(getElement(elementId), data);
  renderedJsonById.set(elementId, json);
}

/** Render a table in which each of `rows` has a time, a meter id that selects the meter, and then `extraColumns`. */
function renderRecordTable(elementId, extraColumns, rows, emptyMessage) {
  const columns = [{ name: "Meter time", time: true }, "Meter", ...extraColumns];
  renderIfChanged(elementId, { columns, rows, empty: emptyMessage, timeZone }, (element, tableOptions) => {
    drawTable(element, tableOptions);
    element.querySelectorAll("tbody tr").forEach((rowElement, rowIndex) => {
      const [, meterId, firstExtraValue] = rows[rowIndex];
      const [, meterCell, firstExtraCell] = rowElement.cells;
      firstExtraCell.classList.toggle("open-alert", firstExtraValue === "open");
      if (meterId !== null) meterCell.replaceChildren(createMeterLink(meterId));
    });
  });
}

function createMeterLink(meterId) {
  const link = createElement("button", "link", meterId);
  link.title = meterId;
  link.onclick = () => {
    selectMeter(meterId);
    getElement("meter-title").scrollIntoView({ block: "nearest" });
  };
  return link;
}

function renderOptions(element, names) {
  element.replaceChildren(...names.map((name) => new Option(name, name)));
}

function renderErrors(errorMessages) {
  renderIfChanged("errors", errorMessages, (element) => {
    element.replaceChildren(...errorMessages.map((message) => createElement("p", "", message)));
  });
}

/** Render `tiles`, each of which is {label, value, isWarning}. */
function renderTiles(tiles) {
  function createTile({ label, value, isWarning }) {
    const className = isWarning ? "tile warning" : "tile";
    return createElement("div", className, createElement("b", "", value), createElement("span", "", label));
  }

  renderIfChanged("tiles", tiles, (element) => element.replaceChildren(...tiles.map(createTile)));
}

/** Describe which records of a topic were read. `since_ms` is null if none was skipped, and 0 if it is not known. */
function describeTopicCoverage({ since_ms: sinceMs }, recordLabel) {
  if (sinceMs === null) return `From all the ${recordLabel} that Kafka retains.`;
  if (!sinceMs) return `From the latest ${recordLabel}.`;
  return `From the latest ${recordLabel}: all that were published since ${formatTime(sinceMs, timeZone)}.`;
}

// The overview

const appendRetryNotice = (errorMessage) => `${errorMessage} This page retries automatically.`;
const getEmptyMessage = (overview, message) => (overview.live ? message : "Waiting for Kafka.");
const areAlertsIncomplete = (overview) => overview.reach.alerts.overflowed || overview.reach.alerts.since_ms !== null;

function renderHealth(overview) {
  const hasGroupStatus = overview.workers !== null;
  const totalLag = sumValues(overview.agents.map((agent) => agent.lag));
  const deadLetterCount = sumValues(overview.dead_letters.map((total) => total.records));
  const openAlertCountText = formatCount(overview.open_alert_count) + (areAlertsIncomplete(overview) ? "+" : "");
  renderTiles([
    { label: "Kafka", value: overview.kafka, isWarning: overview.kafka === "down" },
    { label: "Redis", value: overview.redis, isWarning: overview.redis === "down" },
    {
      label: "Workers running",
      value: hasGroupStatus ? String(overview.workers) : MISSING_VALUE,
      isWarning: overview.workers === 0,
    },
    { label: "Lag, in records", value: hasGroupStatus ? formatCount(totalLag) : MISSING_VALUE, isWarning: false },
    {
      label: "Open alerts",
      value: overview.live ? openAlertCountText : MISSING_VALUE,
      isWarning: overview.open_alert_count > 0,
    },
    {
      label: "Recent dead letters",
      value: overview.live ? formatCount(deadLetterCount) : MISSING_VALUE,
      isWarning: deadLetterCount > 0,
    },
  ]);

  const errorMessages = overview.problems.map(appendRetryNotice);
  if (overview.workers === 0) {
    errorMessages.push("No worker is running, so readings accumulate in Kafka. Start one with `wattsift worker`.");
  }
  if (overview.unreadable) {
    errorMessages.push(`${formatCount(overview.unreadable)} output record(s) could not be decoded, and are omitted.`);
  }
  renderErrors(errorMessages);

  const agentTable = {
    columns: ["Agent", ...["Partitions", "Lag", "Worst partition"].map((name) => ({ name, digits: 0 }))],
    rows: overview.agents.map((agent) => [agent.name, agent.partitions, agent.lag, agent.worst_lag]),
    empty: "Unknown until Kafka is available and the topics exist.",
  };
  renderIfChanged("agents", agentTable, drawTable);
}

function renderAlerts(overview) {
  const rows = [...overview.open_alerts, ...overview.cleared_alerts].map((alert) => [
    Date.parse(alert.timestamp),
    alert.meter_id,
    alert.state === "raised" ? "open" : "cleared",
    formatName(alert.rule),
    alert.message,
  ]);
  renderRecordTable("alerts", ["State", "Rule", "Message"], rows, getEmptyMessage(overview, "No alerts."));

  const sentences = [];
  if (overview.open_alerts.length < overview.open_alert_count) {
    sentences.push(`The newest ${overview.open_alerts.length} open alerts are listed.`);
  }
  sentences.push(describeTopicCoverage(overview.reach.alerts, "alerts"));
  if (areAlertsIncomplete(overview)) sentences.push("Older alerts may also be open.");
  getElement("alerts-coverage").textContent = overview.live ? sentences.join(" ") : "";
}

/** Render `records`, which are appliance events or waveform classifications. */
function renderStateChanges(elementId, records, emptyMessage) {
  const columns = ["Appliance", "State", { name: "W", digits: 0 }, { name: "Conf.", digits: 2 }];
  const rows = records.map((record) => [
    Date.parse(record.timestamp),
    record.meter_id,
    formatName(record.appliance),
    record.state,
    (record.power_w ?? record.delta_p_w) || null,
    record.confidence,
  ]);
  renderRecordTable(elementId, columns, rows, emptyMessage);
}

function renderDeadLetters(overview) {
  const table = {
    columns: ["Reason", { name: "Records", digits: 0 }, { name: "Last", time: true }, "Last detail"],
    rows: overview.dead_letters.map((total) => [total.reason, total.records, total.last_ms, total.detail]),
    empty: getEmptyMessage(overview, "No dead letters."),
    timeZone,
  };
  renderIfChanged("dead-letters", table, drawTable);
  const coverage = describeTopicCoverage(overview.reach["dead-letters"], "dead letters");
  getElement("dead-letters-coverage").textContent = overview.live ? coverage : "";
}

function renderRegionOptions(select, regions) {
  const selectedRegion = select.value;
  renderOptions(select, regions);
  if (regions.includes(selectedRegion)) select.value = selectedRegion;
  select.hidden = !regions.length;
}

function renderOverview(overview) {
  getElement("login").hidden = true;
  getElement("content").hidden = false;
  getElement("content").classList.toggle("stale", !overview.live);
  getElement("status").textContent = `${overview.live ? "Live" : "Not live"} · times in ${timeZone}`;
  renderHealth(overview);
  renderAlerts(overview);
  renderStateChanges("events", overview.events, getEmptyMessage(overview, "No events yet."));
  const noClassificationsMessage = getEmptyMessage(overview, "No classifications yet. They require waveform input.");
  renderStateChanges("classifications", overview.classifications, noClassificationsMessage);
  renderDeadLetters(overview);
  renderIfChanged("meters", overview.meters, renderOptions);
  renderIfChanged("region", overview.regions, renderRegionOptions);
}

/** Show the login form if `error` is HTTP 401. Otherwise show `error`, and mark the content as stale. */
function renderRequestError(error) {
  const isUnauthorized = error.status === HTTP_UNAUTHORIZED;
  getElement("status").textContent = "Not live";
  getElement("login").hidden = !isUnauthorized;
  getElement("content").classList.add("stale");
  renderTiles([]);
  renderErrors(isUnauthorized ? [] : [appendRetryNotice(error.message)]);
  if (isUnauthorized) {
    getElement("content").hidden = true;
    if (sessionStorage.getItem(TOKEN_STORAGE_KEY)) getElement("login-message").textContent = "The token is incorrect.";
  }
}

async function refreshOverview() {
  try {
    const overview = await fetchJson("overview");
    timeZone = overview.timezone;
    renderOverview(overview);
    if (selectedMeterId === undefined && overview.meters.length) {
      selectMeter(overview.events[0]?.meter_id ?? overview.meters[0]);
    }
    await refreshForecast();
  } catch (error) {
    renderRequestError(error);
  }
}

// The forecast

/** Render `response`, the body of `api/forecast`, or null if there is no region. */
function renderForecast(element, response) {
  const { months = [], notes: diagnostics = [], origin } = response?.forecast ?? {};
  const getColumn = (fieldName) => months.map((month) => month[fieldName]);
  drawForecast(element, {
    months: getColumn("month"),
    forecast: getColumn("forecast_mwh"),
    lower_80: getColumn("lower_80"),
    upper_80: getColumn("upper_80"),
    lower_95: getColumn("lower_95"),
    upper_95: getColumn("upper_95"),
    history: response?.history,
    empty: "No forecast yet. A region needs 15 months of sales.",
  });
  const sentences = response ? [`Forecast from ${origin}.`, ...diagnostics] : [];
  if (response?.partial) sentences.push("Only the regions with the most recent forecasts are listed.");
  getElement("forecast-caption").textContent = sentences.join(" ");
}

async function refreshForecast() {
  const region = getElement("region").value;
  const response = region ? await fetchJson("forecast", { region }) : null;
  const isStale = region !== getElement("region").value;
  if (!isStale) renderIfChanged("forecast", response, renderForecast);
}

// The selected meter

function selectMeter(meterId) {
  selectedMeterId = meterId;
  getElement("meter-title").textContent = `Meter ${meterId}`;
  // Drawing an empty chart resets the zoom range of the previous meter.
  for (const chartId of ["timeline", "energy"]) renderIfChanged(chartId, {}, drawTimeline);
  setMeterMessage("Loading the meter’s records…");
  refreshMeter();
}

/** Show `message` instead of the meter's charts, or show the charts if `message` is empty. */
function setMeterMessage(message) {
  getElement("meter-message").textContent = message;
  getElement("meter-message").hidden = !message;
  getElement("meter").hidden = Boolean(message);
  getElement("meter-coverage").textContent = "";
}

function describeMeterCoverage() {
  const truncatedRanges = [];
  for (const [topic, range] of Object.entries(meterView.reach)) {
    if (range.whole) continue;
    const startTime = range.since_ms ? `, received since ${formatTime(range.since_ms, timeZone)}` : "";
    truncatedRanges.push(`for ${RECORD_LABELS_BY_TOPIC[topic]}, ${formatCount(range.offsets)} offsets${startTime}`);
  }
  if (!truncatedRanges.length) return "This covers all the records that Kafka retains in the meter’s partition.";
  return `This covers only the end of the meter’s partition: ${truncatedRanges.join("; ")}.`;
}

function renderMeter() {
  setMeterMessage(meterView.known ? "" : "This meter has no recent records. Check its id, which must match exactly.");
  getElement("meter-coverage").textContent = describeMeterCoverage();

  const marks = meterView.open_alerts.map((alert) => ({ time: Date.parse(alert.raised_at), label: alert.message }));
  const noPowerMessage = "No power readings, and no intervals yet.";
  renderIfChanged("timeline", { ...meterView.timeline, marks, timeZone, empty: noPowerMessage }, drawTimeline);

  const energyBars = meterView[getElement("period").value];
  const noEnergyMessage = "No energy yet. A quarter-hour is published 30 minutes after its end, and a day when it ends.";
  renderIfChanged("energy", { ...energyBars, timeZone, empty: noEnergyMessage }, drawBars);

  const totalRows = energyBars.series.map(({ name, values }) => [name, sumValues(values)]);
  totalRows.sort(([, firstKwh], [, secondKwh]) => secondKwh - firstKwh);
  const totalColumns = [
    { name: "End use", swatch: true },
    { name: "kWh in the chart", digits: 2, bar: true },
  ];
  getElement("totals").hidden = !totalRows.length;
  renderIfChanged("totals", { columns: totalColumns, rows: totalRows }, drawTable);
}

async function refreshMeter() {
  if (selectedMeterId === undefined || getElement("content").hidden) return;
  const meterId = selectedMeterId;
  const hours = getElement("hours").value;
  const responseOrError = await fetchJson("meter", { id: meterId, hours }).catch((error) => error);
  const isStale = meterId !== selectedMeterId || hours !== getElement("hours").value;
  if (isStale) return;
  if (responseOrError instanceof Error) {
    setMeterMessage(responseOrError.message);
    return;
  }
  meterView = responseOrError;
  renderMeter();
}

/** Call `refreshPanel` while the tab is visible, with `REFRESH_INTERVAL_MS` between one call's end and the next. */
async function startPolling(refreshPanel) {
  try {
    if (!document.hidden) await refreshPanel();
  } finally {
    setTimeout(startPolling, REFRESH_INTERVAL_MS, refreshPanel);
  }
}

getElement("login-form").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem(TOKEN_STORAGE_KEY, getElement("token").value.trim());
  getElement("token").value = "";
  refreshOverview();
};
getElement("meter-form").onsubmit = (event) => {
  event.preventDefault();
  selectMeter(getElement("meter-id").value);
  getElement("meter-id").value = "";
};
getElement("hours").onchange = refreshMeter;
getElement("period").onchange = renderMeter;
getElement("region").onchange = refreshForecast;
startPolling(refreshOverview);
startPolling(refreshMeter);
