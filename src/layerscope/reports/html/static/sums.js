// Adds up the layers of a search or a selection. Python cannot, since there is no end to the possible sets.

import { viewOf } from "./selection.js";

/** These three spell figures as their namesakes in formats/wording.py do. */
function significant(value) {
  const size = Math.abs(Number(value.toPrecision(3)));
  if (size && size < 0.01) return String(Number(value.toPrecision(2)));
  const digits = size >= 100 || !size ? 0 : size >= 10 ? 1 : 2;
  return Number(value.toFixed(digits)).toLocaleString("en", { minimumFractionDigits: digits });
}

function duration(time) {
  const size = Math.abs(time);
  if (size < 999.5) return `${significant(Number(time.toFixed(2)))} µs`;
  return size < 999_500 ? `${significant(time / 1e3)} ms` : `${significant(time / 1e6)} s`;
}

function quantity(value) {
  const prefixes = { T: 1e12, G: 1e9, M: 1e6, k: 1e3 };
  const prefix = value >= 1e5 && Object.keys(prefixes).find((each) => value >= prefixes[each]);
  return prefix ? `${significant(value / prefixes[prefix])} ${prefix}` : counted(value);
}

export function counted(count, noun = "") {
  const text = Math.round(count).toLocaleString("en");
  return noun ? `${text} ${noun}${count === 1 ? "" : "s"}` : text;
}

function knownSum(values) {
  const known = values.filter((value) => value !== null);
  return known.length ? known.reduce((a, b) => a + b) : null;
}

/** By column of the layer table: `keys` are the figures, null where unknown, and `cells` their text. */
export function sumsOf(network, indices) {
  const { layers, ticks } = viewOf(network);
  const addends = indices.map((index) => layers[index].addends);
  const sum = (rows, at) => knownSum(rows.map((each) => each[at]));
  const [time, measured, share, macs] = [0, 1, 2, 3].map((at) => sum(addends, at));
  const rated = addends.filter((each) => each[4] !== null);
  const rate = sum(rated, 4) ? sum(rated, 3) / sum(rated, 0) / 1000 : null;
  const rough = indices.every((index) => layers[index].time.startsWith("~")) ? "~" : "";
  const spelled = (value, spell) => (value === null ? "–" : spell(value));
  return {
    keys: { kind: indices.length, time, measured, share, macs, rate },
    cells: {
      kind: counted(indices.length),
      time: spelled(time, ticks ? counted : (value) => rough + duration(value)),
      measured: spelled(measured, duration),
      share: spelled(share, (value) => `${(value * 100).toFixed(1)}%`),
      macs: macs === 0 ? "" : spelled(macs, quantity),
      rate: rate ? significant(rate) : "",
    },
  };
}

/** Such as "30 layers · 1.20 ms · 21.6%". A comparison's layers are only counted. */
export function totalOf(network, indices) {
  const { layers, ticks } = viewOf(network);
  const count = counted(indices.length, "layer");
  if (!layers[indices[0]].addends) return count;
  const { time, share } = sumsOf(network, indices).cells;
  return `${count} · ${time}${ticks ? ` ${ticks}` : ""} · ${share}`;
}
