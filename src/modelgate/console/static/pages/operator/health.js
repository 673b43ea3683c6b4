// Alerts and the audit.

import { get } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { count, plural, time, words } from "../../lib/format.js";
import { refresh } from "../../lib/navigation.js";
import { button, card, empty, heading, notice, twoLines } from "../../lib/parts.js";
import { table } from "../../lib/tables.js";
import { jobLink } from "../jobs/shared.js";

const ALERT_COLUMNS = [
  [
    "Alert",
    ({ kind, subject }) => twoLines(h("strong", words(kind)), subject.startsWith("job_") ? jobLink(subject) : subject),
  ],
  ["What happened", (alert) => alert.message, "wide"],
  ["Times", (alert) => count(alert.count), "number"],
  ["First", (alert) => time(alert.first_at)],
  ["Last", (alert) => time(alert.last_at)],
];

export const alertTable = (alerts) =>
  table(
    ALERT_COLUMNS,
    alerts,
    empty("alerts", "All quiet", "A refused provider key, a lost batch or a stalled provider would show here."),
  );

export const alertsPage = async () => [
  heading("Alerts", "Faults that need you, newest first."),
  card(null, alertTable((await get("/v1/admin/alerts")).data)),
];

export async function auditPage() {
  const { ok, problems } = await get("/v1/admin/audit");
  return [
    heading(
      "Audit",
      "Recomputes every balance, hold, spend and count from the ledger and the items.",
      button("Run again", refresh),
    ),
    card(
      null,
      ok
        ? empty("audit", "The books add up", "The audit ran just now, and found no difference.")
        : [
            notice("bad", `The audit found ${plural(problems.length, "problem")}.`),
            table([["Problem", String, "wide"]], problems),
          ],
    ),
  ];
}
