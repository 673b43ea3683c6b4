// How a job reads, wherever it is shown.

import { h } from "../../lib/dom.js";
import { count, money, NONE, time, words } from "../../lib/format.js";
import { badge, link, meter, toneOf, twoLines } from "../../lib/parts.js";
import { path } from "../../lib/api.js";

export const ACTIVE = ["queued", "running", "finalizing", "cancel_requested"];
export const ENDED = ["completed", "completed_with_errors", "failed", "expired", "cancelled"];
export const OUTCOMES = ["completed", "failed", "expired", "cancelled"];

export const isActive = (job) => ACTIVE.includes(job.status);
export const jobLink = (id, label = id) => link(path`/jobs/${id}`, label);
export const nameOf = (job) => (typeof job.metadata.name === "string" && job.metadata.name.trim()) || job.job_id;
export const modelOf = (job) => job.model ?? "Each item's own";
export const endedOf = ({ counts }) => `${count(counts.submitted - counts.pending)} of ${count(counts.submitted)}`;

export const progress = ({ counts }) =>
  meter(
    [...OUTCOMES, "pending"].map((status) => `${count(counts[status])} ${status}`).join(", "),
    counts.submitted,
    OUTCOMES.map((status) => [toneOf(status), counts[status]]),
  );

export const jobColumns = (viewer) => [
  [
    "Job",
    (job) =>
      twoLines(h("span.excerpt", jobLink(job.job_id, nameOf(job))), [
        job.model ?? job.endpoint,
        job.retry_of_job_id && " · retry",
      ]),
    "wide",
  ],
  viewer.role === "operator" && ["Tenant", (job) => link(path`/tenants/${job.tenant_id}`, job.tenant_id)],
  ["Status", (job) => twoLines(badge(job.status), job.waiting_reason && words(job.waiting_reason))],
  [
    "Items",
    (job) => twoLines(progress(job), [endedOf(job), job.counts.failed > 0 && ` · ${count(job.counts.failed)} failed`]),
  ],
  ["Created", (job) => time(job.created_at)],
  ["Ended", (job) => time(job.completed_at)],
  [
    "Cost",
    (job) =>
      job.submitted_at ? twoLines(money(job.cost.settled), isActive(job) && [money(job.cost.held), " held"]) : NONE,
    "number",
  ],
];
