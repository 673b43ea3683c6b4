// A table and a prompt in place of a manifest.

import { path, withQuery } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { field, number, text, wide } from "../../lib/forms.js";
import { download } from "../../lib/parts.js";

/** How each table uploaded from this tab was read, by job. Only the upload's reply has that. */
export const tableNotes = new Map();

function paragraphs(name, label, hint, attributes) {
  const control = h("textarea", { rows: 3, spellcheck: "false", ...attributes });
  return wide(field(name, label, control, hint, () => (control.value.trim() ? control.value : null)));
}

/** One field, which reads as the table's options. Those after the prompt show once there is one. */
export function tableField() {
  const options = [
    paragraphs("system", "System prompt"),
    paragraphs("schema", "JSON Schema", "Each of its fields becomes a column."),
    number("max_tokens", "Longest answer (tokens)", { placeholder: "No cap" }),
    number("limit", "First rows only", { placeholder: "All rows" }),
    text("id_column", "Id column", { placeholder: "Row numbers" }),
    text("sheet", "Sheet", { placeholder: "The one with the columns" }),
  ];
  const more = h("div.fields");
  const nodes = options.map(({ node }) => node);
  const prompt = paragraphs("prompt", "Prompt", "For a table: asked of each row. Leave it empty for a manifest.", {
    placeholder: "Classify: {{ text }}",
    oninput: () => more.replaceChildren(...(prompt.read() ? nodes : [])),
  });
  const read = () => [prompt, ...options].map(({ name, read }) => [name, read()]).filter(([, value]) => value !== null);
  return wide({ name: "table", node: h("div.field", prompt.node, more), read: () => (prompt.read() ? read() : []) });
}

/** The form to upload, or null for a manifest. */
export function tableForm(file, options) {
  if (options.length === 0 && !/\.(csv|tsv|parquet|xlsx)$/i.test(file.name)) return null;
  const form = new FormData();
  for (const [name, value] of [...options, ["file", file]]) form.append(name, value);
  return form;
}

export function tableDownload(job, hasEnded) {
  const format = job.endpoint === "embeddings" ? "parquet" : job.table_format;
  const address = withQuery(path`/v1/jobs/${job.job_id}/table`, { format });
  return job.table_format && download(hasEnded ? "Table" : "Table so far", address, `${job.job_id}.${format}`);
}
