import { getAll, path, post, postOnce, send, withQuery } from "../../lib/api.js";
import { plural, words } from "../../lib/format.js";
import { ask, checkbox, checkboxes, decimal, wide } from "../../lib/forms.js";
import { go } from "../../lib/navigation.js";
import { button, download } from "../../lib/parts.js";
import { errorsOf } from "./errors.js";
import { modelField } from "./new.js";
import { isActive } from "./shared.js";
import { tableDownload } from "./table.js";

export const CANCELLING =
  "Unsent items end at once. What the provider has already answered is still delivered and billed.";

export function jobActions(job) {
  const address = path`/v1/jobs/${job.job_id}`;
  const hasEnded = !isActive(job);
  const hasErrors = errorsOf(job).length > 0;
  const cancel = () =>
    ask("Cancel this job?", CANCELLING, {
      submit: "Cancel job",
      danger: true,
      action: () => post(`${address}/cancel`),
      done: "The job was told to stop.",
    });
  const erase = () =>
    ask(
      "Erase prompts and answers?",
      "They are erased for good, here and at the provider. Costs, usage and the ledger stay.",
      {
        submit: "Erase",
        danger: true,
        action: () => send("DELETE", `${address}/content`),
        done: "Prompts and answers are erased.",
      },
    );
  const results = (label, query) =>
    download(label, withQuery(`${address}/results`, query), `${job.job_id}-results.jsonl`);
  return [
    job.counts.pending < job.counts.submitted && [
      tableDownload(job, hasEnded),
      results(hasEnded ? "Results" : "Results so far"),
      hasEnded && hasErrors && results("With retries", { include_retries: true }),
      download("Item costs", `${address}/usage?format=csv`, `${job.job_id}-costs.csv`),
    ],
    !hasEnded && !job.cancel_requested_at && button("Cancel job", cancel),
    hasEnded && !job.content_erased && button("Erase", erase),
    hasEnded && hasErrors && job.input_stored && button("Retry", () => retry(job, address), "primary"),
  ];
}

async function retry(job, address) {
  const boxes = errorsOf(job).map(({ name, items, mayPass, cause }) =>
    checkbox(name, `${words(name)}: ${plural(items, "item")}`, { value: mayPass, hint: cause }),
  );
  ask(
    "Retry items",
    "A new job runs them under the same ids, with a hold of its own. Completed items are never sent again.",
    {
      fields: [
        checkboxes("error_classes", "Which items", boxes),
        wide(modelField(await getAll("/v1/models"), "Leave it empty to use the same model.")),
        decimal("max_cost", "Cost ceiling (USD)", { placeholder: "The same as this job's" }),
      ],
      submit: "Submit retry",
      action: (values) => postOnce(`${address}/retry`, values),
      done: (made) => go(path`/jobs/${made.job_id}`),
    },
  );
}
