// A column is `[title, row => cell, kind]`, where the kind is "number", "wide" or left out. A falsy column is skipped.

import { get, withQuery } from "./api.js";
import { h } from "./dom.js";
import { live } from "./navigation.js";
import { actions, button, muted } from "./parts.js";

const PAGE_ROWS = 25;

export function table(columns, rows, whenEmpty, total) {
  if (!rows.length) return whenEmpty;
  const shown = columns.filter(Boolean);
  const line = (row) =>
    h(
      "tr",
      shown.map(([title, cell, kind]) => h("td", { class: kind, "data-label": title }, h("div", cell(row)))),
    );
  return h(
    "div.table",
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          shown.map(([title, , kind]) => h(title ? "th" : "td", { class: kind }, title)),
        ),
      ),
      h("tbody", rows.map(line)),
      total && h("tfoot", line(total)),
    ),
  );
}

/** One of the API's lists, a page at a time. It follows the rows for which `isMoving` holds. */
export const pagedTable = (address, query, columns, whenEmpty, isMoving) =>
  paged(address, query, (page) => table(columns, page.data, whenEmpty), isMoving);

/** The browser's history holds the place, so that it outlives an edit, a reload and a step back. */
export async function paged(address, query, drawRows, isMoving = () => false) {
  const box = h("div");
  const list = withQuery(address, query);
  async function show(cursors) {
    const turn = (label, to) =>
      button(
        label,
        async () => {
          history.replaceState({ ...history.state, [list]: to }, "");
          await show(to);
          box.querySelector(".pager button:last-of-type")?.focus();
        },
        "small",
      );
    const draw = (page) => [
      drawRows(page),
      (cursors.length > 0 || page.next) &&
        h(
          "div.pager",
          muted(`Page ${cursors.length + 1}`),
          actions(
            cursors.length > 0 && turn("Previous", cursors.slice(0, -1)),
            page.next && turn("Next", [...cursors, page.next]),
          ),
        ),
    ];
    const load = () => get(address, { ...query, after: cursors.at(-1), limit: PAGE_ROWS });
    box.replaceChildren(await live(h("div"), load, draw, (page) => page.data.some(isMoving)));
  }
  await show(history.state?.[list] ?? []);
  return box;
}
