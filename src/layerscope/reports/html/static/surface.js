// A canvas that is zoomed, panned and pointed at, by mouse, touch or keyboard.

import { element } from "./dom.js";
import { onSelection } from "./selection.js";
import { colourOf, onTheme } from "./theme.js";
import { hideTip, showTip } from "./tooltip.js";

export const ZOOM_STEP = 1.6;
const PAN_STEP = 80;
const CLICK_SLOP = 4;
const TAP_SLOP = 12;

/** Returns a function that asks for `paint(context, width, height)` at the next frame. */
export function repainter(canvas, paint) {
  let waiting = false;
  const frame = () => {
    waiting = false;
    const { clientWidth: width, clientHeight: height } = canvas;
    if (!width) return;
    const [across, down] = [width, height].map((size) => Math.round(size * devicePixelRatio));
    if (canvas.width !== across || canvas.height !== down)
      Object.assign(canvas, { width: across, height: down });
    const context = canvas.getContext("2d");
    context.reset();
    context.scale(devicePixelRatio, devicePixelRatio);
    context.textBaseline = "middle";
    paint(context, width, height);
  };
  const request = () => {
    if (!waiting) requestAnimationFrame(frame);
    waiting = true;
  };
  new ResizeObserver(request).observe(canvas);
  onTheme(request);
  onSelection(request);
  return request;
}

/** `view` has pan(dx, dy), zoom(factor, x, y), fit(), step(direction), tipAt(x, y) and choose(x, y). */
export function steer(canvas, view) {
  steerByPointer(canvas, view);
  canvas.addEventListener("wheel", (event) => onWheel(event, canvas, view), { passive: false });
  canvas.addEventListener("keydown", (event) => onSurfaceKey(event, view));
  for (const type of ["focus", "pointerdown"])
    canvas.addEventListener(type, () => canvas.classList.add("held"));
  canvas.addEventListener("blur", () => canvas.classList.remove("held"));
}

/** The middle of the pointers that are down, and the distance between the first two. */
function gripOf(pointers) {
  const [first, second = first] = pointers.values();
  const apart = Math.hypot(first.x - second.x, first.y - second.y);
  return { x: (first.x + second.x) / 2, y: (first.y + second.y) / 2, apart };
}

/** One pointer drags, or chooses if it hardly moves. Two fingers pinch. */
function steerByPointer(canvas, view) {
  const pointers = new Map();
  let moved = 0;
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    moved = pointers.size ? Infinity : 0;
    pointers.set(event.pointerId, { x: event.clientX, y: event.clientY });
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    const lines = pointers.size ? null : view.tipAt(event.offsetX, event.offsetY);
    canvas.style.cursor = pointers.size ? "grabbing" : lines ? "pointer" : "";
    if (lines) showTip(lines, event);
    else hideTip();
    if (!pointers.has(event.pointerId)) return;
    const before = gripOf(pointers);
    const { x, y, apart } = gripOf(pointers.set(event.pointerId, { x: event.clientX, y: event.clientY }));
    moved += Math.hypot(x - before.x, y - before.y);
    view.pan(x - before.x, y - before.y);
    const { left, top } = canvas.getBoundingClientRect();
    if (apart && before.apart) view.zoom(apart / before.apart, x - left, y - top);
  });
  canvas.addEventListener("pointerup", (event) => {
    const slop = event.pointerType === "touch" ? TAP_SLOP : CLICK_SLOP;
    if (pointers.delete(event.pointerId) && moved < slop) view.choose(event.offsetX, event.offsetY);
  });
  canvas.addEventListener("lostpointercapture", (event) => pointers.delete(event.pointerId));
  canvas.addEventListener("pointerleave", hideTip);
}

/** The wheel scrolls the page, unless Ctrl is held (as in a pinch) or the canvas was entered and not left by Esc. */
function onWheel(event, canvas, view) {
  const sideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
  if (!(sideways || event.ctrlKey || event.metaKey || canvas.classList.contains("held"))) return;
  event.preventDefault();
  hideTip();
  const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 16;
  if (sideways) view.pan(-event.deltaX * pixels, 0);
  else view.zoom(Math.exp((-event.deltaY * pixels) / 300), event.offsetX, event.offsetY);
}

function onSurfaceKey(event, view) {
  const actions = [
    [["+", "=", "w"], () => view.zoom(ZOOM_STEP)],
    [["-", "s"], () => view.zoom(1 / ZOOM_STEP)],
    [["ArrowLeft", "a"], () => view.pan(PAN_STEP, 0)],
    [["ArrowRight", "d"], () => view.pan(-PAN_STEP, 0)],
    [["ArrowUp"], () => view.pan(0, PAN_STEP)],
    [["ArrowDown"], () => view.pan(0, -PAN_STEP)],
    [["0"], () => view.fit()],
    [["n"], () => view.step(1)],
    [["p"], () => view.step(-1)],
    [["Escape"], () => event.target.classList.remove("held")],
  ];
  const action = actions.find(([keys]) => keys.includes(event.key));
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action[1]();
}

/** Text that does not fit loses its start, since layers differ mostly at the end, or else its end. */
export function fitText(context, text, room, keepStart = false) {
  const width = context.measureText(text).width;
  if (width <= room) return text;
  const keep = Math.floor((text.length * (room - 14)) / width);
  if (keep < 5) return "";
  return keepStart ? `${text.slice(0, keep)}…` : `…${text.slice(-keep)}`;
}

export function hatching(context) {
  const tile = element("canvas", { width: 7, height: 7 });
  const pen = tile.getContext("2d");
  pen.strokeStyle = colourOf("--hatch");
  pen.stroke(new Path2D("M-1 8L8-1M-1 1L1-1M6 8L8 6"));
  return context.createPattern(tile, "repeat");
}
