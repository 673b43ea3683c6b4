import { getWhole } from "../../lib/api.js";
import { compact, day, money, percent } from "../../lib/format.js";
import { card, empty, heading, stat, stats } from "../../lib/parts.js";
import { table } from "../../lib/tables.js";
import { periodOf, periodPicker, spendChart } from "../usage/shared.js";

const COLUMNS = [
  ["Day", (row) => (row.day ? day(row.day) : "Total")],
  ["Account", (row) => row.account],
  ["Tokens in", ({ tokens }) => compact(tokens.input + tokens.cache_read + tokens.cache_write), "number"],
  ["Tokens out", ({ tokens }) => compact(tokens.output), "number"],
  ["Provider cost", (row) => money(row.provider_cost), "number"],
  ["Billed", (row) => money(row.settled), "number"],
  ["Margin", (row) => money(row.margin), "number"],
  ["Losses", (row) => money(row.losses), "number"],
];

export const marginStats = (total, note) => [
  stat("Billed to tenants", money(total.settled), note),
  stat("Provider cost", money(total.provider_cost), note),
  stat(
    "Margin",
    money(total.margin),
    total.settled > 0 && `${percent(total.margin / total.settled)} of what was billed`,
  ),
  stat("Losses", money(total.losses), "Already in the margin"),
];

export async function providersPage({ query }) {
  const period = periodOf(query);
  const { data, total } = await getWhole("/v1/admin/usage/providers", period);
  const points = data.map((row) => [row.account, row.day, row.provider_cost]);
  const newestFirst = data.toSorted((a, b) => b.day.localeCompare(a.day));
  return [
    heading("Provider cost", "By account and UTC day of the charge, to hold against each provider's invoice."),
    periodPicker(period),
    stats(marginStats(total)),
    card(
      "Cost by account",
      data.length
        ? [
            spendChart(
              "Provider cost by account and day",
              period,
              points,
              new Map(data.map(({ account }) => [account, account])),
            ),
            table(COLUMNS, newestFirst, null, total),
          ]
        : empty("usage", "No cost in this period", "It shows here as providers return work."),
    ),
  ];
}
