// The timeline's lanes, the stretch of time in view, and what pointing and choosing do.

import { all, clamp, element, onActions } from "./dom.js";
import { askForNetwork, clearSelection, isSelected, select, selection, toggle } from "./selection.js";
import { repainter, steer, ZOOM_STEP } from "./surface.js";
import { firstAbove, paintAxis, paintLanes, paintOverview, ROW_HEIGHT, spellTime } from "./timeline_paint.js";

const COUNTER_HEIGHT = 38;
const TRACK_PADDING = 7;
const NARROWEST_US = 0.05;
const MARGIN = 0.02;

function unpack(text, Type) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = letters.charCodeAt(at);
  return new Type(bytes.buffer);
}

/** `reach` is the latest end so far, which unlike the ends is sorted. An instant is given a tiny length. */
function rowLane(row, top) {
  const [start, duration] = [row.start, row.duration].map((each) => unpack(each, Float64Array));
  const reach = start.map((each, at) => each + Math.max(duration[at], 1e-4));
  for (let at = 1; at < reach.length; at++) reach[at] = Math.max(reach[at], reach[at - 1]);
  return { start, duration, reach, name: unpack(row.name, Uint32Array), top, height: ROW_HEIGHT };
}

function laneLabel(height, name, detail = "") {
  const label = element(
    "div",
    { title: `${name} ${detail}` },
    element("b", {}, name),
    element("small", {}, detail),
  );
  label.style.height = `${height}px`;
  return label;
}

export class Timeline {
  constructor(root, timeline) {
    Object.assign(this, {
      root,
      timeline,
      lanes: [],
      trackTops: new Map(),
      range: { from: 0, span: timeline.length },
    });
    this.canvas = root.querySelector(".lanes canvas");
    this.addLanes();
    const [overview, axis] = [".overview", ".axis"].map((each) => root.querySelector(each));
    this.repaints = [
      repainter(this.canvas, (...frame) => paintLanes(...frame, this.lanes, timeline, this.range)),
      repainter(axis, (...frame) => paintAxis(...frame, this.range)),
      repainter(overview, (...frame) => paintOverview(...frame, timeline, this.range)),
    ];
    steer(this.canvas, this);
    this.steerByOverview(overview);
    onActions(root, {
      in: () => this.zoom(ZOOM_STEP),
      out: () => this.zoom(1 / ZOOM_STEP),
      fit: () => this.fit(),
      landmark: (button) => this.focusOn(this.landmarks[button.value]),
    });
    document.addEventListener("run", ({ detail: [start, ...rest] }) =>
      this.visit([start - timeline.origin, ...rest]),
    );
  }

  addLanes() {
    const labels = this.root.querySelector(".lanes .labels");
    let top = 0;
    for (const { name, detail, ids, rows } of this.timeline.tracks) {
      this.lanes.push(...rows.map((row, at) => rowLane(row, top + TRACK_PADDING + at * ROW_HEIGHT)));
      const height = rows.length * ROW_HEIGHT + 2 * TRACK_PADDING;
      labels.append(laneLabel(height, name, detail));
      for (const id of ids) this.trackTops.set(id, top);
      top += height;
    }
    for (const counter of this.timeline.counters) {
      const [time, value] = [counter.time, counter.value].map((each) => unpack(each, Float64Array));
      const height = counter.quiet ? ROW_HEIGHT : COUNTER_HEIGHT;
      this.lanes.push({ counter, time, value, top, height });
      labels.append(laneLabel(height, counter.name, counter.quiet ? "" : counter.range));
      top += height;
    }
    this.canvas.style.height = `${top}px`;
  }

  steerByOverview(overview) {
    const centre = (event) => {
      if (event.buttons !== 1) return;
      overview.setPointerCapture(event.pointerId);
      const { span } = this.range;
      this.look((event.offsetX / overview.clientWidth) * this.timeline.length - span / 2, span);
    };
    overview.addEventListener("pointerdown", centre);
    overview.addEventListener("pointermove", centre);
  }

  offerLandmarks(viewKey) {
    this.landmarks = this.timeline.landmarks[viewKey] ?? {};
    for (const button of all("[data-action=landmark]", this.root))
      button.hidden = !this.landmarks[button.value];
  }

  /** The whole capture is too dense to show where one inference's time goes. */
  showTypical() {
    if (this.landmarks.Typical) this.focusOn(this.landmarks.Typical);
    else this.fit();
  }

  /** Fills the view with a span, and scrolls the lanes to its track. */
  focusOn([start, duration, track]) {
    this.frame(start, duration);
    this.scrollLanesTo(this.trackTops.get(track));
  }

  scrollLanesTo(top) {
    const lanes = this.canvas.closest(".lanes");
    if (top < lanes.scrollTop || top > lanes.scrollTop + lanes.clientHeight / 2) lanes.scrollTop = top;
  }

