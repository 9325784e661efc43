/* The public interface of the chart library. Charts are SVG, styled by style.css.
 *
 * Each draw function replaces the content of `element`, so call it again to show newer data. Times are epoch
 * milliseconds in ascending order, null is a missing value, and all text is inserted as text, never as markup.
 * Every draw function accepts the option `empty`, the message that is shown when there is no data.
 *
 * Charts.drawTimeline(element, {start, end | step, mains?, mean?, low?, series: [{name, values}], stacked?, marks?,
 *                               zoom?, timeZone?})
 *   Power in watts. Value i applies from start[i] to end[i], or for `step` milliseconds. Time that no value covers is
 *   a gap. Each series has its own track below the mains. With `stacked`, the series are stacked on the axis of the
 *   mains instead. If `mains` has downsampled maxima, `mean` has the means and `low` the minima, which show export.
 *   `marks` is [{time, label}].
 * Charts.drawBars(element, {start, end | step, series: [{name, values}], unit = "kWh", marks?, zoom?, timeZone?})
 *   Stacked bars by interval or by day. Negative values, such as export, are drawn below the axis.
 *
 *   In both charts, dragging zooms in, and the zoom persists across calls. `zoom: [startMs, endMs]` is the initial
 *   range. A pixel column that covers several values shows their maximum.
 *
 * Charts.drawForecast(element, {months: ["2026-01"], forecast, lower_80, upper_80, lower_95, upper_95,
 *                               history?: {months, values}, baseline?: {name, values}})
 *   Monthly sales in MWh, displayed in a unit that suits their magnitude.
 * Charts.drawTable(element, {columns: [name | {name, digits?, time?, bar?, swatch?, shade?}], rows: [[cell]],
 *                            timeZone?})
 *   `time` formats the cells as times, `bar` adds a bar to each number, `swatch` adds the colour of the series that
 *   the cell names, and `shade` tints a number by its share of the sum of the row's shaded cells.
 *
 * Charts.assignColours(seriesNames) fixes the order in which colours are assigned to series.
 * Charts.createElement(tagName, className, ...children) creates an HTML element.
 * Charts.formatNumber(value, digits?), Charts.formatTime(timeMs, timeZone) and Charts.formatName(name) format values
 * as the charts do.
 */
globalThis.Charts = {
  drawTimeline,
  drawBars,
  drawForecast,
  drawTable,
  assignColours,
  createElement,
  formatNumber,
  formatTime,
  formatName,
};
