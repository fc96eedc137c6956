// Paints the timeline. The work of a frame grows with the pixels across, not with the number of spans.

import { clamp } from "./dom.js";
import { isSelected, selection } from "./selection.js";
import { fitText, hatching } from "./surface.js";
import { colourOf, FONT } from "./theme.js";

export const ROW_HEIGHT = 24;
const SLIVER = 3;
const NARROWEST_STEP = 2;

/** The position of the first value that is above `limit`. */
export function firstAbove(sorted, limit, from = 0) {
  let [low, high] = [from, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] > limit) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** A time in microseconds, spelled finely enough to tell apart two that are `step` apart. */
export function spellTime(time, step = 10 ** Math.floor(Math.log10(time || 1) - 2)) {
  const size = Math.max(Math.abs(time), step);
  const [unit, scale] = size >= 1e6 ? ["s", 1e6] : size >= 1e3 ? ["ms", 1e3] : ["µs", 1];
  const digits = Math.max(0, Math.ceil(-Math.log10(Math.max(step, 1e-3) / scale) - 1e-9));
  return `${(time / scale).toFixed(digits)} ${unit}`;
}

function ticksOf({ from, span }, width) {
  const rough = (span * 80) / width;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((each) => each * power >= rough);
  const first = Math.ceil(Math.max(from, 0) / step);
  const count = Math.floor((from + span) / step) - first + 1;
  return Array.from({ length: Math.max(count, 0) }, (_, at) => {
    const time = (first + at) * step;
    return { x: Math.round(((time - from) / span) * width), text: time ? spellTime(time, step) : "0" };
  });
}

export function paintAxis(context, width, height, range) {
  context.font = `11px ${FONT}`;
  for (const { x, text } of ticksOf(range, width)) {
    context.fillStyle = colourOf("--line");
    context.fillRect(x, 6, 1, height);
    context.fillStyle = colourOf("--muted");
    if (x + context.measureText(text).width + 5 < width) context.fillText(text, x + 5, height / 2 + 1);
  }
}

export function paintOverview(context, width, height, { activity, length }, { from, span }) {
  const edge = (at) => Math.round((at * width) / activity.length);
  context.fillStyle = colourOf("--edge");
  activity.forEach((size, at) => {
    if (size)
      context.fillRect(edge(at), height, edge(at + 1) - edge(at) || 1, -Math.ceil(size * (height - 4)));
  });
  const across = clamp((span / length) * width, 3, width);
  const left = clamp((from / length) * width, 0, width - across);
  context.fillStyle = context.strokeStyle = colourOf("--accent");
  context.strokeRect(left + 0.5, 0.5, across - 1, height - 1);
  context.globalAlpha = 0.14;
  context.fillRect(left, 0, across, height);
}

export function paintLanes(context, width, height, lanes, { names, laidOut }, range) {
  context.fillStyle = colourOf("--grid");
  for (const { x } of ticksOf(range, width)) context.fillRect(x, 0, 1, height);
  context.font = `11px ${FONT}`;
  const hatch = laidOut && hatching(context);
  for (const lane of lanes) {
    if (lane.counter) paintCounter(context, width, lane, range);
    else paintRow(context, width, lane, names, range, hatch);
  }
}

/** The spans in view, in whole pixels. Slivers of one name that touch become one `crowd`. */
function boxesOf(row, width, { from, span }) {
  const scale = width / span;
  const boxes = [];
  let at = firstAbove(row.reach, from);
  while (at < row.start.length && row.start[at] < from + span) {
    const left = Math.max(Math.floor((row.start[at] - from) * scale), -4);
    const end = Math.min(Math.floor((row.start[at] + row.duration[at] - from) * scale), width + 4);
    const right = Math.max(end, left + 1);
    const [id, crowd, last] = [row.name[at], right - left <= SLIVER, boxes.at(-1)];
    if (crowd && last?.crowd && last.id === id && last.right >= left) last.right = right;
    else boxes.push({ left, right: crowd ? right : right - 1, id, crowd });
    // Whatever else ends within this pixel could not be seen.
    at = firstAbove(row.reach, from + right / scale, at + 1);
  }
  return boxes;
}

function paintRow(context, width, row, names, range, hatch) {
  const outlines = new Path2D();
  for (const { left, right, id, crowd } of boxesOf(row, width, range)) {
    const name = names[id];
    const box = [left, row.top + 1, right - left, ROW_HEIGHT - 2];
    const chosen = isSelected(name.network, name.layer);
    context.globalAlpha = selection.layers.size && name.isLayer && !chosen ? 0.35 : 1;
    context.fillStyle = colourOf(name.colour);
    context.fillRect(...box);
    if (crowd) continue;
    paintDetail(context, box, name, hatch);
    if (chosen) outlines.rect(...box);
  }
  context.globalAlpha = 1;
  context.strokeStyle = colourOf("--ink");
  context.lineWidth = 1.5;
  context.stroke(outlines);
}

function paintDetail(context, box, name, hatch) {
  const [left, top, across, down] = box;
  if (name.laidOut) {
    context.fillStyle = hatch;
    context.fillRect(...box);
  }
  if (across < 34) return;
  context.fillStyle = colourOf(name.isLayer ? "--on-op" : "--ink");
  context.fillText(
    fitText(context, name.text, across - 10, name.kind !== "Module" && !name.isLayer),
    Math.max(left, 0) + 5,
    top + down / 2 + 0.5,
  );
}

/**
 * The stretches of equal height in view, as [left, right, sample]. Samples that share a step give their highest.
 * A delta covers the time before its sample; any other value holds until the next.
 */
function stepsOf({ counter, time, value }, width, { from, span }) {
  if (from > time.at(-1) || from + span < time[0]) return [];
  const first = Math.max(firstAbove(time, from) - 1, 0);
  const last = Math.min(firstAbove(time, from + span), time.length - 1);
  const x = (at) => clamp(((time[clamp(at, 0, last)] - from) / span) * width, -2, width + 2);
  const lead = counter.delta ? 0 : 1;
  const steps = [];
  for (let at = first; at <= last; ) {
    const left = steps.at(-1)?.[1] ?? Math.floor(x(at + lead - 1));
    const right = Math.max(Math.floor(x(at + lead)), left + NARROWEST_STEP);
    let peak = at++;
    for (; at <= last && x(at + lead) < right; at++) if (value[at] > value[peak]) peak = at;
    steps.push([left, right, peak]);
  }
  return steps;
}

/** Whole pixels and one colour at a time: without a GPU, anything else is too slow for this many steps. */
function paintCounter(context, width, lane, range) {
  const { counter, value, top, height } = lane;
  const scale = (height - 8) / (counter.high - counter.low || 1);
  const y = (level) => Math.round(top + height - 4 - (level - counter.low) * scale);
  const steps = stepsOf(lane, width, range);
  context.fillStyle = colourOf("--counter-area");
  for (const [left, right, at] of steps) context.fillRect(left, y(0), right - left, y(value[at]) - y(0));
  context.fillStyle = colourOf("--counter");
  for (const [left, right, at] of steps) context.fillRect(left, y(value[at]), right - left, 1);
  context.fillStyle = colourOf("--muted");
  let written;
  for (const [left, right, at] of steps) {
    if (right - left <= 70 || counter.readings[at] === written) continue;
    written = counter.readings[at];
    const level = y(value[at]);
    context.fillText(written, Math.max(left, 0) + 5, level + (level < top + height / 2 ? 9 : -7));
  }
}
