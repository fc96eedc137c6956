// Draws the plotly figures that come ready in the data, each when it is about to be seen.

import { all, data, element } from "./dom.js";
import { isSelected, onSelection, toggle } from "./selection.js";
import { colourOf, FONT, onTheme } from "./theme.js";
import { hideTip, layerTip, showTip } from "./tooltip.js";

/** Below this width, a figure's `narrow` changes its axes. */
const NARROW = 640;

/** As a blob, plotly is parsed off the main thread while the rest of the page starts. */
const plotlyLoaded = new Promise((onload) => {
  const source = document.getElementById("plotly")?.textContent;
  if (!source) return;
  const blob = new Blob([source], { type: "text/javascript;charset=utf-8" });
  document.head.append(element("script", { src: URL.createObjectURL(blob), onload }));
});

function painted(figure) {
  return JSON.parse(JSON.stringify(figure), (_, value) => (value?.paint ? colourOf(value.paint) : value));
}

function themed(layout) {
  const axis = (own) => ({
    gridcolor: colourOf("--grid"),
    linecolor: colourOf("--line"),
    zeroline: false,
    automargin: true,
    fixedrange: true,
    ticklabelstandoff: 6,
    ...own,
    title: { standoff: 8, font: { size: 12 }, ...own?.title },
  });
  return {
    font: { family: FONT, size: 11, color: colourOf("--muted") },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { t: 8, r: 12, b: 8, l: 8 },
    showlegend: false,
    hovermode: "closest",
    dragmode: false,
    uirevision: true,
    ...layout,
    xaxis: axis({ showline: true, ...layout.xaxis }),
    yaxis: axis(layout.yaxis),
    yaxis2: axis(layout.yaxis2),
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", font: { size: 12 }, ...layout.legend },
  };
}

function outlineSelected(trace, network) {
  const chosen = trace.layers.map((layers) => layers?.some((layer) => isSelected(network, layer)));
  trace.marker.line = {
    color: colourOf("--ink"),
    width: chosen.map((on) => (on ? 2.5 : 0)),
  };
}

/** The chosen points again, as a last trace, so that no other point covers them. */
function raised(trace, network) {
  const chosen = trace.layers.map((layers) => layers?.some((layer) => isSelected(network, layer)));
  const only = (values) => (Array.isArray(values) ? values.filter((_, at) => chosen[at]) : values);
  const picked = (object) =>
    Object.fromEntries(Object.entries(object).map(([key, each]) => [key, only(each)]));
  const marker = { ...picked(trace.marker), opacity: 1, line: { color: colourOf("--ink"), width: 2.5 } };
  return { ...picked(trace), mode: "markers", fill: "none", showlegend: false, marker };
}

export async function plot(node, figure) {
  await plotlyLoaded;
  if (!node.clientWidth) return;
  const { data: traces, layout } = painted({ data: figure.data, layout: figure.layout });
  for (const trace of [...traces]) {
    trace.hoverinfo = "none";
    if (trace.layers && trace.type === "bar") outlineSelected(trace, figure.network);
    else if (trace.layers) traces.push(raised(trace, figure.network));
  }
  if (node.clientWidth < NARROW) {
    for (const [axis, changes] of Object.entries(figure.narrow ?? {})) Object.assign(layout[axis], changes);
  }
  const size = { width: node.clientWidth, height: node.clientHeight };
  return Plotly.react(node, traces, { ...themed(layout), ...size }, { displayModeBar: false });
}

/** The trace and position of the point that is pointed at. Plotly may name one that a chosen point covers. */
function pointedAt(node, { points: [{ data: trace, pointNumber }], event }) {
  const covers = (point) => {
    const { left, right, top, bottom } = point.getBoundingClientRect();
    return (
      event?.clientX >= left && event.clientX <= right && event.clientY >= top && event.clientY <= bottom
    );
  };
  const last = node.data.at(-1);
  const shown = last.layers?.length ? all(".scatterlayer .trace:last-child .point", node) : [];
  const at = shown.findLastIndex(covers);
  return at < 0 ? [trace, pointNumber, event] : [last, at, event];
}

function linkPoints(node, figure) {
  node.on("plotly_hover", (found) => {
    const [trace, at, event] = pointedAt(node, found);
    const lines = trace.tips?.[at] ?? (trace.layers?.[at] && layerTip(figure.network, trace.layers[at][0]));
    if (lines && event) showTip([...lines, trace.notes?.[at]], event);
  });
  node.on("plotly_unhover", hideTip);
  node.on("plotly_click", (found) => {
    const [trace, at] = pointedAt(node, found);
    if (trace.runs) document.dispatchEvent(new CustomEvent("run", { detail: trace.runs[at] }));
    if (trace.layers?.[at]) toggle(figure.network, trace.layers[at], trace.tips?.[at]?.[0], node);
  });
}

function startChart(node, figure) {
  let visible = false;
  let stale = true;
  const refresh = async () => {
    await plotlyLoaded;
    // A task for each chart, so that the page answers between them.
    await new Promise((resume) => setTimeout(resume));
    if (!visible || !stale || !node.clientWidth) return;
    stale = false;
    await plot(node, figure);
    if (node.ariaBusy === "true") linkPoints(node, figure);
    node.ariaBusy = false;
  };
  const invalidate = () => {
    stale = true;
    refresh();
  };
  const look = (entries) => {
    visible = entries.at(-1).isIntersecting;
    refresh();
  };
  new IntersectionObserver(look, { rootMargin: "200px" }).observe(node);
  new ResizeObserver(invalidate).observe(node);
  addEventListener("beforeprint", () => look([{ isIntersecting: true }]));
  onTheme(invalidate);
  if (figure.data.some((trace) => trace.layers)) onSelection(invalidate);
}

export function startCharts() {
  for (const node of all("[data-chart]")) startChart(node, data.charts[node.dataset.chart]);
}
