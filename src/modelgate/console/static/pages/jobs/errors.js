import { count, words } from "../../lib/format.js";
import { h } from "../../lib/dom.js";
import { linkWith } from "../../lib/navigation.js";
import { card } from "../../lib/parts.js";
import { table } from "../../lib/tables.js";

/** Each class: whether the same request may work next time, and why it failed. */
const CLASSES = {
  provider: [true, "The provider failed, or returned no readable result."],
  rate_limit: [true, "The provider's rate limit outlasted every attempt."],
  expired: [true, "Time ran out before the provider answered."],
  provider_account: [true, "The provider refused the operator's key or credit."],
  lost: [true, "The provider lost the batch. These items may have run, but were not billed."],
  cancelled: [true, "Stopped by a cancel, or by the cost ceiling."],
  validation: [false, "The provider refused the request. Correct it, or use another model."],
  safety: [false, "A safety filter blocked the prompt or the answer."],
};

export const errorsOf = (job) =>
  Object.entries({ ...job.error_counts, cancelled: job.counts.cancelled })
    .filter(([, items]) => items)
    .sort(([, a], [, b]) => b - a)
    .map(([name, items]) => ({ name, items, mayPass: CLASSES[name]?.[0], cause: CLASSES[name]?.[1] }));

export function errorsCard(job, hasItemBrowser) {
  const showItems = ({ name }) =>
    h(
      "a",
      {
        href: linkWith({ error_class: name, status: null }),
        onclick: () => document.querySelector("[aria-label=Items]").scrollIntoView(),
      },
      words(name),
    );
  const columns = [
    ["Class", hasItemBrowser ? showItems : ({ name }) => words(name)],
    ["Cause", ({ cause }) => cause, "wide"],
    [
      "Advice",
      ({ mayPass }) => (mayPass ? h("span.badge.good", "Worth retrying") : h("span.badge.plain", "Would fail again")),
    ],
    ["Items", ({ items }) => count(items), "number"],
  ];
  const errors = errorsOf(job);
  return errors.length > 0 && card("Errors by class", table(columns, errors));
}
