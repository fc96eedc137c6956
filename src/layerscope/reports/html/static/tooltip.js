import { clamp, element } from "./dom.js";
import { viewOf } from "./selection.js";

const tip = document.getElementById("tip");

/** The first line is the title. */
export function showTip(lines, { clientX, clientY }) {
  tip.replaceChildren(...lines.filter(Boolean).map((line) => element("div", {}, line)));
  tip.hidden = false;
  const { width, height } = tip.getBoundingClientRect();
  const left = clamp(clientX + 14, 4, document.documentElement.clientWidth - width - 4);
  const top = clientY + height + 24 > innerHeight ? clientY - height - 12 : clientY + 18;
  tip.style.translate = `${left}px ${top}px`;
}

export function hideTip() {
  tip.hidden = true;
}

export function layerTip(network, index) {
  const layer = viewOf(network).layers[index];
  return [layer.label, layer.op, `${layer.time} · ${layer.share}`];
}

addEventListener("scroll", hideTip, { passive: true, capture: true });
