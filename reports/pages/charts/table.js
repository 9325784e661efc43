/* Scrollable tables, with optional bars, colour swatches and shaded cells. */

const MAX_UNWRAPPED_TEXT_LENGTH = 30;

function formatCell(value, column, timeZone) {
  if (typeof value === "string") return value;
  if (column.time && value != null) return formatTime(value, timeZone);
  return formatNumber(value, column.digits);
}

function drawTable(element, { columns: columnSpecs, rows = [], timeZone, empty }) {
  if (!rows.length) {
    showEmptyMessage(element, empty);
    return;
  }
  const columns = columnSpecs.map((columnSpec, index) => {
    const column = typeof columnSpec === "string" ? { name: columnSpec } : columnSpec;
    const isRightAligned = !column.time && !column.bar && rows.some((row) => typeof row[index] === "number");
    return { ...column, index, alignmentClass: isRightAligned ? "number" : "" };
  });
  const barColumns = columns.filter((column) => column.bar);
  const shadedColumns = columns.filter((column) => column.shade);
  const barValues = rows.flatMap((row) => barColumns.map((column) => row[column.index]));
  const maxBarValue = barValues.reduce((maxValue, value) => Math.max(maxValue, value), 0);

  function createCell(row, column) {
    const value = row[column.index];
    const text = formatCell(value, column, timeZone);
    if (column.bar) {
      const colourClass = columns[0].swatch ? getColourClass(row[0]) : "colour-0";
      const barCell = createElement("td", `bar ${colourClass}`, createElement("span", "", text), createElement("i", ""));
      barCell.style.setProperty("--share", Math.max(value, 0) / (maxBarValue || 1));
      return barCell;
    }
    const className = text.length > MAX_UNWRAPPED_TEXT_LENGTH ? "long-text" : column.alignmentClass;
    const cell = createElement("td", className, column.swatch ? createLegendItem(getLegendEntry(text)) : text);
    if (column.shade) {
      const shadedTotal = shadedColumns.reduce((sum, { index }) => sum + row[index], 0);
      cell.classList.add(value ? "shade" : "hint");
      cell.style.setProperty("--share", value / (shadedTotal || 1));
    }
    return cell;
  }

  const headerCells = columns.map((column) => createElement("th", column.alignmentClass, column.name));
  const header = createElement("thead", "", createElement("tr", "", ...headerCells));
  const bodyRows = rows.map((row) => createElement("tr", "", ...columns.map((column) => createCell(row, column))));
  const table = createElement("table", "", header, createElement("tbody", "", ...bodyRows));
  const container = createElement("div", "scroll-container", table);
  const barLabelLength = formatNumber(maxBarValue, barColumns[0]?.digits).length;
  container.style.setProperty("--bar-column-count", barColumns.length);
  container.style.setProperty("--bar-label-width", `${barLabelLength + 2}ch`);

  const previousScrollTop = element.querySelector(".scroll-container")?.scrollTop ?? 0;
  showStaticContent(element, container);
  container.scrollTop = previousScrollTop;
}
