// Starts a report's views, and keeps them, their controls and the address in agreement.

import { addressOf, readAddress } from "./address.js";
import { startCharts } from "./charts.js";
import { all, data } from "./dom.js";
import { startFlameGraph } from "./flame.js";
import { Graph } from "./graph.js";
import { startInspector } from "./inspector.js";
import { LayerTable } from "./layer_table.js";
import { startModuleMap } from "./module_map.js";
import { isExactly, onSelection, select, selection, setView, toggle } from "./selection.js";
import { Timeline } from "./timeline.js";

const GROUPINGS = ["layer", "op", "source", "module", "backend", "role"];
const ALL_RUNS = "all";

const picker = document.getElementById("network");
const timeline = data.timeline && new Timeline(document.getElementById("timeline"), data.timeline);
/** By key. A view is a network over all its runs or over one shape group, and starts when first shown. */
const startedViews = new Map();
/** All text, as in the address. Empty stands for the default. */
const BLANK = { section: "", network: "", shape: "", by: "", depth: "", search: "", layer: "" };
const state = { ...BLANK };
let shown = null;

function startView(network, group) {
  const { layers, graph, removed } = data.networks[network];
  const view = { ...group, network, graph, removed };
  view.layers = layers.map((layer, index) => ({ ...layer, ...group.figures[index] }));
  const part = (selector) => document.querySelector(`[data-view="${group.key}"] ${selector}`);
  if (view.tables) view.layerTable = new LayerTable(part(".table"), network, view.tables, data.top, change);
  if (graph) view.graphView = new Graph(part(".graph"), view);
  if (part(".modules")) startModuleMap(part(".modules"), network);
  startedViews.set(group.key, view);
  return view;
}

/** An address may be mistyped or meant for another report, so anything unknown gives the default. */
function wantedView() {
  const network = Object.hasOwn(data.networks, state.network) ? Number(state.network) : data.first;
  const { groups, opening } = data.networks[network];
  const named = (label) => groups.find((each) => each.label === label);
  const group = (state.shape && named(state.shape === ALL_RUNS ? "" : state.shape)) || named(opening);
  return startedViews.get(group.key) ?? startView(network, group);
}

function showView(view) {
  shown = view;
  setView(view.network, view);
  for (const part of all("[data-network]")) {
    const { network, view: key = view.key } = part.dataset;
    part.hidden = Number(network) !== view.network || key !== view.key;
  }
  for (const section of all("main > .optional-section"))
    section.hidden = !all(":scope > :not([hidden])", section).length;
  for (const link of all(".top nav a")) link.hidden = document.getElementById(link.dataset.section).hidden;
  document.querySelector("#inspector [data-action=graph]").hidden = !view.graphView;
  timeline?.offerLandmarks(view.key);
}

function showControls() {
  if (picker) picker.value = shown.network;
  for (const menu of all("select.shape:not([hidden])")) menu.value = shown.label || ALL_RUNS;
  shown.layerTable?.show({ ...state, by: GROUPINGS.includes(state.by) ? state.by : data.by });
}

function remember() {
  for (const link of all(".top nav a")) link.href = addressOf({ ...state, section: link.dataset.section });
  const address = addressOf(state);
  if (address !== (location.hash || "#"))
    history.replaceState(null, "", location.href.split("#")[0] + address);
}

/** `stay` leaves the timeline where it is, for a change that was made there. */
function change(changes, { stay = false } = {}) {
  Object.assign(state, changes);
  const [view, before] = [wantedView(), shown];
  if (view !== before) showView(view);
  showControls();
  if (view !== before) {
    // The same layers stay chosen in another shape group, where their figures differ.
    select(view.network, selection.network === view.network ? selection.layers : [], selection.title);
    if (!stay) timeline?.showTypical();
  }
  remember();
}

function switchNetwork(network, options) {
  if (network !== shown.network) change({ network: String(network), shape: "" }, options);
}

function followAddress(scroll = true) {
  const { layer = "", ...rest } = readAddress();
  for (const name of Object.keys(BLANK)) state[name] = rest[name] ?? "";
  if (data.first !== null) {
    change({});
    if (/^\d+$/.test(layer) && shown.layers[layer - 1]) select(shown.network, [layer - 1]);
    else if (selection.layers.size === 1) select(shown.network, []);
  }
  if (scroll) document.getElementById(state.section)?.scrollIntoView();
}

function chooseFromButton(button) {
  const { layers, title, shape } = button.dataset;
  // A finding's figures are those of its shape group.
  if (data.networks[shown.network].groups.some((each) => each.label === shape)) change({ shape });
  toggle(shown.network, JSON.parse(layers), title);
}

function showIn(view) {
  view.root.scrollIntoView();
  view.reveal();
  view.canvas.focus({ preventScroll: true });
}

/** Marks the ends of the menu beyond which there are more links. */
function hintAtOverflow(menu) {
  const hint = () => {
    menu.classList.toggle("more-before", menu.scrollLeft > 1);
    menu.classList.toggle("more-after", menu.scrollLeft + menu.clientWidth < menu.scrollWidth - 1);
  };
  menu.addEventListener("scroll", hint);
  new ResizeObserver(hint).observe(menu);
}

document.addEventListener("network", ({ detail: network }) => switchNetwork(network, { stay: true }));
onSelection(() => {
  if (!shown) return;
  for (const button of all(`[data-view="${shown.key}"] [data-layers]`))
    button.ariaPressed = isExactly(shown.network, JSON.parse(button.dataset.layers));
  state.layer = selection.layers.size === 1 ? String([...selection.layers][0] + 1) : "";
  remember();
});
document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-layers], [data-scope]");
  if (button?.dataset.layers) chooseFromButton(button);
  else if (button) timeline.visit(data.timeline.slowestScopes[button.dataset.scope]);
});
picker?.addEventListener("change", () => switchNetwork(Number(picker.value)));
for (const menu of all("select.shape")) menu.addEventListener("change", () => change({ shape: menu.value }));
addEventListener("hashchange", () => followAddress());
// A browser may put its own memory of the controls back, after this script has run.
addEventListener("pageshow", () => shown && setTimeout(showControls));

startInspector({ timeline: () => showIn(timeline), graph: () => showIn(shown.graphView) });
startCharts();
for (const root of all("#program")) startFlameGraph(root);
timeline?.offerLandmarks(null);
timeline?.fit();
followAddress(performance.getEntriesByType("navigation")[0]?.type === "navigate");
hintAtOverflow(document.querySelector(".top nav"));
