// A table that sorts, searches and selects. Its rows come ready-made, with keys to sort by.

import { all, element, swatch } from "./dom.js";
import { isExactly, isSelected, onSelection, selection, toggle } from "./selection.js";

const FIRST_ROWS = 15;
const MORE_ROWS = 500;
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

export class Table {
  /** `wordsOf` gives a row's text to search, beyond its cells. */
  constructor(root, network, wordsOf, top) {
    Object.assign(this, { root, network, wordsOf, first: top ?? FIRST_ROWS });
    this.first ||= Infinity;
    this.body = root.querySelector("tbody");
    this.search = root.querySelector("input[type=search]");
    this.more = root.querySelector(".more");
    this.search.addEventListener("input", () => this.draw());
    this.more.addEventListener("click", () => {
      this.limit = this.limit < this.matching.length ? this.limit + MORE_ROWS : this.first;
      this.draw();
    });
    this.body.addEventListener("keydown", (event) => this.onKey(event));
    onSelection(() => (selection.origin === this ? this.mark() : this.draw()));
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

  matches(row, words) {
    if (!words.length) return true;
    const named = row.cells.filter((_, at) => ["name", "text"].includes(this.table.columns[at].kind));
    row.text ??= [...named, this.wordsOf(row)].join("\n").toLowerCase();
    return words.every((word) => row.text.includes(word));
  }

  holdsSelection(row) {
    if (selection.layers.size === 1) return row.layers.some((layer) => isSelected(this.network, layer));
    return row.layers.every((layer) => isSelected(this.network, layer));
  }

  draw() {
    const words = this.search.value.toLowerCase().split(/\s+/).filter(Boolean);
    this.matching = this.table.rows
      .filter((row) => this.matches(row, words))
      .sort((a, b) => this.compare(a, b));
    this.shown = this.matching.slice(0, this.limit);
    const hidden = this.matching.length - this.shown.length;
    // A row chosen in another view is pinned below the rest, if it would not be listed.
    const chosen = this.table.rows.filter((row) => this.holdsSelection(row));
    const pinned = chosen.length === 1 && !this.shown.includes(chosen[0]) ? chosen[0] : null;
    const count = `${this.shown.length.toLocaleString("en")} of ${this.table.rows.length.toLocaleString("en")}`;
    this.root.querySelector(".count").textContent = this.matching.length ? count : "Nothing matches";
    if (pinned) this.shown.push(pinned);
    this.body.replaceChildren(...this.shown.map((row) => this.line(row, row === pinned)));
    this.more.hidden = this.matching.length <= this.first;
    this.more.textContent = hidden ? `Show ${Math.min(hidden, MORE_ROWS)} more` : "Show fewer";
    all("thead tr > *", this.root).forEach((heading, at) => {
      heading.ariaSort = at !== this.order.column ? null : this.order.sign < 0 ? "descending" : "ascending";
    });
    this.mark();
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

  onKey(event) {
    const line = event.target;
    const targets = {
      ArrowDown: line.nextElementSibling,
      ArrowUp: line.previousElementSibling,
      Home: this.body.firstElementChild,
      End: this.body.lastElementChild,
    };
    if (event.key === "Enter" || event.key === " ") line.click();
    else if (event.key in targets) {
      const target = targets[event.key];
      target?.focus();
      if (target && selection.layers.size && target.ariaSelected !== "true") target.click();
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
