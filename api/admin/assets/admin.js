// Starts the admin page. Each module listens on the document, so nothing needs
// wiring again after a refresh.
import "./forms.js";
import "./keys.js";
import { startRefreshing } from "./refresh.js";

if (document.querySelector("[data-live]")) startRefreshing();

const zones = document.getElementById("zones");
zones?.append(...["UTC", ...Intl.supportedValuesOf("timeZone")].map((zone) => new Option(zone)));
