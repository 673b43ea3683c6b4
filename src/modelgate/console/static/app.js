// Signs in, draws the frame, and shows the page that the address names.

import { get, send } from "./lib/api.js";
import { h, redraw } from "./lib/dom.js";
import { closeDialogs } from "./lib/forms.js";
import { icon } from "./lib/icons.js";
import { here, refresh } from "./lib/navigation.js";
import { button, card, empty, heading, link, twoLines } from "./lib/parts.js";
import { findPage, menuFor } from "./menu.js";
import { brand, signInPage } from "./pages/sign-in.js";

const ROLES = { owner: "Owner key", member: "Key", customer: "Customer key" };

const app = document.getElementById("app");
// Tabs share the cookie, so each must hear when another changes whose it is.
const otherTabs = new BroadcastChannel("session");
let viewer, main, shownRoute;
let latestVisit = 0;

function start(signedIn, message) {
  viewer = signedIn;
  shownRoute = null;
  closeDialogs();
  if (!viewer) {
    document.title = "Sign in · Model Gate";
    redraw(app, signInPage(changeViewer, message));
    app.querySelector("input").focus();
    return;
  }
  main = h("main", { tabindex: -1 });
  redraw(
    app,
    h(
      "div.frame",
      button("Skip to the page", () => main.focus(), "skip"),
      sidebar(),
      main,
    ),
  );
  show();
}

function changeViewer(signedIn) {
  otherTabs.postMessage("changed");
  if (!signedIn) history.replaceState(null, "", "/console");
  start(signedIn);
}

function sidebar() {
  const toggle = h(
    "button.button.menu-toggle",
    { "aria-expanded": "false", onclick: () => openMenu(toggle.ariaExpanded === "false") },
    icon("menu"),
    "Menu",
  );
  const entry = ({ route, title, symbol }) =>
    h("a", { href: `#${route}`, onclick: () => openMenu(false) }, icon(symbol), title);
  const signOut = () => send("DELETE", "/console/session").then(() => changeViewer(null));
  return h(
    "aside.sidebar",
    h("div.top", brand(), toggle),
    h(
      "nav",
      { "aria-label": "Pages" },
      menuFor(viewer).map(({ section, pages }) => [section && h("p", section), pages.map(entry)]),
    ),
    h(
      "footer",
      preference("theme", "Theme", { system: "System", light: "Light", dark: "Dark" }, applyTheme),
      preference("amounts", "Amounts", { rounded: "Rounded", exact: "Exact" }, refresh),
      h(
        "div.viewer",
        twoLines(
          viewer.tenant_id ?? viewer.name,
          viewer.tenant_id ? `${ROLES[viewer.role]}: ${viewer.name}` : "Admin token",
        ),
        button("Sign out", signOut, "small"),
      ),
    ),
  );
}

function openMenu(isOpen) {
  app.querySelector(".menu-toggle").ariaExpanded = String(isOpen);
}

function preference(name, label, choices, apply) {
  const onchange = (event) => {
    localStorage[name] = event.target.value;
    apply();
  };
  const options = Object.entries(choices).map(([value, text]) =>
    h("option", { value, selected: value === localStorage[name] }, text),
  );
  return h("label.preference", label, h("select", { onchange, "aria-label": label }, options));
}

function applyTheme() {
  document.documentElement.dataset.theme = localStorage.theme ?? "system";
}

async function show() {
  if (!viewer) return;
  const visit = ++latestVisit;
  const { route, query } = here();
  main.ariaBusy = "true";
  const content = await draw(route, query);
  if (visit !== latestVisit || !viewer) return;
  redraw(main, content);
  main.ariaBusy = null;
  document.title = `${main.querySelector("h1").textContent} · Model Gate`;
  for (const entry of app.querySelectorAll(".sidebar nav a")) {
    entry.ariaCurrent = entry.hash.split("/")[1] === route.split("/")[1] ? "page" : null;
  }
  if (route !== shownRoute) {
    scrollTo(0, 0);
    if (shownRoute) main.focus({ preventScroll: true });
  }
  shownRoute = route;
}

async function draw(route, query) {
  const failed = (title, advice, action) => [heading(title), card(null, empty("alerts", advice, null, action))];
  const home = link("/", "Go to the overview");
  try {
    const page = findPage(viewer, route);
    return page
      ? await page.draw({ viewer, query, id: page.id })
      : failed("Not found", "This sign-in has no such page.", home);
  } catch (error) {
    if (error.status === undefined) reportError(error);
    if (error.status === 404) return failed("Not found", error.message, home);
    return failed("This page could not load", error.message, button("Try again", refresh));
  }
}

addEventListener("hashchange", () => {
  closeDialogs();
  show();
});
addEventListener("refresh", show);
addEventListener("unauthorized", () => viewer && start(null, "Your session has ended. Sign in again."));
const resume = () =>
  get("/console/session").then(start, (error) => start(null, error.status === 401 ? null : error.message));
otherTabs.onmessage = resume;
applyTheme();
resume();
