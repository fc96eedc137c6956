// A table that sorts, searches and selects. Its rows come ready-made, with keys to sort by.

import { all, element, swatch } from "./dom.js";
import { isExactly, isSelected, onSelection, selection, toggle, viewOf } from "./selection.js";
import { counted, sumsOf, totalOf } from "./sums.js";

const FIRST_ROWS = 15;
const MORE_ROWS = 500;
const MOST_REMOVED = 3;
const byText = new Intl.Collator(undefined, { numeric: true }).compare;

function classOf({ kind, key, optional }) {
  return `${kind} column-${key}${optional ? " optional" : ""}`;
}

function cellOf(column, value, row) {
  const className = classOf(column);
  if (column.kind === "bar") {
    const bar = element("i", { className: value < 0 ? "negative" : "" });
    bar.style.setProperty("--size", Math.abs(value));
    bar.style.background = `var(${row.colour})`;
    return element("td", { className }, bar);
  }
  if (column.kind !== "name") return element("td", { className }, value);
  // The start of a long name is cut, since layers differ mostly at the end.
  const name = element("span", { title: value }, element("bdi", { dir: "ltr" }, value));
  return element("td", { className }, element("div", {}, swatch(row.colour), name));
}

function textOf(layer) {
  layer.text ??= [layer.label, layer.op, layer.backend, ...layer.names].join("\n").toLowerCase();
  return layer.text;
}

export class Table {
  constructor(root, network, top) {
    Object.assign(this, { root, network, first: top ?? FIRST_ROWS });
    this.first ||= Infinity;
    this.body = root.querySelector("tbody");
    this.search = root.querySelector("input[type=search]");
    this.more = root.querySelector(".more");
    this.search.addEventListener("input", () => this.draw());
    this.search.addEventListener("keydown", (event) => this.onSearchKey(event));
    this.more.addEventListener("click", () => {
      this.limit = this.limit < this.matching.length ? this.limit + MORE_ROWS : this.first;
      this.draw();
    });
    this.body.addEventListener("keydown", (event) => this.onKey(event));
    onSelection(() => {
      if (root.closest("[hidden]")) return;
      if (selection.origin === this) this.mark();
      else this.draw();
    });
  }

  show(table) {
    const column = table.columns.findIndex(({ key }) => key === table.sorted);
    Object.assign(this, { table, limit: this.first, order: { column, sign: -1 } });
    this.root.querySelector(".legend").textContent = table.legend;
    this.root.querySelector("thead tr").replaceChildren(...table.columns.map((_, at) => this.heading(at)));
    this.draw();
  }

  heading(at) {
    const { key, title, kind } = this.table.columns[at];
    const sort = () => {
      const largestFirst = kind === "number" && key !== "order";
      this.order = { column: at, sign: this.order.column === at ? -this.order.sign : largestFirst ? -1 : 1 };
      this.draw();
    };
    const className = classOf(this.table.columns[at]);
    const content = title ? element("button", { type: "button", onclick: sort }, title) : "";
    return element(title ? "th" : "td", { className, scope: "col" }, content);
  }

  compare(a, b) {
    const { column, sign } = this.order;
    if (column < 0) return 0;
    if (this.table.columns[column].kind !== "number") return sign * byText(a.cells[column], b.cells[column]);
    const [x, y] = [a.keys[column], b.keys[column]];
    // What is unknown comes last either way.
    return x === null || y === null ? (x === null) - (y === null) : sign * (x - y);
  }

  /** The row, with only those of its layers that hold every word. Null if there are none. */
  narrowed(row, words) {
    const { layers } = viewOf(this.network);
    const title = this.titleOf(row).toLowerCase();
    const holds = (layer) => words.every((word) => title.includes(word) || textOf(layer).includes(word));
    const matches = row.layers.filter((index) => holds(layers[index]));
    if (matches.length === row.layers.length) return row;
    if (!matches.length) return null;
    const { keys, cells } = sumsOf(this.network, matches);
    const summed = ({ key, kind }, at) => {
      if (kind === "bar") return keys.share / this.table.longest;
      return kind === "number" ? (cells[key] ?? "") : row.cells[at];
    };
    const { columns } = this.table;
    return {
      ...row,
      layers: matches,
      cells: columns.map(summed),
      keys: columns.map(({ key }) => keys[key] ?? null),
    };
  }

  isNamed(row, query) {
    const { layers } = viewOf(this.network);
    const names = [this.titleOf(row), ...row.layers.flatMap((index) => layers[index].names)];
    return names.some((name) => name.toLowerCase() === query);
  }

