// A file becomes a draft, whose page then shows the quote.

import { getAll, path, post, send, upload } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { words } from "../../lib/format.js";
import { checkbox, decimal, field, form, number, select, text, wide } from "../../lib/forms.js";
import { go } from "../../lib/navigation.js";
import { card, code, heading } from "../../lib/parts.js";
import { loadScopes, scopeChoices } from "../scopes.js";
import { tableField, tableForm, tableNotes } from "./table.js";

const ENDPOINTS = [
  ["chat.completions", "OpenAI chat completions"],
  ["responses", "OpenAI responses"],
  ["embeddings", "OpenAI embeddings"],
  ["moderations", "OpenAI moderations"],
  ["messages", "Anthropic messages"],
  ["generate_content", "Gemini generate content"],
];
const EXAMPLE = { custom_id: "row-1", request: { messages: [{ role: "user", content: "Hello" }], max_tokens: 200 } };

export const modelField = (models, hint) =>
  text("model", "Model", { suggestions: models.map((model) => model.id), hint });

export async function newJobPage({ viewer }) {
  const [models, scopes] = await Promise.all([getAll("/v1/models"), loadScopes(viewer)]);
  const picker = h("input", { type: "file", required: true });
  const bar = h("progress", { hidden: true, "aria-label": "Upload" });
  const chargeTo = (kind) =>
    scopes[kind].length > 0 && select(`${kind}_id`, words(kind), scopeChoices(scopes, kind, "None"));

  function askForTheFileAgain() {
    picker.value = "";
    throw Object.assign(new Error("The file has changed or moved since you chose it. Choose it again."), {
      field: "file",
    });
  }

  async function makeDraft({ file, name, table, ...options }) {
    // A browser will not read a file that was saved again after it was chosen, and an upload blames the network.
    await file.slice(0, 1).text().catch(askForTheFileAgain);
    const rows = tableForm(file, table);
    const served = models.find((model) => model.id === options.model)?.capabilities.endpoints ?? [];
    if (rows && served.includes("embeddings") && !served.includes(options.endpoint)) options.endpoint = "embeddings";
    const given = Object.fromEntries(Object.entries(options).filter(([, value]) => value !== null));
    const { job_id: id } = await post("/v1/jobs", { ...given, metadata: { name: name ?? file.name } });
    Object.assign(bar, { hidden: false, value: 0 });
    try {
      const show = (share) => (bar.value = share);
      if (rows) tableNotes.set(id, (await upload(path`/v1/jobs/${id}/table`, rows, null, show)).notes);
      else await upload(path`/v1/jobs/${id}/items`, file, "application/jsonl", show);
    } catch (error) {
      // If this fails too, the empty draft lapses by itself.
      await send("DELETE", path`/v1/jobs/${id}`).catch(() => {});
      throw error;
    } finally {
      bar.hidden = true;
    }
    if (picker.isConnected) go(path`/jobs/${id}`);
  }

  const fields = [
    wide(field("file", "File", picker, "Choose a manifest or a table, or drop one here.", () => picker.files[0])),
    tableField(),
    select("endpoint", "Request format", ENDPOINTS, {
      hint: "Answers come back in the same format, whichever provider runs them.",
    }),
    modelField(models, "A table needs one. In a manifest it replaces each line's own."),
    text("name", "Name", { placeholder: "The file's name" }),
    decimal("max_cost", "Cost ceiling (USD)", { placeholder: "None" }),
    text("finish_by", "Finish by", {
      type: "datetime-local",
      parse: (typed) => new Date(typed).toISOString(),
      hint: "Items still open as it nears go through live calls, at live prices.",
    }),
    chargeTo("project"),
    chargeTo("customer"),
    number("max_attempts", "Tries for each item", { placeholder: "Default" }),
    select("storage", "Prompts and answers", [
      ["", "Keep them as the account does"],
      ["metadata", "Do not store them"],
    ]),
    checkbox("reuse", "Reuse earlier answers", { hint: "A request that was answered before is free." }),
  ];
  return [
    heading("New job", "Upload a file to get a quote. Nothing is held or sent until you submit it."),
    card(null, form({ fields, submit: "Upload and get a quote", action: makeDraft, beside: bar })),
    card("What the file holds", [
      h(
        "p.muted",
        "One request on each line, under a ",
        code("custom_id"),
        " of your own. Batch files for OpenAI, Anthropic and Gemini work as they are.",
      ),
      h("pre", JSON.stringify(EXAMPLE)),
      h(
        "p.muted",
        "Or, with a prompt, a table: CSV, TSV, xlsx, Parquet or plain JSON Lines. It comes back with an answer beside ",
        "each row, unless prompts and answers are not stored.",
      ),
    ]),
  ];
}
