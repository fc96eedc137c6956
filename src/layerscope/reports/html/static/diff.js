// Starts a comparison's views.

import { startCharts } from "./charts.js";
import { data } from "./dom.js";
import { startInspector } from "./inspector.js";
import { Table } from "./table.js";

const { layers, tables } = data.networks[0];
if (tables) {
  const wordsOf = (row) => layers[row.layers[0]].names.join("\n");
  new Table(document.querySelector("#layers"), 0, wordsOf, data.top).show(tables.layer);
}
startInspector({});
startCharts();