  /** In the chosen order, after any whose name is exactly the query. */
  matchingRows(query, words) {
    const rows = words.length ? this.table.rows.map((row) => this.narrowed(row, words)) : this.table.rows;
    const sorted = rows.filter(Boolean).sort((a, b) => this.compare(a, b));
    const exact = new Set(query ? sorted.filter((row) => this.isNamed(row, query)) : []);
    return [...exact, ...sorted.filter((row) => !exact.has(row))];
  }

  describeMatches(words) {
    const listed = `${counted(this.shown.length)} of ${counted(this.matching.length)}`;
    if (!words.length) return listed;
    const layers = this.matching.flatMap((row) => row.layers);
    const sentences = [layers.length ? `Matches: ${totalOf(this.network, layers)}.` : "No layer matches."];
    if (this.shown.length < this.matching.length) sentences.push(`${listed} rows are listed.`);
    const gone = (viewOf(this.network).removed ?? []).filter((name) =>
      words.every((word) => name.toLowerCase().includes(word)),
    );
    const more = gone.length > MOST_REMOVED ? ` and ${counted(gone.length - MOST_REMOVED)} more` : "";
    if (gone.length)
      sentences.push(`Optimised away by the engine: ${gone.slice(0, MOST_REMOVED).join(", ")}${more}.`);
    return sentences.join(" ");
  }

  holdsSelection(row) {
    if (selection.layers.size === 1) return row.layers.some((layer) => isSelected(this.network, layer));
    return row.layers.every((layer) => isSelected(this.network, layer));
  }

  draw() {
    const query = this.search.value.trim().toLowerCase();
    const words = query.split(/\s+/).filter(Boolean);
    const focused = [...this.body.rows].indexOf(document.activeElement);
    this.matching = this.matchingRows(query, words);
    this.shown = this.matching.slice(0, this.limit);
    const hidden = this.matching.length - this.shown.length;
    // A row chosen in another view is pinned below the rest, if it would not be listed.
    const chosen = this.table.rows.filter((row) => this.holdsSelection(row));
    const pinned =
      chosen.length === 1 && !this.shown.some((row) => this.holdsSelection(row)) ? chosen[0] : null;
    this.root.querySelector(".count").textContent = this.describeMatches(words);
    if (pinned) this.shown.push(pinned);
    this.body.replaceChildren(...this.shown.map((row) => this.line(row, row === pinned)));
    this.more.hidden = this.matching.length <= this.first;
    this.more.textContent = hidden ? `Show ${Math.min(hidden, MORE_ROWS)} more` : "Show fewer";
    all("thead tr > *", this.root).forEach((heading, at) => {
      heading.ariaSort = at !== this.order.column ? null : this.order.sign < 0 ? "descending" : "ascending";
    });
    this.mark();
    this.body.rows[Math.min(focused, this.shown.length - 1)]?.focus({ preventScroll: true });
  }

  line(row, pinned) {
    const cells = this.table.columns.map((column, at) => cellOf(column, row.cells[at], row));
    const onclick = () => toggle(this.network, row.layers, this.titleOf(row), this);
    return element("tr", { className: pinned ? "pinned" : "", onclick }, ...cells);
  }

  titleOf(row) {
    return row.cells[this.table.columns.findIndex(({ kind }) => kind === "name")];
  }

  /** The table is one stop for the Tab key: the chosen row, or else the first. */
  mark() {
    const stop = Math.max(
      this.shown.findIndex((row) => isExactly(this.network, row.layers)),
      0,
    );
    this.shown.forEach((row, at) => {
      this.body.rows[at].ariaSelected = this.holdsSelection(row);
      this.body.rows[at].tabIndex = at === stop ? 0 : -1;
    });
  }

  /** Down goes to the first row, and Enter chooses it too. */
  onSearchKey(event) {
    if (!["ArrowDown", "Enter"].includes(event.key) || event.isComposing || !this.matching.length) return;
    event.preventDefault();
    const first = this.body.rows[0];
    first.focus();
    if (event.key === "Enter" && !isExactly(this.network, this.shown[0].layers)) first.click();
  }

  onKey(event) {
    const line = event.target;
    const targets = {
      ArrowDown: line.nextElementSibling,
      ArrowUp: line.previousElementSibling ?? this.search,
      Home: this.body.firstElementChild,
      End: this.body.lastElementChild,
    };
    if (event.key === "Enter" || event.key === " ") line.click();
    else if (event.key in targets) {
      const target = targets[event.key];
      target?.focus();
      if (selection.layers.size && target?.ariaSelected === "false") target.click();
    } else return;
    event.preventDefault();
  }
}

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  all("input[type=search]")
    .find((input) => input.offsetParent)
    ?.focus();
});
