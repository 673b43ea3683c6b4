import { withQuery } from "../../lib/api.js";
import { key } from "../../lib/charts.js";
import { compact, count, duration, money, NONE, percent, words } from "../../lib/format.js";
import { ask, filter, select } from "../../lib/forms.js";
import { h } from "../../lib/dom.js";
import { icon } from "../../lib/icons.js";
import { linkWith } from "../../lib/navigation.js";
import {
  actions,
  button,
  card,
  code,
  columns,
  empty,
  facts,
  heading,
  stat,
  stats,
  tabs,
  toast,
} from "../../lib/parts.js";
import { paged, pagedTable, table } from "../../lib/tables.js";
import { loadSpend, nameIn, periodOf, periodPicker, spendChart, usageAddress } from "./shared.js";

const BREAKDOWNS = {
  owner: ["model", "key", "group", "project", "customer"],
  member: ["model", "key"],
  customer: ["model", "key"],
  operator: ["tenant", "model", "provider", "key", "project", "customer"],
};
// The parameter that narrows a report to one row of each breakdown.
const NARROWED_BY = {
  tenant: "tenant_id",
  model: "model",
  key: "key_id",
  group: "group_id",
  project: "project_id",
  customer: "customer_id",
};
const KINDS = [
  ["", "All work"],
  ["batch", "Batch jobs"],
  ["live", "Live calls"],
  ["async", "Async requests"],
];

const ERROR_COLUMNS = [
  ["Error", (error) => words(error.code)],
  ["Field", (error) => code(error.field) || NONE],
  ["Model", (error) => error.model ?? NONE],
  ["Format", (error) => code(error.endpoint)],
  ["Refused by", (error) => (error.stage === "refused" ? "The gateway" : "The provider")],
  ["Times", (error) => count(error.count), "number"],
];

export async function usagePage({ viewer, query }) {
  const { by = BREAKDOWNS[viewer.role][0], ...rest } = query;
  const chosen = { ...rest, ...periodOf(query) };
  const address = usageAddress(viewer);
  const narrowed = Object.entries(NARROWED_BY).filter(([, parameter]) => query[parameter]);
  const alsoBy = narrowed.map(([part]) => part);
  const [{ ranking, report, points, labels }, errors] = await Promise.all([
    loadSpend(address, chosen, by, alsoBy),
    pagedTable(`${address}/errors`, chosen, ERROR_COLUMNS, h("p.muted", "None in this period.")),
  ]);
  const groups = await paged(address, ranking, (page) => breakdown(page, by, [...labels.keys()]));
  const chip = ([part, parameter]) =>
    h(
      "a.button.chip",
      { href: linkWith({ [parameter]: null }), title: "Remove this filter" },
      h("span", `${words(part)}: ${nameIn(report, part, query[parameter])}`),
      "×",
    );
  const nothing = empty(
    "usage",
    "No usage in this period",
    "Jobs, live calls and async requests show here by the day that they were submitted.",
  );
  return [
    heading(
      "Usage",
      "What the work cost, by the UTC day that it was submitted.",
      button([icon("download"), "Export"], () => exportDialog(address, chosen)),
    ),
    actions(periodPicker(chosen), filter("kind", "Kind of work", KINDS, query.kind), narrowed.map(chip)),
    headline(report.total),
    card(
      `Spend by ${by}`,
      report.data.length ? [spendChart(`Spend by ${by} and day`, chosen, points, labels), groups] : nothing,
      tabs(
        "Breakdown",
        BREAKDOWNS[viewer.role].map((part) => [words(part), linkWith({ by: part }), part === by]),
      ),
    ),
    report.data.length > 0 && particulars(report.total),
    card("Commonest validation errors", errors),
  ];
}

function headline({ cost, counts, operator }) {
  return stats(
    stat("Spent", money(cost.settled), ["Estimated at ", money(cost.estimated)]),
    operator && stat("Margin", money(operator.margin), ["Providers cost ", money(operator.provider_cost)]),
    !operator &&
      cost.customer_settled > 0 &&
      stat("Billed to customers", money(cost.customer_settled), "At your markups"),
    stat("Saved", money(cost.saved), "Against live prices"),
    stat("Items", count(counts.submitted), `${count(counts.completed)} completed`),
    stat("Still held", money(cost.held), `For ${count(counts.pending)} open items`),
  );
}

function breakdown(page, by, charted) {
  const { data, total } = page;
  function name(row) {
    if (row === total) return "Total";
    const id = row.group[by];
    const named = nameIn(page, by, id);
    const label = charted.includes(id) ? key(named, charted.indexOf(id)) : h("span.excerpt", named);
    return id && NARROWED_BY[by] ? h("a", { href: linkWith({ [NARROWED_BY[by]]: id }) }, label) : label;
  }
  return table(
    [
      [words(by), name],
      ["Items", ({ counts }) => count(counts.submitted), "number"],
      ["Failed", ({ counts }) => count(counts.failed), "number"],
      ["Tokens in", ({ tokens }) => compact(tokens.input + tokens.cache_read + tokens.cache_write), "number"],
      ["Tokens out", ({ tokens }) => compact(tokens.output), "number"],
      ["Estimated", ({ cost }) => money(cost.estimated), "number"],
      ["Spent", ({ cost }) => money(cost.settled), "number"],
      total.operator && ["Margin", ({ operator }) => money(operator.margin), "number"],
      !total.operator &&
        total.cost.customer_settled > 0 && ["To customers", ({ cost }) => money(cost.customer_settled), "number"],
    ],
    data,
    null,
    total,
  );
}

function particulars({ counts, tokens, retries, mean_seconds: mean }) {
  const listed = (values, show) =>
    Object.fromEntries(Object.entries(values).map(([name, value]) => [words(name), show(value)]));
  const { submitted, ...outcomes } = counts;
  return columns(
    card("Items", facts(listed(outcomes, count))),
    card("Tokens", facts(listed(tokens, count))),
    card(
      "Mean time and retries",
      facts({
        ...listed(mean, duration),
        Retries: count(retries.count),
        "Retries that worked": retries.success_rate === null ? NONE : percent(retries.success_rate),
      }),
    ),
  );
}

const exportDialog = (address, chosen) =>
  ask("Export usage", `From ${chosen.from} to ${chosen.to}, with this page's filters. The rows add up to the ledger.`, {
    fields: [
      select("by", "A row for each", [
        ["job", "Job"],
        ["item", "Item"],
      ]),
      select("format", "Format", [
        ["csv", "CSV"],
        ["jsonl", "JSON Lines"],
        ["focus", "FOCUS (CSV)"],
      ]),
    ],
    submit: "Download",
    async action(values) {
      const download = `usage-${chosen.from}-${chosen.to}.${values.format === "jsonl" ? "jsonl" : "csv"}`;
      h("a", { href: withQuery(`${address}/export`, { ...chosen, ...values }), download }).click();
    },
    done: () => toast("The download has started."),
  });
