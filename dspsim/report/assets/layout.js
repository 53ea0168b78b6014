// A chart's traces and layout for Plotly, at a given width and zoom.

const NARROW_PIXELS = 560;
const MAX_SCROLLED_PIXELS = 900;
const LABEL_FONT_SIZE = 11;
const ROW_NAME_PIXELS = 18;

// Ranges are in Plotly's coordinates: logarithms on a logarithmic axis.
const toCoordinate = (axis, value) => (axis.log ? Math.log10(value) : value);
const getFullRange = (axis) => axis.span.map((value) => toCoordinate(axis, value));
const getFraction = (axis, [from, to], value) => (toCoordinate(axis, value) - from) / (to - from);

// Evenly spaced round values if the range is narrow, and else multiples of powers.
function computeLogTicks(axis, range) {
  const [low, high] = range.map((exponent) => 10 ** exponent);
  const [, scale] = selectScale(low, axis.scales);
  let values;
  if (high / low < 6) {
    const power = 10 ** Math.floor(Math.log10((high - low) / scale / 8));
    const step = scale * power * [1, 2, 5, 10].find((n) => n * power * scale * 8 >= high - low);
    values = Array.from({ length: 10 }, (_, i) => (Math.ceil(low / step) + i) * step);
  } else {
    const [base, multiples] = axis.scales[1]?.[1] === 1024 ? [2, [1]] : [10, [1, 2, 5]];
    const first = Math.floor(Math.log(low) / Math.log(base));
    values = Array.from({ length: 48 }, (_, i) => multiples.map((n) => n * base ** (first + i))).flat();
  }
  return values.filter((v) => v >= low && v <= high).map((v) => [v, formatQuantity(v, axis.scales, 9)]);
}

function selectTicks(axis, zoomRange) {
  if (!zoomRange) return axis.ticks;
  if (axis.log) return computeLogTicks(axis, zoomRange);
  return axis.ticks?.every(([value, text]) => String(value) === text) && axis.ticks.length ? null : axis.ticks;
}

function removeOverlappingTicks(axis, ticks, range, pixels, getExtent) {
  let previous = null;
  return ticks?.filter(([value, text]) => {
    const tick = { position: getFraction(axis, range, value) * pixels, extent: getExtent(text) };
    if (previous && Math.abs(tick.position - previous.position) < (tick.extent + previous.extent) / 2) return false;
    return (previous = tick);
  });
}

function buildAxis(axis, range, ticks) {
  return {
    title: { text: escapeLabel(axis.title), standoff: 8 },
    type: axis.log ? "log" : "linear",
    range: [...range],
    showgrid: axis.grid,
    gridcolor: `${applyTheme(GREY)}40`,
    showline: true,
    linecolor: applyTheme(GREY),
    zeroline: false,
    ticks: "outside",
    tickcolor: applyTheme(GREY),
    tickangle: 0,
    exponentformat: "none",
    ...(ticks && { tickvals: ticks.map(([value]) => value), ticktext: ticks.map(([, text]) => escapeLabel(text)) }),
  };
}

function buildTrace(mark) {
  const { x, y, tooltips = [] } = mark;
  const common = { hovertext: tooltips.map(escapeLabel), hoverinfo: tooltips.length ? "text" : "skip" };
  if (mark.kind === "Boxes") {
    const marker = { color: x.map((_, index) => getBoxColour(mark, index)), line: { width: 0 } };
    const geometry = { base: x, x: mark.width, y: y.map((top, i) => top + mark.height[i] / 2), width: mark.height };
    return { ...common, ...geometry, type: "bar", orientation: "h", marker };
  }
  const color = applyTheme(mark.colour);
  if (mark.kind === "Line") {
    const line = { color, width: mark.style === "thin" ? 1 : 2, dash: mark.style === "dashed" ? "dash" : "solid" };
    return { ...common, x, y, mode: "lines", line };
  }
  const marker = { color, size: mark.size, line: { color: getSurfaceColour(), width: 0.5 } };
  const text = mark.labels.map((label) => `\u00a0 ${escapeLabel(label)}`);
  const style = { textposition: "middle right", textfont: { size: LABEL_FONT_SIZE } };
  return { ...common, ...style, x, y, mode: color ? "markers" : "text", marker, text };
}

// An annotation for each label that fits in the visible part of its box.
function buildBoxLabels(boxes, chart, ranges, size) {
  return boxes.labels.flatMap((label, index) => {
    const [[left, right], [y0, y1]] = [["x", "width"], ["y", "height"]].map(([name, extent]) =>
      [boxes[name][index], boxes[name][index] + boxes[extent][index]].map((value) =>
        Math.min(1, Math.max(0, getFraction(chart[name], ranges[name], value))),
      ),
    );
    const fitsHeight = Math.abs(y1 - y0) * size.height >= 13 * label.split("\n").length;
    if (!fitsHeight || (right - left) * size.width < measureText(label, LABEL_FONT_SIZE) + 2) return [];
    const bgcolor = getBoxColour(boxes, index);
    const font = { size: LABEL_FONT_SIZE, color: selectTextColour(bgcolor) };
    const position = { x: (left + right) / 2, y: (y0 + y1) / 2, xref: "paper", yref: "paper" };
    const anchor = { xanchor: "center", yanchor: "middle", borderpad: 0, borderwidth: 0, showarrow: false };
    return { ...position, ...anchor, text: escapeLabel(label), font, bgcolor };
  });
}

