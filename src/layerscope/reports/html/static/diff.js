// Starts a comparison's views.

import { startCharts } from "./charts.js";
import { data } from "./dom.js";
import { startInspector } from "./inspector.js";
import { Table } from "./table.js";

const { tables } = data.networks[0];
if (tables) new Table(document.querySelector("#layers"), 0, data.top).show(tables.layer);
startInspector({});
startCharts();
