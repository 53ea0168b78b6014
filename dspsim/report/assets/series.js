// The marks of a time series, drawn on a canvas below Plotly's axes.

const ARRAY_TYPES = {
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  float32: Float32Array,
  float64: Float64Array,
};

async function decompressMark(mark) {
  for (const [name, { dtype, deflate }] of Object.entries(mark.columns ?? {})) {
    const bytes = Uint8Array.from(atob(deflate), (character) => character.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    mark[name] = new ARRAY_TYPES[dtype](await new Response(stream).arrayBuffer());
  }
  if (mark.kind === "Lanes") indexLanes(mark);
}

// The transforms between a chart's coordinates and a plot area of `width` by `height` pixels.
function buildView(chart, range, width, height) {
  const [bottom, top] = chart.y.span;
  const unitsPerPixel = (range[1] - range[0]) / width;
  const timeSymbol = chart.x.title.match(/\((.*)\)/)[1];
  return {
    range,
    width,
    height,
    unitsPerPixel,
    length: chart.x.span[1],
    unitSeconds: Object.fromEntries([["fs", 1e-15], ["ps", 1e-12], ...TIME_SCALES])[timeSymbol],
    toX: (x) => Math.min(width, Math.max(0, (x - range[0]) / unitsPerPixel)),
    toY: (y) => ((y - top) / (bottom - top)) * height,
    toPoint: (x, y) => ({ x: range[0] + x * unitsPerPixel, y: top + (y / height) * (bottom - top) }),
  };
}

const listVisible = (chart, kind, hiddenNames) =>
  chart.marks.filter((mark) => mark.kind === kind && !hiddenNames.has(mark.name));

function drawSeries(context, chart, view, hiddenNames) {
  for (const lanes of listVisible(chart, "Lanes", hiddenNames)) drawLanes(context, lanes, view, hiddenNames);
  drawSteps(context, listVisible(chart, "Steps", hiddenNames), view);
  for (const boxes of listVisible(chart, "Boxes", hiddenNames)) drawBand(context, boxes, view);
}

// Each column of pixels shows the step with the highest total in it.
function drawSteps(context, series, view) {
  if (!series.length) return;
  const { edges } = series[0];
  const sumValues = (index) => series.reduce((sum, { values }) => sum + values[index], 0);
  for (let column = 0; column < view.width; column++) {
    const [left, right] = [column, column + 1].map((x) => view.toPoint(x, 0).x);
    let peak = Math.max(0, findUpperBound(edges, left) - 1);
    for (let index = peak + 1; index < edges.length - 1 && edges[index] < right; index++) {
      if (sumValues(index) > sumValues(peak)) peak = index;
    }
    let base = 0;
    for (const { colour, values } of series) {
      const [bottom, top] = [base, (base += values[peak])].map((y) => Math.round(view.toY(y)));
      context.fillStyle = applyTheme(colour);
      context.fillRect(column, top, 1, bottom - top);
    }
  }
}

// Each label is centred in the visible part of its box.
function drawBand(context, boxes, view) {
  Object.assign(context, { textAlign: "center", textBaseline: "middle", font: `11px ${FONT_FAMILY}` });
  for (const index of boxes.x.keys()) {
    const [left, right] = [boxes.x[index], boxes.x[index] + boxes.width[index]].map(view.toX);
    if (right <= left) continue;
    const [y0, y1] = [boxes.y[index], boxes.y[index] + boxes.height[index]].map(view.toY);
    const colour = (context.fillStyle = getBoxColour(boxes, index));
    context.fillRect(left, y0, right - left, y1 - y0);
    const label = boxes.labels[index];
    if (right - left > 8 && context.measureText(label).width + 2 < right - left) {
      context.fillStyle = selectTextColour(colour);
      context.fillText(label, (left + right) / 2, (y0 + y1) / 2 + 1);
    }
  }
}

// The lines of the tooltip at `point`.
function describeSeries(chart, view, point, hiddenNames) {
  const isWithin = (value, start, length) => value >= start && value < start + length;
  for (const { x, y, width, height, tooltips } of listVisible(chart, "Boxes", hiddenNames)) {
    const index = x.findIndex((_, i) => isWithin(point.x, x[i], width[i]) && isWithin(point.y, y[i], height[i]));
    if (index >= 0) return [tooltips[index]];
  }
  const [lanes] = listVisible(chart, "Lanes", hiddenNames);
  if (lanes) return describeLanes(lanes, view, point);
  const values = listVisible(chart, "Steps", hiddenNames).map(({ name, edges, values }) => {
    const index = Math.max(0, findUpperBound(edges, point.x, 0, values.length) - 1);
    return `${name}: ${formatNumber(values[index], 3)} ${chart.y.title}`;
  });
  return [formatQuantity(point.x * view.unitSeconds, TIME_SCALES, 6), ...values];
}
