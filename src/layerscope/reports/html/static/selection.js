// The chosen layers, which every view shows. `origin` is the view in which they were chosen.

import { data } from "./dom.js";

const shownViews = new Map();

/** A network's `layers` and `tables`, for the shape group of it that was shown last. */
export function viewOf(network) {
  return shownViews.get(Number(network)) ?? data.networks[network];
}

export function setView(network, view) {
  shownViews.set(network, view);
}

export const selection = { network: null, layers: new Set(), title: "", origin: null };

/** The timeline and the flame graph hold every network's layers, but the other views show one network. */
export function askForNetwork(network) {
  document.dispatchEvent(new CustomEvent("network", { detail: Number(network) }));
}

export function select(network, layers, title = "", origin = null) {
  const chosen = new Set(layers);
  if (chosen.size) askForNetwork(network);
  Object.assign(selection, { network: Number(network), layers: chosen, title, origin });
  document.dispatchEvent(new Event("selection"));
}

export function clearSelection() {
  select(selection.network, []);
}

export function isSelected(network, layer) {
  return selection.network === Number(network) && selection.layers.has(layer);
}

export function isExactly(network, layers) {
  return layers.length === selection.layers.size && layers.every((layer) => isSelected(network, layer));
}

/** Choosing the same thing again lets go of it. */
export function toggle(network, layers, title, origin) {
  select(network, isExactly(network, layers) ? [] : layers, title, origin);
}

export function onSelection(listener) {
  document.addEventListener("selection", listener);
}

addEventListener("keydown", (event) => event.key === "Escape" && clearSelection());
