// One <figure>: its legend, zoom and tooltips.

const PLOTLY_CONFIG = { displayModeBar: false, showTips: false, typesetMath: false, doubleClick: false };
const MAX_ZOOM = 1e8;
const tooltip = document.querySelector("#tooltip");

function createButton(text, className, onClick) {
  const button = Object.assign(document.createElement("button"), { textContent: text, className });
  button.addEventListener("click", onClick);
  return button;
}

class Figure {
  hiddenNames = new Set();
  // The range of each zoomed axis. The time series of a run share one object.
  zoom = {};
  linkedFigures = [this];

  constructor(element) {
    this.element = element;
    this.plot = element.querySelector(".plot");
    this.charts = JSON.parse(element.querySelector("script").textContent);
    this.chart = this.charts[0];
  }

  async initialize() {
    await Promise.all(this.chart.marks.map(decompressMark));
    this.buildControls();
    await this.draw();
    this.plot.on("plotly_relayout", (change) => {
      for (const name of ["x", "y"]) {
        const isChanged = Object.keys(change).some((key) => key.startsWith(`${name}axis.range`));
        if (isChanged) this.zoom[name] = [...this.plot.layout[`${name}axis`].range];
      }
      this.setZoom(this.zoom.x, this.zoom.y);
    });
    this.plot.on("plotly_doubleclick", () => this.setZoom());
    this.element.querySelector("select")?.addEventListener("change", ({ target }) => {
      this.chart = this.charts[target.selectedIndex];
      this.buildControls();
      this.setZoom();
    });
    if (!this.chart.is_time_series) return;
    for (const type of ["pointermove", "pointerup"]) {
      this.plot.addEventListener(type, (event) => this.showTooltip(event));
    }
    this.plot.addEventListener("pointerleave", (event) => (tooltip.hidden ||= event.pointerType === "mouse"));
  }

  buildControls() {
    const { marks, caption, is_time_series: isTimeSeries, x } = this.chart;
    const entries = marks.flatMap((mark) => {
      if (mark.kind === "Lanes") {
        const usedStates = new Set(mark.state);
        return mark.states.filter((_, state) => usedStates.has(state)).map(([name, colour]) => ({ name, colour }));
      }
      return mark.name ? [mark] : [];
    });
    const buttons = entries.map((entry) => {
      const button = createButton(entry.name, `legendtext ${entry.kind ?? ""} ${entry.style ?? ""}`, () => {
        if (!this.hiddenNames.delete(entry.name)) this.hiddenNames.add(entry.name);
        this.draw();
      });
      return Object.assign(button, { entry });
    });
    this.element.querySelector(".chart-legend").replaceChildren(...buttons);

    const actions = [["zoom in", "+", 0, 0.4], ["zoom out", "\u2212", 0, 2.5], ["earlier", "\u2190", -0.6, 1], ["later", "\u2192", 0.6, 1]];
    const zoomButtons = (isTimeSeries ? actions : []).map(([title, text, shift, scale]) => {
      const button = createButton(text, "", () => {
        const [from, to] = this.zoom.x ?? x.span;
        const [centre, length] = [(from + to) / 2 + shift * (to - from), scale * (to - from)];
        this.setZoom([centre - length / 2, centre + length / 2]);
      });
      return Object.assign(button, { title, ariaLabel: title });
    });
    this.resetButton = createButton("Reset", "reset", () => this.setZoom());
    this.element.querySelector(".zoom").replaceChildren(...zoomButtons, this.resetButton);

    const lanes = marks.find((mark) => mark.bin_count);
    const note = lanes ? ` The page holds this run in ${lanes.bin_count.toLocaleString("en")} bins; --trace is finer.` : "";
    this.element.querySelector("figcaption").textContent = caption + note;
  }

  setZoom(x, y) {
    if (x && this.chart.is_time_series) {
      const end = this.chart.x.span[1];
      const length = Math.min(end, Math.max(x[1] - x[0], end / MAX_ZOOM));
      const start = Math.min(Math.max(0, x[0]), end - length);
      x = [start, start + length];
    }
    Object.assign(this.zoom, { x, y });
    for (const figure of this.linkedFigures) figure.draw();
  }

  draw() {
    for (const button of this.element.querySelectorAll(".legendtext")) {
      button.ariaPressed = !this.hiddenNames.has(button.entry.name);
      button.style.setProperty("--colour", getBoxColour(button.entry, 0));
    }
    this.resetButton.style.visibility = this.zoom.x || this.zoom.y || this.chart.is_time_series ? "" : "hidden";
    const { traces, layout, size } = buildPlot(this.chart, this.element.clientWidth, this.zoom, this.hiddenNames);
    if (this.chart.is_time_series) {
      const canvas = this.element.querySelector("canvas");
      Object.assign(canvas, { hidden: false, width: size.width, height: size.height });
      Object.assign(canvas.style, { left: `${layout.margin.l}px`, top: `${layout.margin.t}px` });
      this.view = buildView(this.chart, this.zoom.x ?? this.chart.x.span, size.width, size.height);
      drawSeries(canvas.getContext("2d"), this.chart, this.view, this.hiddenNames);
    }
    return Plotly.react(this.plot, traces, layout, PLOTLY_CONFIG);
  }

  showTooltip({ clientX, clientY }) {
    const area = this.element.querySelector("canvas").getBoundingClientRect();
    const [x, y] = [clientX - area.left, clientY - area.top];
    const isInside = x >= 0 && x < area.width && y >= 0 && y < area.height;
    const lines = isInside ? describeSeries(this.chart, this.view, this.view.toPoint(x, y), this.hiddenNames) : [];
    Object.assign(tooltip, { textContent: lines.join("\n"), hidden: !lines.length });
    const { width, height } = tooltip.getBoundingClientRect();
    tooltip.style.left = `${Math.max(0, Math.min(clientX + 12, document.body.clientWidth - width - 4))}px`;
    tooltip.style.top = `${clientY > height + 16 ? clientY - height - 12 : clientY + 20}px`;
  }
}
