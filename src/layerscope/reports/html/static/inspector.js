// The panel that describes the chosen layer, or lists the chosen layers.

import { plot } from "./charts.js";
import { all, element, onActions, swatch } from "./dom.js";
import { clearSelection, onSelection, select, selection, viewOf } from "./selection.js";
import { totalOf } from "./sums.js";
import { onTheme } from "./theme.js";

const MOST_LISTED = 200;
const FINGER = 24;

function factList(facts) {
  const pairs = Object.entries(facts).flatMap(([label, lines]) => [
    element("dt", {}, label),
    element("dd", {}, ...lines.map((line) => element("div", {}, line))),
  ]);
  return element("dl", { className: "facts" }, ...pairs);
}

function spreadFigure({ first, step, unit, counts }, colour) {
  return {
    data: [
      {
        type: "bar",
        x0: first,
        dx: step,
        y: counts,
        marker: { color: { paint: colour }, line: { width: 0 } },
      },
    ],
    layout: {
      bargap: 0.1,
      xaxis: { ticksuffix: ` ${unit}`, showgrid: false, nticks: 5 },
      yaxis: { visible: false },
    },
  };
}

function memberList({ layers, tables }) {
  const slowestFirst = tables?.layer.rows.map((row) => row.layers[0]) ?? [...selection.layers];
  const members = slowestFirst.filter((index) => selection.layers.has(index));
  const buttons = members.slice(0, MOST_LISTED).map((index) => {
    const { colour, label, time, share } = layers[index];
    const onclick = () => select(selection.network, [index]);
    const figures = element("small", {}, `${time} · ${share}`);
    return element(
      "button",
      { type: "button", onclick },
      swatch(colour),
      element("span", {}, label),
      figures,
    );
  });
  const rest = members.length > MOST_LISTED ? [`and ${members.length - MOST_LISTED} more`] : [];
  return element("div", { className: "members" }, ...buttons, ...rest);
}

/** The panel's content is replaced at each choice, which would drop the keyboard's focus. */
function keepFocus(panel, redraw) {
  let cameFrom = null;
  return () => {
    const hadFocus = panel.contains(document.activeElement);
    if (!hadFocus) cameFrom = document.activeElement;
    redraw();
    if (!hadFocus) return;
    if (panel.hidden) {
      const row = all("tbody tr[tabindex='0']").find((each) => each.offsetParent);
      (cameFrom?.offsetParent ? cameFrom : row)?.focus({ preventScroll: true });
    } else if (!panel.contains(document.activeElement)) panel.querySelector("h2").focus();
  };
}

/** On a small screen the panel can open over what was just chosen, so the page is scrolled clear of it. */
function keepChoiceInSight(panel) {
  let pointedAt = null;
  addEventListener(
    "pointerdown",
    (event) => {
      pointedAt = panel.contains(event.target) ? null : event.pageY + FINGER;
    },
    true,
  );
  addEventListener(
    "keydown",
    () => {
      pointedAt = null;
    },
    true,
  );
  onSelection(() => {
    const row = document.activeElement.closest("main tr, main button");
    const bottom = row?.getBoundingClientRect().bottom ?? (pointedAt ?? 0) - scrollY;
    const covered = Math.min(bottom, innerHeight) - panel.getBoundingClientRect().top;
    if (!panel.hidden && covered > 0 && bottom < innerHeight + FINGER) scrollBy(0, covered + FINGER);
    pointedAt = null;
  });
}

export function startInspector(showIn) {
  const panel = document.getElementById("inspector");
  const [title, summary, facts, figure] = ["h2", ".summary", ".details", "figure"].map((each) =>
    panel.querySelector(each),
  );
  const show = keepFocus(panel, () => {
    panel.hidden = !selection.layers.size;
    document.documentElement.classList.toggle("inspecting", !panel.hidden);
    if (panel.hidden) return;
    const view = viewOf(selection.network);
    const line = (...parts) => [...parts, view.label].filter(Boolean).join(" · ");
    const layer = selection.layers.size === 1 ? view.layers[[...selection.layers][0]] : null;
    figure.hidden = !layer?.spread;
    if (!layer) {
      title.replaceChildren(selection.title);
      summary.textContent = line(totalOf(selection.network, [...selection.layers]));
      facts.replaceChildren(memberList(view));
      return;
    }
    title.replaceChildren(swatch(layer.colour), layer.label);
    summary.textContent = line(layer.op, layer.time, layer.share);
    facts.replaceChildren(factList(layer.identity), factList(layer.figures));
    if (!layer.spread) return;
    figure.querySelector("figcaption").textContent = layer.spread.caption;
    plot(figure.querySelector("div"), spreadFigure(layer.spread, layer.colour));
  });
  onSelection(show);
  keepChoiceInSight(panel);
  onTheme(show);
  addEventListener("resize", show);
  onActions(panel, { close: clearSelection, ...showIn });
}
