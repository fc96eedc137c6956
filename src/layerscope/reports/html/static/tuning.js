// Starts the page of a tuning.

import { startCharts } from "./charts.js";

startCharts();
