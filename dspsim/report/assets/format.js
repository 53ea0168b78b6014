// Colours, numbers and text measurements.

const FONT_FAMILY = "system-ui, sans-serif";
const [INK, GREY, WHITE] = ["#1f2933", "#a9b0b8", "#ffffff"];
const DARK_THEME = {
  [INK]: "#e4e7eb",
  [GREY]: "#76818d",
  "#cbd2d9": "#4a5561",
  "#e3e7eb": "#38424d",
};
const SIZE_SCALES = ["B", "KiB", "MiB", "GiB"].map((symbol, power) => [symbol, 1024 ** power]);
const TIME_SCALES = [["ns", 1e-9], ["us", 1e-6], ["ms", 1e-3], ["s", 1]];
const darkQuery = matchMedia("(prefers-color-scheme: dark)");
const measuringContext = document.createElement("canvas").getContext("2d");

const applyTheme = (colour) => (darkQuery.matches && DARK_THEME[colour]) || colour;
const getSurfaceColour = () => (darkQuery.matches ? "#1b2128" : WHITE);
const parseColour = (colour) => [1, 3, 5].map((i) => parseInt(colour.slice(i, i + 2), 16));
const getBoxColour = ({ colour }, index) => applyTheme(Array.isArray(colour) ? colour[index] : colour);
const formatNumber = (value, digits = 4) => String(Number(value.toPrecision(digits)));
const findMaximum = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);

function selectTextColour(background) {
  const [red, green, blue] = parseColour(background);
  return 0.299 * red + 0.587 * green + 0.114 * blue < 130 ? WHITE : INK;
}

// `scales` holds [symbol, scale] pairs in increasing order.
const selectScale = (value, scales) => scales.findLast(([, scale]) => value >= scale) ?? scales[0];

function formatQuantity(value, scales, digits = 4) {
  const [symbol, scale] = selectScale(value, scales);
  return `${formatNumber(value / scale, digits)} ${symbol}`.trim();
}

function measureText(text, fontSize = 12) {
  measuringContext.font = `${fontSize}px ${FONT_FAMILY}`;
  return findMaximum(text.split("\n").map((line) => measuringContext.measureText(line).width));
}

// Plotly interprets tags and entities in every label.
function escapeLabel(text) {
  const entities = { "&": "&amp;", "<": "&lt;", ">": "&gt;", "\n": "<br>" };
  return text.replace(/[&<>\n]/g, (character) => entities[character]);
}

// The first index in [low, high) whose value exceeds `value`, or `high`.
function findUpperBound(sorted, value, low = 0, high = sorted.length) {
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] > value) high = middle;
    else low = middle + 1;
  }
  return low;
}
