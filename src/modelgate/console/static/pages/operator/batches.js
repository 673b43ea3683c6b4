// A job's provider batches, and the recorded actions that get a stuck one moving.

import { path, post } from "../../lib/api.js";
import { count, NONE, time, words } from "../../lib/format.js";
import { ask, showDialog, text, wide } from "../../lib/forms.js";
import { actions, badge, button, card, code, empty, facts, notice, twoLines } from "../../lib/parts.js";
import { table } from "../../lib/tables.js";
import { CANCELLING } from "../jobs/actions.js";
import { isActive } from "../jobs/shared.js";

const RESCUES = {
  collect: {
    states: ["open", "confirming"],
    explanation: "Asks the provider now, and collects what it has. Items that have ended stay as they are.",
  },
  adopt: {
    states: ["confirming"],
    explanation:
      "Names the batch that the gateway cannot find. It is not cancelled or deleted until its results prove it ours.",
  },
  write_off: {
    states: ["uploading", "creating", "confirming", "open"],
    danger: true,
    explanation: "Ends its open items as lost. The tenant gets their hold back, and their cost is booked as your loss.",
  },
};

function recorded(address, submit, { explanation, danger }, fields = []) {
  return () =>
    ask(`${submit}?`, explanation, {
      fields: [...fields, wide(text("reason", "Reason", { hint: "Recorded with the action" }))],
      submit,
      danger,
      action: (values) => post(address, values),
      done: "Done and recorded.",
    });
}

export const operatorActions = (job) =>
  isActive(job) &&
  !job.cancel_requested_at &&
  button(
    "Cancel job",
    recorded(path`/v1/admin/jobs/${job.job_id}/cancel`, "Cancel job", { explanation: CANCELLING, danger: true }),
  );

export function providerBatches(job) {
  const rescues = (batch) =>
    Object.entries(RESCUES)
      .filter(([, { states }]) => states.includes(batch.state))
      .map(([name, rescue]) => {
        const fields = name === "adopt" ? [wide(text("native_id", "The provider's batch id", { required: true }))] : [];
        return button(
          words(name),
          recorded(path`/v1/admin/jobs/${job.job_id}/batches/${batch.batch}/${name}`, words(name), rescue, fields),
          "small",
        );
      });
  const batchColumns = [
    [
      "Batch",
      (batch) =>
        twoLines(
          button(`Batch ${batch.batch}`, () => showBatch(batch), "text"),
          `${batch.provider} · ${batch.model}`,
        ),
    ],
    ["State", (batch) => twoLines(badge(batch.state), batch.waiting_reason && words(batch.waiting_reason))],
    ["At the provider", (batch) => twoLines(code(batch.native_id) || NONE, batch.error ?? batch.native_status), "wide"],
    ["Items", (batch) => twoLines(count(batch.items), `attempt ${batch.attempt}`), "number"],
    ["Last poll", (batch) => time(batch.polled_at)],
    ["", (batch) => actions(rescues(batch))],
  ];
  const actionColumns = [
    ["Action", (action) => twoLines(words(action.action), action.detail)],
    ["Batch", (action) => action.batch ?? NONE],
    ["Reason", (action) => action.reason ?? NONE, "wide"],
    ["When", (action) => time(action.created_at)],
  ];
  return [
    card(
      "Provider batches",
      table(
        batchColumns,
        job.provider_batches,
        empty("jobs", "None yet", "Batches appear as the job is split and sent."),
      ),
    ),
    job.actions.length > 0 && card("Recorded actions", table(actionColumns, job.actions)),
  ];
}

function showBatch(batch) {
  const moment = (value) => value && time(value);
  showDialog(
    `Batch ${batch.batch}`,
    batch.error && notice("warn", batch.error),
    facts({
      Provider: `${batch.provider} · ${batch.model}`,
      State: badge(batch.state),
      Tag: code(batch.tag),
      "Native id": code(batch.native_id),
      "Native status": batch.native_status,
      "Native counts": Object.entries(batch.native_counts ?? {})
        .map(([name, items]) => `${count(items)} ${name}`)
        .join(", "),
      "Input file": code(batch.file_id),
      "Result files": code(batch.result_files?.join(", ")),
      "Unmatched lines": batch.unmatched,
      Sent: moment(batch.sent_at),
      "Last poll": moment(batch.polled_at),
      "Cancel sent": moment(batch.cancel_sent_at),
      Ended: moment(batch.ended_at),
    }),
  );
}
