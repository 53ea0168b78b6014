// The timeline's lanes, aggregated by pixel. Times are in cycles.

const MIN_SEPARATED_PIXELS = 4;

function indexLanes(lanes) {
  const { gap, duration } = lanes;
  [lanes.start, lanes.end] = [new Float64Array(gap.length), new Float64Array(gap.length)];
  lanes.offsets = [0];
  let index = 0;
  for (const count of lanes.counts) {
    for (let cycle = 0, stop = index + count; index < stop; index++) {
      lanes.start[index] = cycle + gap[index];
      lanes.end[index] = cycle = lanes.start[index] + duration[index];
    }
    lanes.offsets.push(index);
  }
}

// The cycles of `lane` in each state within [from, to), and the range of spans that overlap it.
// Binned lanes widen the interval to whole bins.
function aggregateLane(lanes, lane, from, to, totals = new Float64Array(lanes.states.length)) {
  if (lanes.bin_count) {
    const binCycles = lanes.cycles / lanes.bin_count;
    from = Math.round(Math.floor(from / binCycles) * binCycles);
    to = Math.round(Math.ceil(to / binCycles) * binCycles);
  }
  const { start, end, state, offsets } = lanes;
  const first = findUpperBound(end, from, offsets[lane], offsets[lane + 1]);
  let stop = first;
  for (totals.fill(0); stop < offsets[lane + 1] && start[stop] < to; stop++) {
    totals[state[stop]] += Math.min(to, end[stop]) - Math.max(from, start[stop]);
  }
  return { totals, first, stop, length: to - from };
}

// Stacks the states in each column from the bottom, waits first.
function rasterizeLane(lanes, lane, [from, to], isVisible, colours, image) {
  const { width, height } = image;
  const columnCycles = (to - from) / width;
  const minRows = height >= 5 ? 1 : 0;
  const rows = new Float64Array(colours.length);
  const sums = new Float32Array(4 * height);
  for (let column = 0; column < width; column++) {
    const left = from + column * columnCycles;
    const { length } = aggregateLane(lanes, lane, left, left + columnCycles, rows);
    let total = 0;
    for (let state = 0; state < rows.length; state++) {
      if (rows[state]) total += rows[state] = Math.max(minRows, (rows[state] / length) * height);
    }
    sums.fill(0);
    for (let state = rows.length - 1, bottom = 0; state >= 0; state--) {
      const top = bottom + rows[state] * Math.min(1, height / total);
      for (let row = Math.floor(bottom); isVisible[state] && row < Math.min(top, height); row++) {
        const coverage = Math.min(top, row + 1) - Math.max(bottom, row);
        for (let channel = 0; channel < 3; channel++) {
          sums[4 * row + channel] += coverage * colours[state][channel];
        }
        sums[4 * row + 3] += coverage;
      }
      bottom = top;
    }
    for (let row = 0; row < height; row++) {
      const [offset, alpha] = [4 * ((height - 1 - row) * width + column), sums[4 * row + 3]];
      for (let channel = 0; channel < 3; channel++) {
        image.data[offset + channel] = sums[4 * row + channel] / alpha;
      }
      image.data[offset + 3] = 255 * alpha;
    }
  }
}

function drawLanes(context, lanes, view, hiddenNames) {
  const range = view.range.map((x) => (x / view.length) * lanes.cycles);
  const colours = lanes.states.map(([, colour]) => parseColour(applyTheme(colour)));
  const isVisible = lanes.states.map(([name]) => !hiddenNames.has(name));
  const laneRows = Math.max(1, Math.round(view.toY(lanes.fill) - view.toY(0)));
  const image = new ImageData(view.width, laneRows);
  const pixelsPerCycle = view.width / (range[1] - range[0]);
  const isWide = (index) => lanes.duration[index] * pixelsPerCycle >= MIN_SEPARATED_PIXELS;
  context.fillStyle = `${getSurfaceColour()}99`;
  for (const lane of lanes.names.keys()) {
    const top = Math.round(view.toY(lane));
    rasterizeLane(lanes, lane, range, isVisible, colours, image);
    context.putImageData(image, 0, top);
    if (lanes.bin_count) continue;
    // Separate consecutive commands of one state.
    const { first, stop } = aggregateLane(lanes, lane, ...range);
    for (let index = first + 1; index < stop; index++) {
      if (lanes.state[index] === lanes.state[index - 1] && isWide(index) && isWide(index - 1)) {
        const x = Math.floor((lanes.start[index] - range[0]) * pixelsPerCycle);
        context.fillRect(x, top, 1, laneRows);
      }
    }
  }
}

// Describes the command at `point`, or all those in its column of pixels.
function describeLanes(lanes, view, point) {
  const lane = Math.floor(point.y);
  if (!(lane in lanes.names)) return [];
  const cyclesPerUnit = lanes.cycles / view.length;
  const [cycle, halfWidth] = [point.x * cyclesPerUnit, (view.unitsPerPixel * cyclesPerUnit) / 2];
  const formatCycles = (cycles, digits) =>
    formatQuantity((cycles / cyclesPerUnit) * view.unitSeconds, TIME_SCALES, digits);
  const getLayerName = (index) => lanes.layer_names.at(lanes.layer[index]);
  const { totals, first, stop, length } = aggregateLane(lanes, lane, cycle - halfWidth, cycle + halfWidth);
  if (first === stop) return [`${lanes.names[lane]}: idle`];
  const index = Math.min(findUpperBound(lanes.end, cycle, first, stop), stop - 1);
  if (!lanes.bin_count && (stop - first === 1 || lanes.duration[index] >= 2 * halfWidth)) {
    const [start, duration, sizeBytes] = [lanes.start, lanes.duration, lanes.size_bytes].map((c) => c[index]);
    const route = ["", " from DDR", " to DDR"][lanes.ddr[index]];
    return [
      `${lanes.names[lane]}: ${lanes.states[lanes.state[index]][0]}`,
      `layer ${getLayerName(index)}`,
      `${formatCycles(duration)} (${duration.toLocaleString("en")} cycles) from ${formatCycles(start, 8)}`,
      ...(sizeBytes ? [formatQuantity(sizeBytes, SIZE_SCALES) + route] : []),
    ];
  }
  const fractions = lanes.states
    .map(([name], state) => totals[state] && `${name} ${formatNumber((100 * totals[state]) / length, 3)}%`)
    .filter(Boolean);
  const lines = [`${lanes.names[lane]}: ${formatCycles(length, 3)} at ${formatCycles(cycle, 6)}`, ...fractions];
  if (lanes.bin_count) return lines;
  const sizeBytes = lanes.size_bytes.subarray(first, stop).reduce((a, b) => a + b, 0);
  const transfers = `${stop - first} transfers, ${formatQuantity(sizeBytes, SIZE_SCALES)}`;
  return [...lines, `layer ${getLayerName(index)}`, ...(sizeBytes ? [transfers] : [])];
}
