import { path } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { count, money, NONE, words } from "../../lib/format.js";
import { anyOf, filter, showDialog } from "../../lib/forms.js";
import { badge, button, card, code, empty, facts, json, muted, notice } from "../../lib/parts.js";
import { pagedTable } from "../../lib/tables.js";
import { errorsOf } from "./errors.js";
import { isActive, OUTCOMES } from "./shared.js";

const EXCERPT_CHARACTERS = 300;

/** The words of an answer in any dialect, without its reasoning. Empty for one that has none, such as an embedding. */
function answerText(response) {
  const content =
    response?.choices?.[0]?.message?.content ??
    response?.content ??
    response?.candidates?.[0]?.content?.parts ??
    response?.output?.flatMap((part) => part.content ?? []);
  if (!Array.isArray(content)) return String(content ?? "");
  const spoken = content.filter((part) => !part.thought && part.type !== "reasoning_text");
  return spoken.map((part) => part.text ?? "").join("");
}

export const responseParts = (response) => [
  answerText(response) && h("pre", { tabindex: 0, "aria-label": "Answer" }, answerText(response)),
  response && h("details", h("summary", "The whole response"), json(response)),
];

export async function itemBrowser(job, { status, error_class }) {
  const columns = [
    ["Id", (item) => button(h("span.excerpt", item.custom_id), () => showItem(item), "text")],
    ["Status", (item) => badge(item.status)],
    ["Answer or error", outcome, "wide"],
    ["Tokens out", (item) => (item.usage ? count(item.usage.output) : NONE), "number"],
    ["Cost", (item) => money(item.cost), "number"],
  ];
  const none = empty("jobs", "No item matches", "Try another filter.");
  const isMoving = (item) => isActive(job) && item.status === "pending";
  const classes = errorsOf(job).map(({ name }) => name);
  return card(
    "Items",
    await pagedTable(path`/v1/jobs/${job.job_id}/items`, { status, error_class }, columns, none, isMoving),
    filter("status", "Item status", anyOf("Any status", ["pending", ...OUTCOMES]), status),
    classes.length > 0 && filter("error_class", "Error class", anyOf("Any error", classes), error_class),
  );
}

function outcome({ error, response, status }) {
  const text = error?.message ?? answerText(response);
  if (text)
    return h("span.excerpt", error && h("strong", `${words(error.class)}: `), text.slice(0, EXCERPT_CHARACTERS));
  return muted(status === "pending" ? NONE : response ? "An answer with no text" : "Not stored");
}

function showItem(item) {
  const { usage, error } = item;
  showDialog(
    item.custom_id,
    error && notice("warn", h("strong", `${words(error.class)} (${error.code}): `), error.message),
    responseParts(item.response),
    facts({
      Status: badge(item.status),
      Attempt: item.attempt,
      Cost: item.cost && [`${item.cost} USD`, item.usage_estimated && muted(" (by an estimate of its usage)")],
      Tokens:
        usage &&
        Object.entries(usage)
          .filter(([, tokens]) => tokens)
          .map(([kind, tokens]) => `${count(tokens)} ${words(kind).toLowerCase()}`)
          .join(", "),
      Item: code(item.item_id),
      "Request hash": code(item.request_hash),
      "Response hash": code(item.response_hash),
    }),
  );
}
