import { get, getAll, path, withQuery } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { count, money, NONE, time, words } from "../../lib/format.js";
import { filter } from "../../lib/forms.js";
import { button, card, columns, download, empty, facts, heading } from "../../lib/parts.js";
import { table } from "../../lib/tables.js";
import { loadScopes, scopeChoices, scopeName } from "../scopes.js";
import { today } from "./shared.js";

const MONTHS_OFFERED = 36;

const CHARGE_COLUMNS = [
  ["Model", (charge) => charge.model],
  ["Kind", (charge) => charge.kind && words(charge.kind)],
  ["Items", (charge) => count(charge.items), "number"],
  ["Amount", (charge) => money(charge.amount), "number"],
];
const ENTRY_COLUMNS = [
  ["Entry", (entry) => words(entry.kind)],
  ["When", (entry) => time(entry.created_at)],
  ["Reference", (entry) => entry.reference ?? NONE, "wide"],
  ["Amount", (entry) => money(entry.amount), "number"],
];

const monthName = (month) =>
  new Date(month).toLocaleDateString("en-US", { month: "long", year: "numeric", timeZone: "UTC" });

function recentMonths() {
  const [year, month] = today().split("-");
  return Array.from({ length: MONTHS_OFFERED }, (_, back) =>
    new Date(Date.UTC(year, month - 1 - back)).toISOString().slice(0, 7),
  );
}

export async function statementPage({ viewer, query }) {
  const isOperator = viewer.role === "operator";
  const [scopes, tenants] = await Promise.all([loadScopes(viewer), isOperator && getAll("/v1/admin/tenants")]);
  const { month = recentMonths()[0], customer_id, tenant_id = isOperator && tenants[0].id } = query;
  const address = isOperator ? path`/v1/admin/tenants/${tenant_id}/statements/${month}` : path`/v1/statements/${month}`;
  const statement = await get(address, { customer_id });
  const whose = customer_id
    ? scopeName(scopes, "customer", customer_id)
    : statement.customer_id
      ? "You"
      : statement.tenant_id;
  const total = {
    model: "Total",
    items: statement.charges_by_model.reduce((sum, { items }) => sum + items, 0),
    amount: statement.charges,
  };
  const unlessZero = (amount) => Number(amount) !== 0 && money(amount);
  return [
    heading(
      `Statement for ${monthName(month)}`,
      [
        h(`span.badge.${statement.is_final ? "good" : "busy"}`, statement.is_final ? "Final" : "The month so far"),
        "By the UTC day of each charge.",
      ],
      isOperator &&
        filter(
          "tenant_id",
          "Tenant",
          tenants.map(({ id }) => [id, id]),
          tenant_id,
        ),
      scopes.customer.length > 0 &&
        filter("customer_id", "Whose statement", scopeChoices(scopes, "customer", "Your own"), customer_id),
      filter(
        "month",
        "Month",
        recentMonths().map((each) => [each, monthName(each)]),
        month,
      ),
      button("Print", () => print()),
      download("CSV", withQuery(address, { customer_id, format: "csv" }), `statement-${month}.csv`),
    ),
    columns(
      card(
        "Balance",
        facts({
          Account: whose,
          "Opening balance": money(statement.opening_balance),
          Credits: unlessZero(statement.credits),
          Refunds: unlessZero(statement.refunds),
          Adjustments: unlessZero(statement.adjustments),
          "Less charges": money(statement.charges),
          "Closing balance": h("strong", money(statement.closing_balance)),
        }),
      ),
      card("Against Usage", [
        h("p.muted", "Usage goes by the day of the submit. Work that crosses a month's end is the difference."),
        facts({
          "Charged for earlier months' work": money(statement.charged_for_earlier_work),
          "This month's work, charged later": money(statement.charged_in_later_months),
        }),
      ]),
    ),
    card(
      "Charges",
      table(
        CHARGE_COLUMNS,
        statement.charges_by_model,
        empty("statement", "No charges", "Nothing was billed in this month."),
        total,
      ),
    ),
    statement.entries.length > 0 && card("Credits and corrections", table(ENTRY_COLUMNS, statement.entries)),
  ];
}
