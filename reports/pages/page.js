/* Draws each chart of page.html when it first becomes visible. */
{
  const DRAW_FUNCTIONS_BY_KIND = {
    timeline: Charts.drawTimeline,
    bars: Charts.drawBars,
    forecast: Charts.drawForecast,
    table: Charts.drawTable,
  };

  /** Decode a result of `encode_time_spans` in page.py to the chart options `start` and `end`. */
  function decodeTimeSpans({ origin_ms: originMs, unit_ms: unitMs, gaps, durations }) {
    const start = [];
    const end = [];
    for (let index = 0; index < gaps.length; index++) {
      const startMs = (end.at(-1) ?? originMs) + gaps[index] * unitMs;
      start.push(startMs);
      end.push(startMs + durations[index] * unitMs);
    }
    return { start, end };
  }

  /** Drawing a chart replaces the script element with its options, so each chart is drawn only once. */
  function drawVisibleCharts() {
    for (const optionsScript of document.querySelectorAll("[data-chart] > script")) {
      if (optionsScript.closest("[hidden]")) continue;
      const element = optionsScript.parentElement;
      const options = JSON.parse(optionsScript.textContent);
      if (options.spans) Object.assign(options, decodeTimeSpans(options.spans));
      DRAW_FUNCTIONS_BY_KIND[element.dataset.chart](element, options);
    }
  }

  function showSelectedView(viewGroup) {
    const { selectedIndex } = viewGroup.querySelector("select");
    viewGroup.querySelectorAll(".view").forEach((view, viewIndex) => {
      view.hidden = viewIndex !== selectedIndex;
    });
    drawVisibleCharts();
  }

  Charts.assignColours(JSON.parse(document.documentElement.dataset.seriesOrder));
  for (const viewGroup of document.querySelectorAll(".view-group")) {
    viewGroup.querySelector("select").onchange = () => showSelectedView(viewGroup);
    showSelectedView(viewGroup);
  }
  drawVisibleCharts();
}
