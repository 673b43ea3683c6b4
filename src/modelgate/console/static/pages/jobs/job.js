import { get, path } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { count, duration, money, percent, time, words } from "../../lib/format.js";
import { live, refresh } from "../../lib/navigation.js";
import { badge, card, code, columns, facts, heading, link, meter, muted, notice, toneOf } from "../../lib/parts.js";
import { operatorActions, providerBatches } from "../operator/batches.js";
import { loadScopes, scopeName } from "../scopes.js";
import { jobActions } from "./actions.js";
import { draftQuote } from "./draft.js";
import { errorsCard } from "./errors.js";
import { itemBrowser } from "./items.js";
import { jobsAddress } from "./list.js";
import { endedOf, isActive, jobLink, modelOf, nameOf, OUTCOMES, progress } from "./shared.js";

const WAITING = {
  confirming_submission: "The provider did not confirm a batch. The gateway looks for it before sending again.",
  provider_account: "The provider refuses the operator's key or credit. The operator has been told.",
  suspended: "Unsent items wait until the suspension ends.",
  insufficient_funds: "Answers cost more than was held. The rest is sent once there is money for it.",
  provider_lost_batch: "The provider denies knowing a batch. The gateway keeps asking.",
  provider_overdue: "The provider is past its own deadline.",
  provider_cancelling: "The provider is stopping its batch. What it has answered will be delivered.",
  provider_unavailable: "The provider is down. Waiting spends no attempt.",
  provider_queue_full: "The provider's queue is full. Waiting spends no attempt.",
  spend_pacing: "Items with no output cap go out as fast as the money left covers them.",
  retry_backoff: "Some items met a passing fault, and will be tried again shortly.",
};
const NEVER_SUBMITTED =
  "This batch was refused, so nothing was held or sent. Its errors are on the batch, in the SDK that made it.";

export async function jobPage({ viewer, query, id }) {
  const isOperator = viewer.role === "operator";
  const load = () => get(jobsAddress(viewer) + path`/${id}`);
  const [first, scopes] = await Promise.all([load(), loadScopes(viewer)]);
  const title = (job, controls) =>
    heading(nameOf(job), [badge(job.status), nameOf(job) !== job.job_id && code(job.job_id)], controls);
  const items = !isOperator && itemBrowser(first, query);
  if (first.status === "draft") {
    return Promise.all([title(first), !isOperator && draftQuote(first), details(first, scopes, isOperator), items]);
  }

  function draw(job) {
    if (isActive(first) && !isActive(job)) refresh();
    return [
      title(job, isOperator ? operatorActions(job) : jobActions(job)),
      job.waiting_reason && notice("warn", h("strong", `${words(job.waiting_reason)}. `), WAITING[job.waiting_reason]),
      job.submitted_at ? progressCard(job) : notice("bad", NEVER_SUBMITTED),
      columns(costCard(job), timeline(job), details(job, scopes, isOperator)),
      errorsCard(job, !isOperator),
      isOperator && providerBatches(job),
    ];
  }
  return Promise.all([live(h("div.stack"), load, draw, isActive), items]);
}

function progressCard(job) {
  const { counts } = job;
  const tally = (status, tone) =>
    counts[status] > 0 && h(`span.key.${tone}`, h("span", h("strong", count(counts[status])), ` ${status}`));
  return card(
    "Progress",
    [
      progress(job),
      h(
        "div.tally",
        OUTCOMES.map((status) => tally(status, toneOf(status))),
        tally("pending", "plain"),
        job.reused_items > 0 && muted(`${count(job.reused_items)} reused`),
        job.via.live > 0 && muted(`${count(job.via.live)} through live calls`),
      ),
    ],
    muted(
      `${endedOf(job)} items ended · ${percent(Math.floor((1000 * (counts.submitted - counts.pending)) / counts.submitted) / 1000)}`,
    ),
  );
}

function costCard({ cost }) {
  const most = Math.max(cost.estimated, cost.reserved, cost.settled);
  const bar = (label, amount, tone) =>
    h("div", facts({ [label]: money(amount) }), meter(label, most, [[tone, Number(amount)]]));
  return card(
    "Cost",
    h(
      "div.comparison",
      bar("Settled", cost.settled, "busy"),
      bar("Estimated", cost.estimated, "plain"),
      bar("Held at submit", cost.reserved, "plain"),
      bar("Still held", cost.held, "warn"),
      Number(cost.saved) > 0 && facts({ "Saved against live prices": money(cost.saved) }),
    ),
  );
}

function timeline(job) {
  const steps = [
    ["Created", job.created_at, "plain"],
    ["Submitted", job.submitted_at, "plain"],
    ["Running", job.started_at, "busy"],
    ["Cancel requested", job.cancel_requested_at, "warn"],
    [words(job.status), job.completed_at, toneOf(job.status)],
  ].filter(([, moment]) => moment);
  const [ahead, due] = isActive(job)
    ? ["Expires", job.expires_at]
    : ["Content is deleted", !job.content_erased && job.delete_at];
  const took =
    job.submitted_at && job.completed_at && duration((new Date(job.completed_at) - new Date(job.submitted_at)) / 1000);
  return card(
    "Timeline",
    h(
      "ol.timeline",
      steps.map(([label, moment, tone]) => h(`li.${tone}`, h("span", label), muted(time(moment)))),
      isActive(job) && job.finish_by && h("li.ahead", h("span", "Finish by"), time(job.finish_by)),
      due && h("li.ahead", h("span", ahead), time(due)),
    ),
    took && muted(`Took ${took}`),
  );
}

function details(job, scopes, isOperator) {
  const { name, ...metadata } = job.metadata;
  const stored = [job.input_stored && "Prompts", job.output_stored && "answers"].filter(Boolean).join(" and ");
  return card(
    "Details",
    facts({
      Tenant: isOperator && link(path`/tenants/${job.tenant_id}`, job.tenant_id),
      Model: modelOf(job),
      Format: code(job.endpoint),
      Key: scopeName(scopes, "key", job.key_id),
      Project: scopeName(scopes, "project", job.project_id),
      Customer: scopeName(scopes, "customer", job.customer_id),
      "Retry of": job.retry_of_job_id && jobLink(job.retry_of_job_id, "The earlier job"),
      Stored: job.content_erased ? "Erased" : words(stored || "nothing"),
      Metadata:
        Object.keys(metadata).length > 0 &&
        h("code.excerpt", { title: JSON.stringify(metadata) }, JSON.stringify(metadata)),
      Ledger:
        job.submitted_at &&
        link(path`/ledger?job_id=${job.job_id}` + (isOperator ? path`&tenant=${job.tenant_id}` : ""), "Its entries"),
    }),
  );
}
