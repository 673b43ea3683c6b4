import { path, post, postOnce, send } from "../../lib/api.js";
import { compact, count, money } from "../../lib/format.js";
import { ask, form, refusal } from "../../lib/forms.js";
import { go, refresh } from "../../lib/navigation.js";
import { button, card, notice, stat, stats, twoLines } from "../../lib/parts.js";
import { table } from "../../lib/tables.js";
import { tableNotes } from "./table.js";

const COLUMNS = [
  ["Model", (part) => twoLines(part.model, part.notes.join(" ")), "wide"],
  ["Items", (part) => count(part.items), "number"],
  ["Input tokens", (part) => compact(part.input_tokens), "number"],
  ["Estimated", (part) => money(part.estimated), "number"],
  ["Highest estimate", (part) => money(part.highest), "number"],
];

/** A draft's quote, or why it has none. */
export async function draftQuote(job) {
  const address = path`/v1/jobs/${job.job_id}`;
  const discard = button("Delete draft", () =>
    ask("Delete this draft?", "Its items are deleted with it. Nothing was held or sent.", {
      submit: "Delete draft",
      danger: true,
      action: () => send("DELETE", address),
      done: () => go("/jobs"),
    }),
  );
  const { cost, quote, error } = await post(`${address}/estimate`).catch((error) => ({ error }));
  if (error) return card("This draft cannot be submitted", refusal(error), discard);
  return [
    stats(
      stat("Items", count(job.counts.submitted), "Every line passed its checks"),
      stat("Estimated cost", money(cost.estimated), "You pay for what is really used"),
      stat("Held at submit", money(cost.reserved), "What is not used goes back"),
      stat("Highest estimate", money(quote.highest), "If every answer is as long as it can be"),
    ),
    card("Quote", [
      table(COLUMNS, quote.models),
      tableNotes.get(job.job_id)?.map((note) => notice("warn", note)),
      tableNotes.has(job.job_id) &&
        !job.table_format &&
        notice("warn", "This job stores no content, so it will give results by row id, and not the table."),
      quote.shortfall && notice("warn", quote.shortfall),
      form({
        submit: "Submit job",
        beside: discard,
        action: () => postOnce(`${address}/submit`, {}).then(refresh),
      }),
    ]),
  ];
}
