import { svg } from "./dom.js";

const PATHS = {
  overview: "M4 4h6v8H4zM14 4h6v4h-6zM14 12h6v8h-6zM4 16h6v4H4z",
  jobs: "M12 3l9 5-9 5-9-5zM3 12.5l9 5 9-5M3 16.5l9 5 9-5",
  usage: "M4 4v16h16M9 16v-5M13.5 16V7M18 16v-3",
  statement: "M6 3h12v18l-3-2-3 2-3-2-3 2zM9.5 8h5M9.5 12h5",
  ledger: "M4 6h10M4 12h10M4 18h10M18 6h2M18 12h2M18 18h2",
  models: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  key: "M12 15.5a4.5 4.5 0 1 1-9 0 4.5 4.5 0 0 1 9 0zM11 12l9-8M16.5 7.5l3 3",
  group:
    "M12 8a3.5 3.5 0 1 1-7 0 3.5 3.5 0 0 1 7 0zM2.5 20a6 5.5 0 0 1 12 0M16 5a3.2 3.2 0 0 1 0 6M18 15a6 6 0 0 1 3.5 5",
  project: "M3 5h6l2 3h10v11H3z",
  customer: "M3 8h18v11H3zM9 8V5h6v3M3 13h18",
  tenants: "M5 21V4h10v17M15 10h4v11M3 21h18M9 8h2M9 12h2M9 16h2",
  callbacks: "M21 3L3 10l7.5 3.5L14 21zM21 3L10.5 13.5",
  alerts: "M6 17v-6a6 6 0 0 1 12 0v6M4 17h16M10 20.5h4",
  audit: "M12 3l8 3v6c0 4-3 7.5-8 9-5-1.5-8-5-8-9V6zM8.5 12l2.5 2.5 4.5-5",
  upload: "M12 15V4M7 9l5-5 5 5M4 16v4h16v-4",
  download: "M12 4v11M7 10l5 5 5-5M4 16v4h16v-4",
  plus: "M12 5v14M5 12h14",
  menu: "M4 6h16M4 12h16M4 18h16",
};

export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
