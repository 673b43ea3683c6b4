// The pieces that pages are made of.

import { h } from "./dom.js";
import { words } from "./format.js";
import { icon } from "./icons.js";

const TONES = {
  good: ["completed", "delivered", "active"],
  busy: ["queued", "running", "finalizing", "pending", "open", "uploading", "creating"],
  warn: ["completed_with_errors", "expired", "cancel_requested", "suspended", "confirming"],
  bad: ["failed"],
};

export const toneOf = (status) => Object.keys(TONES).find((tone) => TONES[tone].includes(status)) ?? "plain";
export const badge = (status) => h(`span.badge.${toneOf(status)}`, words(status));
export const code = (text) => text && h("code", text);
export const muted = (...text) => h("span.muted", text);
export const link = (route, ...text) => h("a", { href: `#${route}` }, text);
export const json = (value) => h("pre", { tabindex: 0 }, JSON.stringify(value, null, 2));
export const twoLines = (first, second) => h("div.two-lines", h("div", first), second && h("small", second));
export const notice = (tone, ...text) => h(`div.notice.${tone}`, { role: tone === "bad" ? "alert" : null }, text);
export const columns = (...cards) => h("div.columns", cards);
export const actions = (...controls) => h("div.actions", controls);

export const heading = (title, summary, ...controls) =>
  h("header.heading", h("div", h("h1", title), summary && h("p", summary)), actions(controls));

export const card = (title, body, ...controls) =>
  h("section.card", { "aria-label": title }, title && h("header", h("h2", title), actions(controls)), body);

export const stats = (...tiles) => h("dl.stats", tiles);
export const stat = (label, value, note) => h("div.stat", h("dt", label), h("dd", value), note && h("dd.note", note));

/** Labelled values. One with no value is left out. */
export const facts = (values) =>
  h(
    "dl.facts",
    Object.entries(values).map(([label, value]) => (value || value === 0) && h("div", h("dt", label), h("dd", value))),
  );

export const empty = (symbol, title, advice, action) =>
  h("div.empty", icon(symbol), h("strong", title), h("p", advice), action);

export const tabs = (label, choices) =>
  h(
    "nav.tabs",
    { "aria-label": label },
    choices.map(([text, href, isCurrent]) => h("a", { href, "aria-current": isCurrent && "true" }, text)),
  );

/** Shows a failure of `action` as a toast, and ignores presses while it runs. `kind` is classes, such as "primary". */
export function button(label, action, kind = "") {
  const onclick = async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      toast(error.message, "bad");
    } finally {
      element.ariaBusy = null;
    }
  };
  const element = h("button", { type: "button", class: `button ${kind}`, onclick }, label);
  return element;
}

/** A plain link, so that the browser streams the reply to disk. */
export const download = (label, href, filename) => h("a.button", { href, download: filename }, icon("download"), label);

export function toast(message, tone = "good") {
  const element = h(`div.toast.${tone}`, message);
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), tone === "bad" ? 10_000 : 4000);
}

/** Parts of a whole, as `[tone, size]`. */
export const meter = (label, whole, parts) =>
  h(
    "div.meter",
    { role: "img", "aria-label": label, title: label },
    parts.map(
      ([tone, size]) => size > 0 && h(`span.${tone}`, { style: { width: `${Math.min(size / whole, 1) * 100}%` } }),
    ),
  );
