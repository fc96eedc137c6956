// Draws the graph, which comes laid out, with more detail the closer the view.

import { clamp, onActions } from "./dom.js";
import { clearSelection, isSelected, onSelection, select, selection, toggle } from "./selection.js";
import { fitText, repainter, steer, ZOOM_STEP } from "./surface.js";
import { colourOf, FONT } from "./theme.js";
import { layerTip } from "./tooltip.js";

const PADDING = 36;
const CLOSEST = 2;
const SHOWS_NAMES = 0.7;
const SHOWS_OPERATORS = 0.36;
const DARK_HEAT = 4;

export class Graph {
  constructor(root, { network, graph, heat, layers }) {
    Object.assign(this, {
      root,
      network,
      graph,
      heat,
      layers,
      camera: null,
      canvas: root.querySelector("canvas"),
    });
    this.repaint = repainter(this.canvas, (...frame) => this.paint(...frame));
    steer(this.canvas, this);
    onActions(root, {
      in: () => this.zoom(ZOOM_STEP),
      out: () => this.zoom(1 / ZOOM_STEP),
      fit: () => this.fit(),
      slowest: () => this.visit(heat.slowest),
    });
    onSelection(() => this.keepSelectionInView());
  }

  /** The point of the graph that is in the middle, and the scale. Until it is moved, the whole graph fits. */
  get view() {
    const [width, height] = this.graph.bounds;
    return this.camera ?? { x: width / 2, y: height / 2, scale: this.fittingScale() };
  }

  fittingScale() {
    const [width, height] = this.graph.bounds.map((size) => size + 2 * PADDING);
    return Math.min(this.canvas.clientWidth / width, this.canvas.clientHeight / height, 1.1);
  }

  look(x, y, scale) {
    const [width, height] = this.graph.bounds;
    this.camera = { x: clamp(x, 0, width), y: clamp(y, 0, height), scale };
    this.repaint();
  }

  fit() {
    this.camera = null;
    this.repaint();
  }

  pan(dx, dy) {
    const { x, y, scale } = this.view;
    this.look(x - dx / scale, y - dy / scale, scale);
  }

  zoom(factor, x = this.canvas.clientWidth / 2, y = this.canvas.clientHeight / 2) {
    const { view } = this;
    const scale = Math.min(view.scale * factor, CLOSEST);
    if (scale <= this.fittingScale()) return this.fit();
    const [atX, atY] = this.pointAt(x, y);
    const kept = view.scale / scale;
    this.look(atX + (view.x - atX) * kept, atY + (view.y - atY) * kept, scale);
  }

  pointAt(x, y) {
    const { view, canvas } = this;
    return [
      view.x + (x - canvas.clientWidth / 2) / view.scale,
      view.y + (y - canvas.clientHeight / 2) / view.scale,
    ];
  }

  nodeAt(x, y) {
    const [atX, atY] = this.pointAt(x, y);
    const [across, down] = this.graph.size.map((size) => size / 2 + 4);
    return this.graph.nodes.findIndex(([u, v]) => Math.abs(u - atX) <= across && Math.abs(v - atY) <= down);
  }

  tipAt(x, y) {
    const node = this.nodeAt(x, y);
    return node < 0 ? null : layerTip(this.network, node);
  }

  choose(x, y) {
    const node = this.nodeAt(x, y);
    if (node < 0) clearSelection();
    else toggle(this.network, [node], "", this);
  }

  firstSelected() {
    return selection.network === this.network ? [...selection.layers][0] : undefined;
  }

  reveal(node = this.firstSelected()) {
    if (selection.layers.size > 1) this.fit();
    else this.look(...this.graph.nodes[node], Math.max(this.view.scale, 1));
  }

  visit(node) {
    select(this.network, [node], "", this);
    this.reveal(node);
  }

  step(direction) {
    this.visit(clamp((this.firstSelected() ?? -direction) + direction, 0, this.layers.length - 1));
  }

  keepSelectionInView() {
    const node = this.graph.nodes[this.firstSelected()];
    if (node && this.camera && selection.origin !== this) this.look(node[0], node[1], this.camera.scale);
  }

  paint(context, width, height) {
    const { x, y, scale } = this.view;
    this.root.querySelector("output").textContent = `${Math.round(scale * 100)}%`;
    context.translate(width / 2, height / 2);
    context.scale(scale, scale);
    context.translate(-x, -y);
    this.paintEdges(context, scale);
    const [across, down] = [width / 2 / scale + this.graph.size[0], height / 2 / scale + this.graph.size[1]];
    this.graph.nodes.forEach(([u, v], index) => {
      if (Math.abs(u - x) < across && Math.abs(v - y) < down) this.paintNode(context, index, scale);
    });
  }

  paintEdges(context, scale) {
    const { edges, nodes } = this.graph;
    this.everyEdge ??= new Path2D(edges.map(([, , path]) => path ?? "").join(""));
    context.strokeStyle = colourOf("--edge");
    context.lineWidth = 0.99 / Math.min(scale, 1) / Math.max(devicePixelRatio, 1);
    context.stroke(this.everyEdge);
    const chosen = selection.layers.size === 1 ? this.firstSelected() : undefined;
    context.strokeStyle = colourOf("--accent");
    context.lineWidth = 2 / Math.min(scale, 1);
    for (const [from, to, path] of edges) {
      if (from !== chosen && to !== chosen) continue;
      context.setLineDash(path ? [] : [4 / scale, 4 / scale]);
      context.stroke(new Path2D(path ?? `M${nodes[from]}L${nodes[to]}`));
    }
    context.setLineDash([]);
  }

  paintNode(context, index, scale) {
    const [[x, y], heat] = [this.graph.nodes[index], this.heat.steps[index]];
    const [across, down] = this.graph.size;
    const chosen = isSelected(this.network, index);
    const box = [x - across / 2, y - down / 2, across, down];
    const close = scale > SHOWS_OPERATORS;
    context.fillStyle = colourOf(`--heat-${heat}`);
    // From afar there are thousands, and a plain rectangle is much the quickest to draw.
    if (!close && !chosen) return context.fillRect(...box);
    context.beginPath();
    context.roundRect(...box, 6);
    context.fill();
    if (chosen || !heat) {
      context.strokeStyle = colourOf(chosen ? "--accent" : "--line");
      context.lineWidth = (chosen ? 2.5 : 0.99) / Math.min(scale, 1);
      context.stroke();
    }
    if (close) this.paintNodeText(context, index, scale);
  }

  paintNodeText(context, index, scale) {
    const [[x, y], heat] = [this.graph.nodes[index], this.heat.steps[index]];
    const [{ op, time }, label] = [this.layers[index], this.graph.labels[index]];
    const room = this.graph.size[0] - 14;
    context.fillStyle = colourOf(heat < DARK_HEAT ? "--ink" : "--on-heat");
    context.textAlign = "center";
    if (scale < SHOWS_NAMES) {
      context.font = `500 ${Math.min(10 / scale, 20)}px ${FONT}`;
      context.fillText(fitText(context, op || label, room + 8, Boolean(op)), x, y + 1);
      return;
    }
    context.font = `600 11px ${FONT}`;
    // The label is already short, and cutting it again could lose its block's number.
    context.fillText(label, x, y - 6, room + 6);
    context.font = `10.5px ${FONT}`;
    context.fillText(fitText(context, op ? `${time} · ${op}` : time, room, true), x, y + 8);
  }
}
