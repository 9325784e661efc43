/* DOM helpers, series colours and legends. */

const PALETTE_SIZE = 8;
const FIXED_COLOUR_CLASSES = new Map([
  ["other", "colour-other"],
  ["unknown", "colour-other"],
  ["always_on", "colour-always-on"],
  ["export", "colour-export"],
]);
const paletteIndexBySeries = new Map();

function createElement(tagName, className, ...children) {
  const element = document.createElement(tagName);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function appendSvgElement(parent, tagName, attributes, text) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tagName);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (text !== undefined) element.textContent = text;
  return parent.appendChild(element);
}

function appendPath(svg, className, pathData) {
  return appendSvgElement(svg, "path", { class: className, d: pathData });
}

/** Return the CSS class of the colour of `seriesName`. A new name is assigned the next colour of the palette. */
function getColourClass(seriesName) {
  if (FIXED_COLOUR_CLASSES.has(seriesName)) return FIXED_COLOUR_CLASSES.get(seriesName);
  if (!paletteIndexBySeries.has(seriesName)) {
    paletteIndexBySeries.set(seriesName, paletteIndexBySeries.size % PALETTE_SIZE);
  }
  return `colour-${paletteIndexBySeries.get(seriesName)}`;
}

function assignColours(seriesNames) {
  for (const seriesName of seriesNames) getColourClass(seriesName);
}

/** Return the legend entry, {className, label}, of `seriesName`. */
function getLegendEntry(seriesName) {
  return { className: getColourClass(seriesName), label: formatName(seriesName) };
}

function createLegendItem({ className, label }) {
  return createElement("span", "legend-item", createElement("i", `swatch ${className}`), label);
}

function createLegend(legendEntries) {
  return createElement("div", "legend", ...legendEntries.map(createLegendItem));
}
