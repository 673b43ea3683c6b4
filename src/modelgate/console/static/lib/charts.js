// Bar charts. They are laid out by CSS, so they fit any width and their labels stay readable.

import { h } from "./dom.js";
import { day, money, rounded } from "./format.js";

const COLOURS = 6;
const GRID_LINES = 4;
const DATE_LABELS = 5;

const colour = (index) => ({ "--colour": `var(--series-${Math.min(index, COLOURS - 1) + 1})` });

/** The round step whose grid just covers `highest`. */
function gridStep(highest) {
  const power = 10 ** Math.floor(Math.log10(highest / GRID_LINES));
  return [1, 2, 3, 4, 5, 10].map((factor) => factor * power).find((step) => step * GRID_LINES >= highest);
}

/**
 * Money by day, stacked. `series` is `{label, amounts: Map(day => amount)}`, largest first; the smallest share a colour.
 * The arrow keys move from day to day.
 */
export function dayChart(title, days, series) {
  const partsOf = (date) =>
    series
      .map(({ label, amounts }, index) => ({ label, index, amount: amounts.get(date) }))
      .filter((part) => part.amount > 0);
  const height = (date) => partsOf(date).reduce((sum, part) => sum + Number(part.amount), 0);
  const step = gridStep(Math.max(...days.map(height)) || 1);
  const labelEvery = Math.ceil(days.length / DATE_LABELS);

  function column(date, place) {
    const parts = partsOf(date);
    const fromEnd = days.length - 1 - place;
    const spoken = parts.map((part) => `${part.label} ${rounded(part.amount)}`).join(", ") || "nothing";
    return h(
      "div.day",
      { role: "img", "aria-label": `${day(date)}: ${spoken}`, tabindex: fromEnd ? -1 : 0 },
      parts.map((part) =>
        h("span.bar", { style: { ...colour(part.index), height: `${(part.amount / step / GRID_LINES) * 100}%` } }),
      ),
      fromEnd % labelEvery === Math.floor(labelEvery / 3) && h("span.date", day(date)),
      h(
        `div.tip.${place < fromEnd ? "after" : "before"}`,
        h("strong", day(date)),
        parts.slice(0, 10).map((part) => h("div", key(part.label, part.index), money(part.amount))),
        !parts.length && h("div", "Nothing"),
      ),
    );
  }

  const onkeydown = ({ key, target }) =>
    ({ ArrowLeft: target.previousSibling, ArrowRight: target.nextSibling })[key]?.focus();
  const ticks = Array.from({ length: GRID_LINES + 1 }, (_, line) => h("span", rounded(step * (GRID_LINES - line))));
  const legend = series
    .slice(0, COLOURS)
    .map(({ label }, index) => key(index === COLOURS - 1 && series.length > COLOURS ? "Others" : label, index));
  return h(
    "figure.chart",
    { "aria-label": title },
    h("div.axis", { "aria-hidden": "true" }, ticks),
    h("div.plot", { onkeydown }, days.map(column)),
    series.length > 1 && h("figcaption", legend),
  );
}

export const key = (label, index) => h("span.key", { style: colour(index) }, h("span", label));
