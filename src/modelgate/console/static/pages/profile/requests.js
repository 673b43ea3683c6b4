import { get, path, post, send } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { count, money, NONE, time, words } from "../../lib/format.js";
import { anyOf, ask, filter, showDialog } from "../../lib/forms.js";
import { actions, badge, button, card, code, empty, facts, json, notice, twoLines } from "../../lib/parts.js";
import { pagedTable } from "../../lib/tables.js";
import { responseParts } from "../jobs/items.js";

const STATUSES = ["queued", "running", "completed", "failed", "cancelled", "expired"];

const isOpen = (request) => !request.completed_at;
const addressOf = (request) => path`/v1/requests/${request.request_id}`;

export async function requestsCard({ status }) {
  const columns = [
    [
      "Request",
      (request) =>
        twoLines(
          button(code(request.request_id), () => show(request), "text"),
          request.model,
        ),
    ],
    ["Status", (request) => twoLines(badge(request.status), request.error && words(request.error.class))],
    ["Created", (request) => time(request.created_at)],
    ["Cost", (request) => (isOpen(request) ? NONE : money(request.cost)), "number"],
    [
      "",
      (request) =>
        actions(
          isOpen(request)
            ? button("Cancel", () => cancel(request), "small")
            : request.delete_at && button("Erase", () => erase(request), "small"),
        ),
    ],
  ];
  const none = empty("callbacks", "No async requests", [
    "Add the header ",
    code("Prefer: respond-async"),
    " to a live call, and it runs in the background.",
  ]);
  return card(
    "Async requests",
    await pagedTable("/v1/requests", { mode: "async", status }, columns, none, isOpen),
    filter("status", "Request status", anyOf("Any status", STATUSES), status),
  );
}

const cancel = (request) =>
  ask("Cancel this request?", "It is not tried again. An answer that is already on its way is still billed.", {
    submit: "Cancel request",
    danger: true,
    action: () => post(`${addressOf(request)}/cancel`),
    done: "The request was told to stop.",
  });

const erase = (request) =>
  ask("Erase its prompt and answer?", "They are erased for good. Its cost, usage and ledger entries stay.", {
    submit: "Erase",
    danger: true,
    action: () => send("DELETE", `${addressOf(request)}/content`),
    done: "The prompt and answer are erased.",
  });

async function show(summary) {
  const { error, usage, ...request } = await get(addressOf(summary));
  showDialog(
    request.request_id,
    error && notice("warn", error.message),
    responseParts(request.response),
    request.request && h("details", h("summary", "The request"), json(request.request)),
    facts({
      Status: badge(request.status),
      Model: request.served_by,
      "Provider's status": request.response_status,
      Attempts: request.attempts,
      Tokens: `${count(usage.input + usage.cache_read + usage.cache_write)} in, ${count(usage.output)} out`,
      Cost: `${request.cost} USD`,
    }),
  );
}
