// Zooms the flame graph, which comes as HTML, and links its layers to the other views.

import { all } from "./dom.js";
import { isSelected, onSelection, toggle } from "./selection.js";
import { hideTip, showTip } from "./tooltip.js";

export function startFlameGraph(root) {
  const [graph, reset] = [".flame", "[data-action=fit]"].map((each) => root.querySelector(each));
  const layerFrames = new Map(
    all("[data-members]", graph).map((frame) => [frame, JSON.parse(frame.dataset.members)]),
  );
  const nameOf = (frame) => frame.querySelector("span").textContent;
  const zoomTo = (frame) => {
    const [from, span] = ["--start", "--width"].map((name) => frame?.style.getPropertyValue(name) ?? "");
    graph.style.setProperty("--from", from);
    graph.style.setProperty("--span", span);
  };
  reset.addEventListener("click", () => zoomTo(null));
  graph.addEventListener("click", ({ target }) => {
    const frame = target.closest("button");
    if (layerFrames.has(frame)) toggle(frame.dataset.of, layerFrames.get(frame), nameOf(frame));
    else zoomTo(frame);
  });
  graph.addEventListener("pointermove", (event) => {
    const frame = event.target.closest("button");
    if (frame) showTip([nameOf(frame), ...frame.dataset.tip.split("\n")], event);
    else hideTip();
  });
  graph.addEventListener("pointerleave", hideTip);
  onSelection(() => {
    for (const [frame, layers] of layerFrames)
      frame.ariaPressed = layers.some((layer) => isSelected(frame.dataset.of, layer));
  });
}
