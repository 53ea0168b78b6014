// The run selectors and the sortable tables. Figures are created when they first become visible.

const figures = new Map();

async function drawVisibleFigures() {
  delete document.body.dataset.ready;
  for (const element of document.querySelectorAll("figure")) {
    if (element.closest("[hidden]")) continue;
    if (figures.has(element)) {
      await figures.get(element).draw();
      continue;
    }
    const figure = new Figure(element);
    const isLinked = (other) => other.chart.is_time_series && other.element.parentNode === element.parentNode;
    const linked = figure.chart.is_time_series && [...figures.values()].find(isLinked);
    if (linked) {
      Object.assign(figure, { zoom: linked.zoom, linkedFigures: linked.linkedFigures });
      linked.linkedFigures.push(figure);
    }
    figures.set(element, figure);
    await figure.initialize();
  }
  document.body.dataset.ready = "";
}

// Drawing is asynchronous, so requests are queued.
let pendingDrawing = Promise.resolve();
const requestDrawing = () => (pendingDrawing = pendingDrawing.then(drawVisibleFigures));

async function selectRun(selector) {
  const [index, top] = [selector.selectedIndex, selector.getBoundingClientRect().top];
  for (const other of document.querySelectorAll(".run-selector select")) other.selectedIndex = index;
  for (const panel of document.querySelectorAll("[data-run]")) panel.hidden = Number(panel.dataset.run) !== index;
  await requestDrawing();
  // The sections above may have changed their height.
  scrollBy(0, selector.getBoundingClientRect().top - top);
}

function sortTable(heading) {
  const body = heading.closest("table").tBodies[0];
  const isNumeric = heading.classList.contains("n");
  const previousOrder = heading.getAttribute("aria-sort");
  const isDescending = previousOrder ? previousOrder === "ascending" : isNumeric;
  for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", isDescending ? "descending" : "ascending");
  const collator = new Intl.Collator(undefined, { numeric: true });
  const keyedRows = [...body.rows].map((row) => {
    const cell = row.cells[heading.cellIndex];
    return [isNumeric ? Number(cell.dataset.v ?? -1) : cell.textContent, row];
  });
  keyedRows.sort(([a], [b]) => (isNumeric ? a - b : collator.compare(a, b)) * (isDescending ? -1 : 1));
  body.replaceChildren();
  for (const [, row] of keyedRows) body.append(row);
}

for (const heading of document.querySelectorAll(".sortable th")) {
  heading.addEventListener("click", () => sortTable(heading));
  heading.addEventListener("keydown", (event) => event.key === "Enter" && sortTable(heading));
}
for (const selector of document.querySelectorAll(".run-selector select")) {
  selector.selectedIndex = 0;
  selector.addEventListener("change", () => selectRun(selector));
}
let drawnWidth = document.body.clientWidth;
new ResizeObserver(() => {
  if (drawnWidth !== document.body.clientWidth) requestDrawing();
  drawnWidth = document.body.clientWidth;
}).observe(document.body);
darkQuery.addEventListener("change", requestDrawing);
addEventListener("scroll", () => (tooltip.hidden = true));
requestDrawing();
