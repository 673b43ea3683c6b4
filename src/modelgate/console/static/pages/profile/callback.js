import { get, path, post, postOnce, send, withQuery } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { NONE, plural, time, typed } from "../../lib/format.js";
import {
  anyOf,
  ask,
  checkbox,
  checkboxes,
  decimal,
  filter,
  form,
  showDialog,
  showSecret,
  text,
} from "../../lib/forms.js";
import { refresh } from "../../lib/navigation.js";
import { actions, badge, button, card, code, empty, json, toast, twoLines } from "../../lib/parts.js";
import { pagedTable, table } from "../../lib/tables.js";
import { loadScopes, scopeChoices } from "../scopes.js";

const TENANT_EVENTS = {
  "batch.completed": "A job ends",
  "request.completed": "An async request ends",
  "account.balance_low": "The balance falls under the threshold",
  "account.available_low": "Holds take the available money under the threshold",
  ...Object.fromEntries(
    ["key", "group", "project", "customer"].map((kind) => [
      `${kind}.spend_limit_threshold_reached`,
      `A ${kind} nears its limit`,
    ]),
  ),
};
const OPERATOR_EVENTS = { "provider.fault": "A provider needs you", "audit.failed": "The audit finds a difference" };

const outcome = (attempt) =>
  attempt.response_status ? `HTTP ${attempt.response_status}` : (attempt.error ?? "Under way");

const ATTEMPT_COLUMNS = [
  ["Attempt", (attempt) => attempt.attempt],
  ["Sent", (attempt) => time(attempt.started_at)],
  ["Reply", (attempt) => twoLines(outcome(attempt), attempt.response_excerpt), "wide"],
  ["Took", (attempt) => (attempt.duration_ms === null ? NONE : `${attempt.duration_ms} ms`), "number"],
];

export async function callbackCards(viewer, { customer_id, delivery }) {
  const isOperator = viewer.role === "operator";
  const at = (route) => withQuery((isOperator ? "/v1/admin" : "/v1") + route, { customer_id });
  const unlessUnset = (error) => (error.status === 404 ? null : Promise.reject(error));
  const [callback, scopes, history] = await Promise.all([
    get(at("/callback")).catch(unlessUnset),
    loadScopes(viewer),
    deliveries(at, delivery),
  ]);
  return [
    card(
      "Callback",
      settings(at, callback, isOperator),
      scopes.customer.length > 0 &&
        filter("customer_id", "Whose callback", scopeChoices(scopes, "customer", "Your own"), customer_id),
      callback && callbackActions(at),
    ),
    card(
      "Delivery history",
      history,
      filter("delivery", "Delivery status", anyOf("Any status", ["pending", "delivered", "failed"]), delivery),
    ),
  ];
}

function settings(at, callback, isOperator) {
  const boxes = Object.entries(isOperator ? OPERATOR_EVENTS : TENANT_EVENTS).map(([event, label]) =>
    checkbox(event, label, { value: callback?.events.includes(event) ?? true, hint: code(event) }),
  );
  return form({
    fields: [
      text("url", "URL", {
        value: callback?.url,
        required: true,
        placeholder: "https://example.com/hooks/model-gate",
        hint: "HTTPS, at a public address",
      }),
      !isOperator &&
        decimal("balance_threshold", "Balance threshold (USD)", {
          value: typed(callback?.balance_threshold),
          placeholder: "None",
          hint: "Keys, groups, projects and customers each have a threshold of their own.",
        }),
      checkboxes("events", "Send an event when", boxes),
    ],
    submit: "Save callback",
    async action(values) {
      // Null is all events, those of later versions included.
      const { secret } = await send("PUT", at("/callback"), {
        ...values,
        events: values.events.length === boxes.length ? null : values.events,
      });
      if (secret) showSecret("Signing secret", secret);
      else sent("Saved.");
    },
  });
}

function sent(message) {
  toast(message);
  refresh();
}

function callbackActions(at) {
  const rotate = () =>
    ask(
      "Rotate the signing secret?",
      "The old secret signs too for 24 hours, so that you have time to deploy the new one.",
      {
        fields: [checkbox("revoke_old", "Stop the old secret now", { hint: "For one that has leaked" })],
        submit: "Rotate secret",
        action: (values) => postOnce(at("/callback/secret"), values),
        done: ({ secret }) => showSecret("Signing secret", secret),
      },
    );
  const remove = () =>
    ask("Remove the callback?", "Pending events fail, and its secret is gone. The history stays.", {
      submit: "Remove callback",
      danger: true,
      action: () => send("DELETE", at("/callback")),
      done: "The callback is removed.",
    });
  return [
    button("Send a test event", () => post(at("/callback/test")).then(() => sent("A test event is on its way."))),
    button("Rotate secret", rotate),
    button("Remove", remove),
  ];
}

function deliveries(at, status) {
  const show = (event) =>
    showDialog(event.event, table(ATTEMPT_COLUMNS, event.attempts, h("p", "No attempt yet.")), json(event.data));
  const replay = (event) =>
    post(at(path`/events/${event.event_id}/replay`)).then(() => sent("The event is on its way again."));
  const columns = [
    [
      "Event",
      (event) =>
        twoLines(
          button(event.event, () => show(event), "text"),
          code(event.event_id),
        ),
    ],
    [
      "Status",
      (event) => twoLines(badge(event.status), event.next_attempt_at && ["Next try ", time(event.next_attempt_at)]),
    ],
    [
      "Last reply",
      ({ attempts }) =>
        attempts.length ? twoLines(outcome(attempts.at(-1)), plural(attempts.length, "attempt")) : NONE,
    ],
    ["Occurred", (event) => time(event.occurred_at)],
    ["", (event) => event.status !== "pending" && actions(button("Replay", () => replay(event), "small"))],
  ];
  const none = empty("callbacks", "No events", "Save a callback, then send a test event to see it arrive.");
  return pagedTable(at("/events"), { status }, columns, none, (event) => event.status === "pending");
}
