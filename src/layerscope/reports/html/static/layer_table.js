// A report's layer table, with its controls for the grouping and for the depth of modules.

import { all } from "./dom.js";
import { Table } from "./table.js";

export class LayerTable {
  /** `onChange` is told of the controls that the reader changes. */
  constructor(root, network, tables, top, onChange) {
    Object.assign(this, { root, tables, table: new Table(root, network, top) });
    this.depth = root.querySelector(".depth select");
    root.addEventListener("input", ({ target }) => onChange({ [target.dataset.control]: target.value }));
  }

  show({ by, depth, search }) {
    const { depths, opening } = this.tables.module;
    for (const choice of all("input[type=radio]", this.root)) choice.checked = choice.value === by;
    this.depth.value = Object.hasOwn(depths, depth) ? depth : opening;
    this.depth.parentElement.hidden = by !== "module" || this.depth.length < 2;
    if (this.table.search.value !== search) this.table.search.value = search;
    const table = by === "module" ? depths[this.depth.value] : this.tables[by];
    if (table === this.table.table) this.table.draw();
    else this.table.show(table);
  }
}