  /** The same, for a span that was chosen elsewhere on the page. */
  visit(span) {
    this.root.scrollIntoView();
    this.focusOn(span);
    this.canvas.focus({ preventScroll: true });
    this.canvas.classList.remove("held");
  }

  look(from, span) {
    const { length } = this.timeline;
    const width = clamp(span, NARROWEST_US, Math.max(length * (1 + 2 * MARGIN), NARROWEST_US));
    this.range = { from: clamp(from, -width * MARGIN, length - width * (1 - MARGIN)), span: width };
    const start = spellTime(Math.max(this.range.from, 0), width / 100);
    this.root.querySelector("output").textContent = `${spellTime(width)} from ${start}`;
    for (const repaint of this.repaints) repaint();
  }

  frame(start, duration) {
    this.look(start - duration * MARGIN, duration * (1 + 2 * MARGIN));
  }

  fit() {
    this.frame(0, this.timeline.length);
  }

  pan(dx, dy) {
    this.look(this.range.from - (dx / this.canvas.clientWidth) * this.range.span, this.range.span);
    this.canvas.closest(".lanes").scrollTop -= dy;
  }

  zoom(factor, x = this.canvas.clientWidth / 2) {
    const span = Math.max(this.range.span / factor, NARROWEST_US);
    this.look(this.timeAt(x) - (x / this.canvas.clientWidth) * span, span);
  }

  timeAt(x) {
    return this.range.from + (x / this.canvas.clientWidth) * this.range.span;
  }

  laneAt(y) {
    return this.lanes.find(({ top, height }) => y >= top && y < top + height);
  }

  /** What is under the pointer, or else within two pixels of it. */
  spanAt(x, y) {
    const row = this.laneAt(y);
    for (const slack of row?.reach ? [0, 2] : []) {
      const at = firstAbove(row.reach, this.timeAt(x - slack));
      if (row.start[at] <= this.timeAt(x + slack)) {
        return { ...this.timeline.names[row.name[at]], start: row.start[at], duration: row.duration[at] };
      }
    }
    return null;
  }

  tipAt(x, y) {
    const { counter, time } = this.laneAt(y) ?? {};
    if (counter) {
      // Nothing is known of a counter before its first sample or after its last, when its process may be gone.
      if (this.timeAt(x - 2) > time.at(-1) || this.timeAt(x + 2) < time[0]) return null;
      const at = firstAbove(time, this.timeAt(x)) - (counter.delta ? 0 : 1);
      const reading = counter.readings[at];
      return reading && [counter.name, counter.category, `${reading} ${counter.units}`];
    }
    const span = this.spanAt(x, y);
    if (!span) return null;
    const when = span.laidOut
      ? "laid out from its duration"
      : `at ${spellTime(span.start, this.range.span / 1000)}`;
    return [span.text, span.kind, `${spellTime(span.duration)}, ${when}`];
  }

  choose(x, y) {
    const span = this.spanAt(x, y);
    if (!span) clearSelection();
    else if ("layer" in span) toggle(span.network, [span.layer], "", this);
    else {
      if ("network" in span) askForNetwork(span.network);
      this.frame(span.start, span.duration);
    }
  }

  /** The call that is nearest the middle of the view, of a layer that passes the test. */
  nearestCall(test) {
    const middle = this.range.from + this.range.span / 2;
    const wanted = this.timeline.names.map((name) => "layer" in name && test(name));
    let best = null;
    for (const row of this.lanes) {
      row.name?.forEach((name, at) => {
        if (!wanted[name]) return;
        const distance = Math.abs(row.start[at] + row.duration[at] / 2 - middle);
        if (!best || distance < best.distance) best = { row, at, distance };
      });
    }
    return best;
  }

  selectedCall() {
    return this.nearestCall((name) => isSelected(name.network, name.layer));
  }

  /** Brings the chosen layer into view, large enough to see. */
  reveal(call = this.selectedCall()) {
    if (!call) return;
    const [start, duration] = [call.row.start[call.at], call.row.duration[call.at]];
    const span = clamp(this.range.span, duration * 1.1, Math.max(duration * 60, 1));
    this.look(start + duration / 2 - span / 2, span);
    this.scrollLanesTo(Math.max(call.row.top - 3 * ROW_HEIGHT - TRACK_PADDING, 0));
  }

  step(direction) {
    const current = selection.layers.size ? this.selectedCall() : null;
    const call = current ? { ...current, at: current.at + direction } : this.nearestCall(() => true);
    const name = this.timeline.names[call?.row.name[call.at]];
    if (!name) return;
    select(name.network, [name.layer], "", this);
    this.reveal(call);
  }
}
