// Keys, groups, projects and customers. One page serves all four, as one set of routes does.

import { getAll, path, postOnce, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { money, percent, typed, words } from "../lib/format.js";
import { ask, checkbox, decimal, names, number, select, showSecret, text } from "../lib/forms.js";
import { icon } from "../lib/icons.js";
import { actions, badge, button, card, code, empty, heading, link, meter, muted, twoLines } from "../lib/parts.js";
import { pagedTable } from "../lib/tables.js";

const KINDS = {
  key: "A key lets a program, or a person, use the gateway within limits of its own.",
  group: "A group puts several keys under one shared limit.",
  project: "A project gathers work under one limit. Its keys see all of that work.",
  customer: "A customer buys through you at your markup. Its keys see only its own work, and never your prices.",
};
const PERIODS = { total: "in total", day: "a day", week: "a week", month: "a month" };
const SO_FAR = { day: " today", week: " this week", month: " this month" };

/** The tenant's scopes by kind. Only an owner key may list them, so for others each list is empty. */
export async function loadScopes(viewer) {
  const load = async (kind) => [kind, viewer.role === "owner" ? await getAll(`/v1/${kind}s`) : []];
  return Object.fromEntries(await Promise.all(Object.keys(KINDS).map(load)));
}

export const scopeName = (scopes, kind, id) =>
  scopes[kind].find((scope) => scope[`${kind}_id`] === id)?.name ?? code(id);
export const scopeChoices = (scopes, kind, none) => [
  ["", none],
  ...scopes[kind].map((scope) => [scope[`${kind}_id`], scope.name]),
];

export const scopesPage =
  (kind) =>
  async ({ viewer }) => {
    const scopes = kind === "key" && (await loadScopes(viewer));
    const placement = (key) =>
      ["group", "project", "customer"].map(
        (part) => key[`${part}_id`] && h("div", muted(`${words(part)} `), scopeName(scopes, part, key[`${part}_id`])),
      );
    const idOf = (scope) => scope[`${kind}_id`];
    const columns = [
      [
        "Name",
        (scope) =>
          twoLines(
            link(path`/usage?${kind}_id=${idOf(scope)}`, h("span.excerpt", scope.name)),
            code(scope.secret_hint ?? idOf(scope)),
          ),
      ],
      kind === "key" && [
        "Access",
        (key) => [
          key.owner && h("div", "Owner"),
          placement(key),
          !(key.owner || key.project_id || key.customer_id) && muted("Its own work"),
        ],
      ],
      kind === "customer" && ["Markup", (customer) => `${customer.markup_percent}%`],
      ["Spent", spending],
      ["Models", (scope) => (scope.models ? h("span.excerpt", scope.models.join(", ") || "None") : muted("Any"))],
      ["Status", (scope) => badge(scope.revoked_at ? "revoked" : scope.suspended ? "suspended" : "active")],
      [
        "",
        (scope) =>
          !scope.revoked_at &&
          actions(
            button("Edit", () => edit(kind, scope, scopes), "small"),
            kind === "key" && keyActions(scope),
          ),
      ],
    ];
    const create = () => button([icon("plus"), `New ${kind}`], () => add(kind, scopes), "primary");
    const none = empty(
      kind,
      `No ${kind}s yet`,
      `Make one, then choose it for a key${kind === "group" ? "" : " or a job"}.`,
      create(),
    );
    return [
      heading(`${words(kind)}s`, KINDS[kind], create()),
      card(null, await pagedTable(`/v1/${kind}s`, {}, columns, none)),
    ];
  };

function spending({
  spent,
  held,
  spend_limit: limit,
  spend_period: period,
  threshold_percent: threshold,
  customer_id,
}) {
  const notes = [held > 0 && h("div", money(held), " held"), customer_id && h("div", "In the customer's price")];
  if (limit === null) return twoLines([money(spent), muted(SO_FAR[period], " · no limit")], notes);
  const share = Number(limit) ? spent / limit : 1;
  const tone = share >= 1 ? "bad" : threshold && share * 100 >= threshold ? "warn" : "busy";
  const bar = meter(`${percent(share)} of the limit is spent`, Number(limit), [
    [tone, Number(spent)],
    ["plain", Number(held)],
  ]);
  return twoLines([money(spent), muted(" of ", money(limit), ` ${PERIODS[period]}`), bar], notes);
}

function fieldsOf(kind, scope, scopes) {
  const isNew = !scope.created_at;
  const place = (part, hint) =>
    scopes[part].length > 0 &&
    select(`${part}_id`, words(part), scopeChoices(scopes, part, "None"), { value: scope[`${part}_id`], hint });
  return [
    text("name", "Name", { value: scope.name, required: true }),
    names("models", "Allowed models", { value: scope.models, hint: "Names, with commas between them" }),
    decimal("spend_limit", "Spend limit (USD)", { value: typed(scope.spend_limit), placeholder: "No limit" }),
    select(
      "spend_period",
      "Limit period",
      Object.entries(PERIODS).map(([period, label]) => [period, words(label)]),
      { value: scope.spend_period, hint: "By the UTC calendar" },
    ),
    number("threshold_percent", "Warn at (% of the limit)", { value: scope.threshold_percent, placeholder: "Never" }),
    kind === "customer" &&
      decimal("markup_percent", "Markup (%)", {
        value: scope.markup_percent ?? "0",
        required: true,
        hint: "On top of your own price",
      }),
    kind === "key" && [
      number("requests_per_minute", "Requests a minute", { value: scope.requests_per_minute, placeholder: "No limit" }),
      place("group"),
      place("project"),
      isNew && place("customer", "Cannot be changed later"),
      isNew && checkbox("owner", "Owner key", { hint: "Sees and manages everything in this account." }),
    ],
    !isNew && checkbox("suspended", "Suspended", { value: scope.suspended, hint: "Stops new and unsent work." }),
  ].flat();
}

const add = (kind, scopes) =>
  ask(`New ${kind}`, null, {
    fields: fieldsOf(kind, {}, scopes),
    submit: `Create ${kind}`,
    action: (values) => postOnce(`/v1/${kind}s`, values),
    done: kind === "key" ? (key) => showSecret("API key", key.api_key) : `The ${kind} is created.`,
  });

const edit = (kind, scope, scopes) =>
  ask(`Edit ${scope.name}`, code(scope[`${kind}_id`]), {
    fields: fieldsOf(kind, scope, scopes),
    submit: "Save",
    action: (_, changes) => send("PATCH", path`/v1/${kind}s/${scope[`${kind}_id`]}`, changes),
    done: "Saved.",
  });

function keyActions(key) {
  const address = path`/v1/keys/${key.key_id}`;
  const rotate = () =>
    ask(
      `Rotate ${key.name}?`,
      "The key gets a new secret and keeps its limits and history. The old secret stops at once.",
      {
        submit: "Rotate key",
        action: () => postOnce(`${address}/rotate`, {}),
        done: ({ api_key }) => showSecret("API key", api_key),
      },
    );
  const revoke = () =>
    ask(`Revoke ${key.name}?`, "It stops for good. Its running work goes on, and its spend stays on record.", {
      submit: "Revoke key",
      danger: true,
      action: () => send("DELETE", address),
      done: "The key is revoked.",
    });
  return [button("Rotate", rotate, "small"), button("Revoke", revoke, "small")];
}
