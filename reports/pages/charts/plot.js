/* The behaviour that all plots share: redrawing after a resize, the tooltip, and dragging to zoom. */

const MIN_PLOT_WIDTH = 240;
const MIN_DRAG_WIDTH = 5;
const TOOLTIP_OFFSET = 14;

/** The state of the chart in each element: {redraw, width, zoomRange, pointerX, dragStartX}. */
const chartStates = new WeakMap();
const draggedElements = new WeakSet();

const resizeObserver = new ResizeObserver((entries) => requestAnimationFrame(() => redrawResizedCharts(entries)));

function redrawResizedCharts(resizeEntries) {
  for (const { target } of resizeEntries) {
    const state = chartStates.get(target);
    if (!target.isConnected) resizeObserver.unobserve(target);
    else if (target.clientWidth !== state.width) state.redraw();
  }
}

/** Replace the chart in `element` by `content`, which needs no redrawing. This discards the chart's zoom range. */
function showStaticContent(element, content) {
  chartStates.set(element, { redraw() {} });
  element.replaceChildren(content);
}

function showEmptyMessage(element, message) {
  showStaticContent(element, createElement("p", "empty", message ?? "Nothing to show."));
}

/**
 * Draw an interactive plot in `element`. It keeps the zoom range and the pointer position of the previous plot there.
 *
 * `drawContent(svg, width, state)` draws the data and returns {toolbarItems, getTooltip(x), zoomToPixels?(left, right)}.
 * A tooltip is {title, rows: [{className, label, text}]}.
 */
function drawPlot(element, { ariaLabel, height, initialZoomRange }, drawContent) {
  const previousState = chartStates.get(element);
  const state = {
    zoomRange: previousState ? previousState.zoomRange : initialZoomRange,
    pointerX: previousState?.pointerX,
    redraw: () => renderPlot(element, state, ariaLabel, height, drawContent),
  };
  chartStates.set(element, state);
  resizeObserver.observe(element);
  // A redraw would cancel a drag, so new data is drawn when the drag ends.
  if (!draggedElements.has(element)) state.redraw();
}

function renderPlot(element, state, ariaLabel, height, drawContent) {
  draggedElements.delete(element);
  state.width = element.clientWidth;
  const width = Math.max(state.width, MIN_PLOT_WIDTH);
  const plot = createElement("div", "plot");
  const svg = appendSvgElement(plot, "svg", { width, height, role: "img", "aria-label": ariaLabel });
  const { toolbarItems, getTooltip, zoomToPixels } = drawContent(svg, width, state);
  const cursorHeight = height - MARGIN.top - MARGIN.bottom;
  const cursor = appendSvgElement(svg, "rect", { class: "cursor", y: MARGIN.top, height: cursorHeight, width: 0 });
  const tooltip = plot.appendChild(createElement("div", "tooltip"));

  function getPointerX(event) {
    const x = event.clientX - svg.getBoundingClientRect().left;
    return Math.min(Math.max(x, MARGIN.left), width - MARGIN.right);
  }

  /** Move the cursor and the tooltip to `x`, or hide them if `x` is undefined. */
  function moveCursor(x) {
    state.pointerX = x;
    tooltip.hidden = x === undefined;
    if (x === undefined) {
      cursor.setAttribute("width", 0);
      return;
    }
    const anchorX = state.dragStartX ?? x;
    cursor.setAttribute("width", Math.abs(x - anchorX) || 1);
    cursor.setAttribute("x", Math.min(x, anchorX));
    updateTooltip(tooltip, getTooltip(x), x, width);
  }

  function hideCursor() {
    state.dragStartX = undefined;
    moveCursor(undefined);
  }

  function startDrag(event) {
    if (event.button !== 0) return;
    svg.setPointerCapture(event.pointerId);
    draggedElements.add(element);
    state.dragStartX = getPointerX(event);
    moveCursor(state.dragStartX);
  }

  function finishDrag(event) {
    const endX = getPointerX(event);
    const startX = state.dragStartX ?? endX;
    state.dragStartX = undefined;
    const isZoom = Math.abs(endX - startX) > MIN_DRAG_WIDTH;
    if (isZoom) zoomToPixels(Math.min(startX, endX), Math.max(startX, endX));
    const currentState = chartStates.get(element);
    const hasNewData = currentState !== state;
    if (isZoom || hasNewData) currentState.redraw();
  }

  svg.onpointermove = (event) => moveCursor(getPointerX(event));
  svg.onpointerleave = hideCursor;
  svg.onpointercancel = hideCursor;
  if (zoomToPixels) {
    svg.onpointerdown = startDrag;
    svg.onpointerup = finishDrag;
    svg.onlostpointercapture = () => draggedElements.delete(element);
  }
  element.replaceChildren(createElement("div", "toolbar", ...toolbarItems), plot);
  moveCursor(state.pointerX);
}

/** Fill `tooltip`, and position it beside `pointerX`, on the side nearer to the centre of the plot. */
function updateTooltip(tooltip, { title, rows }, pointerX, plotWidth) {
  const rowElements = rows.map((row) => createElement("div", "", createLegendItem(row), row.text ?? ""));
  tooltip.replaceChildren(createElement("b", "", title), ...rowElements);
  const left =
    pointerX > plotWidth / 2
      ? pointerX - tooltip.offsetWidth - TOOLTIP_OFFSET
      : Math.min(pointerX + TOOLTIP_OFFSET, plotWidth - tooltip.offsetWidth);
  tooltip.style.left = `${Math.max(0, left)}px`;
}