// The plot width at which all labels of boxes fit, unless that exceeds MAX_SCROLLED_PIXELS.
function computeMinWidth(chart) {
  const widths = chart.marks
    .filter((mark) => mark.kind === "Boxes" && !chart.is_time_series)
    .flatMap(({ labels, width }) => labels.map((text, i) => (measureText(text, LABEL_FONT_SIZE) + 4) / width[i]));
  const pixels = findMaximum([0, ...widths]) * (chart.x.span[1] - chart.x.span[0]);
  return pixels <= MAX_SCROLLED_PIXELS ? Math.ceil(pixels) : 0;
}

// Moves the marks of each row down, to leave space for the row's name above them.
function moveNamesAboveRows(chart) {
  const height = chart.height + ROW_NAME_PIXELS * chart.y.ticks.length;
  const scale = chart.height / height;
  const mapY = (y) => (Number.isInteger(y) || y === null ? y : Math.ceil(y) - (Math.ceil(y) - y) * scale);
  const marks = chart.marks.map((mark) => ({ ...mark, y: mark.y.map(mapY), height: mark.height?.map((h) => h * scale) }));
  const style = { x: 0, xref: "paper", xanchor: "left", yanchor: "top", showarrow: false };
  const annotations = chart.y.ticks.map(([y, text]) => ({ ...style, y: Math.floor(y), text: escapeLabel(text) }));
  return { ...chart, height, marks, annotations, y: { ...chart.y, ticks: [] } };
}

// `zoom` holds the range of each zoomed axis.
function buildPlot(chart, availableWidth, zoom, hiddenNames) {
  const isNarrow = availableWidth < NARROW_PIXELS;
  const measureTicks = (ticks) => findMaximum((ticks ?? [[0, "00000"]]).map(([, text]) => measureText(text)));
  const hasRows = chart.y.span[0] > chart.y.span[1] && !chart.is_time_series;
  if (isNarrow && hasRows && measureTicks(chart.y.ticks) > 60) chart = moveNamesAboveRows(chart);

  const yTicks = selectTicks(chart.y, zoom.y);
  const tickWidth = Math.max(0, measureTicks(yTicks)) + (chart.y.title ? 38 : 12);
  // Time series share a margin, so that their axes align.
  const margin = { l: chart.is_time_series ? 72 : Math.ceil(tickWidth), r: 16, t: 8, b: 46 };
  const width = Math.max(availableWidth - margin.l - margin.r, computeMinWidth(chart), 100);
  const size = { width, height: chart.height };

  // A mark without a name is hidden together with the named mark of its colour.
  const getName = (mark) => mark.name || chart.marks.find((m) => m.name && m.colour === mark.colour)?.name;
  const marks = chart.marks.filter(
    (mark) =>
      !hiddenNames.has(getName(mark)) &&
      !(isNarrow && mark.is_optional) &&
      (!chart.is_time_series || mark.kind === "Line"),
  );
  const ranges = { x: zoom.x ?? getFullRange(chart.x), y: zoom.y ?? getFullRange(chart.y) };
  for (const { kind, x, labels } of zoom.x || chart.x.log ? [] : marks) {
    // Extend the axis until the labels beside the dots fit.
    for (const [index, label] of kind === "Dots" ? labels.entries() : []) {
      const fraction = Math.max(0.3, 1 - (measureText(label, LABEL_FONT_SIZE) + 12) / width);
      ranges.x[1] = Math.max(ranges.x[1], ranges.x[0] + (x[index] - ranges.x[0]) / fraction);
    }
  }
  const xTicks = removeOverlappingTicks(chart.x, selectTicks(chart.x, zoom.x), ranges.x, width, (t) => measureText(t) + 4);
  const boxLabels = marks.filter((m) => m.kind === "Boxes").flatMap((m) => buildBoxLabels(m, chart, ranges, size));
  const layout = {
    width: width + margin.l + margin.r,
    height: chart.height + margin.t + margin.b,
    margin: { ...margin, autoexpand: false },
    xaxis: { ...buildAxis(chart.x, ranges.x, xTicks), nticks: zoom.x ? Math.max(3, Math.floor(width / 80)) : 4 + Math.floor(width / 110) },
    yaxis: {
      ...buildAxis(chart.y, ranges.y, removeOverlappingTicks(chart.y, yTicks, ranges.y, chart.height, () => 12)),
      fixedrange: chart.is_time_series,
    },
    annotations: [...(chart.annotations ?? []), ...boxLabels],
    font: { family: FONT_FAMILY, size: 12, color: applyTheme(INK) },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    barmode: "overlay",
    hovermode: chart.is_time_series ? false : "closest",
    // On a touch screen, a swipe scrolls the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
  };
  // Plotly needs a trace to draw axes.
  return { traces: marks.length ? marks.map(buildTrace) : [{ x: [], y: [] }], layout, size };
}
