// A file becomes a draft, whose page then shows the quote.

import { getAll, path, post, send, upload } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { words } from "../../lib/format.js";
import { decimal, field, form, number, select, text, wide } from "../../lib/forms.js";
import { go } from "../../lib/navigation.js";
import { card, code, heading } from "../../lib/parts.js";
import { loadScopes, scopeChoices } from "../scopes.js";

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

  async function makeDraft({ file, name, ...options }) {
    const given = Object.fromEntries(Object.entries(options).filter(([, value]) => value !== null));
    const { job_id: id } = await post("/v1/jobs", { ...given, metadata: { name: name ?? file.name } });
    Object.assign(bar, { hidden: false, value: 0 });
    try {
      await upload(path`/v1/jobs/${id}/items`, file, "application/jsonl", (share) => (bar.value = share));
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
    wide(field("file", "File", picker, "Choose a JSON Lines file, or drop one here.", () => picker.files[0])),
    select("endpoint", "Request format", ENDPOINTS, {
      hint: "Answers come back in the same format, whichever provider runs them.",
    }),
    modelField(models, "Replaces each line's own model. Leave it empty to keep those."),
    text("name", "Name", { placeholder: "The file's name" }),
    decimal("max_cost", "Cost ceiling (USD)", { placeholder: "None" }),
    chargeTo("project"),
    chargeTo("customer"),
    number("max_attempts", "Tries for each item", { placeholder: "Default" }),
    select("storage", "Prompts and answers", [
      ["", "Keep them as the account does"],
      ["metadata", "Do not store them"],
    ]),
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
    ]),
  ];
}
