// The address after the # names the page and holds its filters, so every view can be bookmarked and shared.

import { withQuery } from "./api.js";
import { redraw } from "./dom.js";

const POLL_MILLISECONDS = 2000;

export function here() {
  const [route, query] = location.hash.slice(1).split(/\?(.*)/);
  return { route: route || "/", query: Object.fromEntries(new URLSearchParams(query)) };
}

export const go = (route) => location.assign(`#${route}`);
export const linkWith = (changes) => `#${withQuery(here().route, { ...here().query, ...changes })}`;
export const setQuery = (changes) => location.assign(linkWith(changes));
export const refresh = () => dispatchEvent(new Event("refresh"));

/** Draws `load()` into the box, and again whenever it changes, for as long as `isMoving` and the box is on the page. */
export async function live(box, load, draw, isMoving) {
  let shown = await load();
  redraw(box, draw(shown));
  let patience = 30;
  const poll = async () => {
    // It may be off the page only because the rest of that page is still loading.
    if (!box.isConnected) return patience-- > 0 && next();
    try {
      const latest = document.hidden ? shown : await load();
      if (JSON.stringify(latest) !== JSON.stringify(shown)) redraw(box, draw((shown = latest)));
      box.classList.remove("stale");
    } catch {
      box.classList.add("stale");
    }
    next();
  };
  const next = () => isMoving(shown) && setTimeout(poll, POLL_MILLISECONDS);
  next();
  return box;
}
