import { get, path, postOnce, send } from "../../lib/api.js";
import { money, plural, time, typed, words } from "../../lib/format.js";
import { ask, checkbox, decimal, names, number, select, showSecret, text } from "../../lib/forms.js";
import { icon } from "../../lib/icons.js";
import { badge, button, card, columns, facts, heading, link, muted, stat, stats } from "../../lib/parts.js";
import { pagedTable } from "../../lib/tables.js";
import { ledgerCard } from "../ledger.js";

const OVERAGE = { charge: "Charge the tenant", absorb: "Absorb it as a loss" };
const STORAGE = { full: "Prompts and answers", metadata: "Metadata only" };
const PAYMENTS = {
  credit: ["Add credit", "Money that the tenant has paid in."],
  refund: ["Refund", "Gives back money that the tenant was charged."],
  adjustment: ["Adjust", "Corrects the balance. A negative amount lowers it."],
};

const status = (tenant) => badge(tenant.suspended ? "suspended" : "active");

const TENANT_COLUMNS = [
  ["Tenant", (tenant) => link(path`/tenants/${tenant.id}`, tenant.id)],
  ["Status", status],
  ["Markup", (tenant) => `${tenant.markup_percent}%`, "number"],
  ["Credit limit", (tenant) => money(tenant.credit_limit, muted("No limit")), "number"],
  ["Balance", (tenant) => money(tenant.balance), "number"],
  ["Held", (tenant) => money(tenant.held), "number"],
  ["Available", (tenant) => money(tenant.available, muted("No limit")), "number"],
];

const fieldsOf = (tenant) => [
  decimal("credit_limit", "Credit limit (USD)", {
    value: typed(tenant.credit_limit),
    placeholder: "No limit",
    hint: "0 is prepaid. Empty is no limit.",
  }),
  decimal("markup_percent", "Markup (%)", {
    value: tenant.markup_percent,
    required: true,
    hint: "On top of the provider's price",
  }),
  select("overage_policy", "Use beyond a hold", Object.entries(OVERAGE), { value: tenant.overage_policy }),
  select("storage", "Storage", Object.entries(STORAGE), { value: tenant.storage }),
  number("retention_days", "Keep content for (days)", { value: tenant.retention_days, step: "any", required: true }),
  names("models", "Allowed models", { value: tenant.models }),
  names("regions", "Allowed regions", { value: tenant.regions }),
];

export async function tenantsPage() {
  const create = () =>
    ask("New tenant", null, {
      fields: [
        text("id", "Id", { required: true, placeholder: "acme" }),
        ...fieldsOf({ credit_limit: "0", markup_percent: "0", retention_days: 30 }),
      ],
      submit: "Create tenant",
      action: (values) => postOnce("/v1/admin/tenants", values),
      done: (tenant) => showSecret("Owner key", tenant.api_key),
    });
  return [
    heading(
      "Tenants",
      "Each has its own balance, keys and work.",
      button([icon("plus"), "New tenant"], create, "primary"),
    ),
    card(null, await pagedTable("/v1/admin/tenants", {}, TENANT_COLUMNS)),
  ];
}

export async function tenantPage({ viewer, query, id }) {
  const address = path`/v1/admin/tenants/${id}`;
  const [tenant, ledger] = await Promise.all([
    get(address),
    ledgerCard(viewer, { ...query, tenant: id }, "Ledger, newest first"),
  ]);
  const pay = (kind) => {
    const [label, explanation] = PAYMENTS[kind];
    return button(
      label,
      () =>
        ask(`${words(kind)} for ${id}`, explanation, {
          fields: [
            text("amount", "Amount (USD)", { required: true }),
            text("reference", "Reference", { placeholder: "An invoice or ticket number" }),
          ],
          submit: label,
          action: (values) => postOnce(`${address}/${kind}s`, values),
          done: `The ${kind} is in the ledger.`,
        }),
      kind === "credit" ? "primary" : "",
    );
  };
  const edit = () =>
    ask(`Edit ${id}`, null, {
      fields: [
        ...fieldsOf(tenant),
        checkbox("suspended", "Suspended", { value: tenant.suspended, hint: "Stops new and unsent work." }),
      ],
      submit: "Save",
      action: (_, changes) => send("PATCH", address, changes),
      done: "Saved.",
    });
  const issueKey = () =>
    ask("Issue an owner key?", `It can see and spend everything of ${id}. Existing keys go on working.`, {
      submit: "Issue key",
      action: () => postOnce(`${address}/keys`, {}),
      done: (key) => showSecret("Owner key", key.api_key),
    });
  const allowed = (list) => (list ? list.join(", ") || "None" : "Any");
  const about = (route, label) => link(path`/${route}?tenant_id=${id}`, label);
  return [
    heading(
      id,
      [status(tenant), "Since ", time(tenant.created_at)],
      button("Issue owner key", issueKey),
      ["adjustment", "refund", "credit"].map(pay),
    ),
    stats(
      stat("Balance", money(tenant.balance)),
      stat("Held", money(tenant.held)),
      stat("Credit limit", money(tenant.credit_limit, "No limit")),
      stat("Available", money(tenant.available, "No limit")),
    ),
    columns(
      card(
        "Terms",
        facts({
          Markup: `${tenant.markup_percent}%`,
          "Use beyond a hold": OVERAGE[tenant.overage_policy],
          Storage: `${STORAGE[tenant.storage]}, for ${plural(tenant.retention_days, "day")}`,
          Models: allowed(tenant.models),
          Regions: allowed(tenant.regions),
        }),
        button("Edit", edit, "small"),
      ),
      card(
        "Its work",
        facts({
          Jobs: about("jobs", "See its jobs"),
          Usage: about("usage", "See its usage"),
          Statement: about("statement", "See this month's"),
        }),
      ),
    ),
    ledger,
  ];
}
