// Periods and spend charts. Days are UTC days.

import { get, getAll, LONGEST_PAGE } from "../../lib/api.js";
import { dayChart } from "../../lib/charts.js";
import { h } from "../../lib/dom.js";
import { linkWith, setQuery } from "../../lib/navigation.js";
import { actions, muted, tabs } from "../../lib/parts.js";

const DAY_MILLISECONDS = 86_400_000;
const LONGEST_CHART_DAYS = 366;
const ALL = Symbol("every group");

const dayOf = (moment) => new Date(moment).toISOString().slice(0, 10);
export const today = () => dayOf(Date.now());
export const lastDays = (days) => ({ from: dayOf(Date.now() - (days - 1) * DAY_MILLISECONDS), to: today() });
export const periodOf = ({ from, to }) => ({ from: from ?? lastDays(30).from, to: to ?? today() });
export const usageAddress = (viewer) => (viewer.role === "operator" ? "/v1/admin/usage" : "/v1/usage");

export function periodPicker(period) {
  const presets = {
    "7 days": lastDays(7),
    "30 days": lastDays(30),
    "90 days": lastDays(90),
    "This month": { from: `${today().slice(0, 8)}01`, to: today() },
  };
  const required = { type: "date", required: true, max: "9999-12-31" };
  const date = (name, label, min) => h("input", { ...required, name, value: period[name], min, "aria-label": label });
  const [first, last] = [date("from", "From", "2000-01-01"), date("to", "To", period.from)];
  first.oninput = () => (last.min = first.value);
  // Not at each change: typing passes through other dates, and a new page would cut it short.
  const onsubmit = (event) => {
    event.preventDefault();
    setQuery({ from: first.value, to: last.value });
  };
  return actions(
    tabs(
      "Period",
      Object.entries(presets).map(([label, { from, to }]) => [
        label,
        linkWith({ from, to }),
        from === period.from && to === period.to,
      ]),
    ),
    h("form.actions", { onsubmit }, first, muted("to"), last, h("button.button", "Show")),
  );
}

export const nameIn = ({ names }, by, id) => (Object.hasOwn(names, id) ? names[id] : (id ?? `No ${by}`));

/**
 * The dearest groups' `report`, and the `points` and `labels` of a chart. Where groups times days pass one page, the
 * chart is of each day's total, so that its cost does not grow with the number of keys, customers or tenants.
 */
export async function loadSpend(address, chosen, by, alsoBy = []) {
  const ranking = { ...chosen, group_by: [...new Set([by, ...alsoBy])].join(), order: "cost" };
  const [report, daily] = await Promise.all([
    get(address, ranking),
    get(address, { ...chosen, group_by: `${by},day`, limit: LONGEST_PAGE }),
  ]);
  const rows = daily.next ? await getAll(address, { ...chosen, group_by: "day" }) : daily.data;
  const seriesOf = ({ group }) => (daily.next ? ALL : group[by]);
  const labelOf = (id) => (id === ALL ? "Total" : nameIn(daily, by, id));
  return {
    ranking,
    report,
    points: rows.map((row) => [seriesOf(row), row.group.day, row.cost.settled]),
    labels: new Map([...report.data, ...rows].map(seriesOf).map((id) => [id, labelOf(id)])),
  };
}

/** `points` are `[series, day, amount]`, and `labels` maps each series to its label, the largest first. */
export function spendChart(title, { from, to }, points, labels) {
  const length = Math.min((new Date(to) - new Date(from)) / DAY_MILLISECONDS + 1, LONGEST_CHART_DAYS);
  const days = Array.from({ length }, (_, place) => dayOf(new Date(to) - (length - 1 - place) * DAY_MILLISECONDS));
  const series = new Map([...labels].map(([id, label]) => [id, { label, amounts: new Map() }]));
  for (const [id, day, amount] of points) series.get(id)?.amounts.set(day, amount);
  return [
    dayChart(title, days, [...series.values()]),
    days[0] !== from && muted(`The chart shows the last ${length} days.`),
  ];
}
