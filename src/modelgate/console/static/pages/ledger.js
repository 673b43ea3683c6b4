import { path } from "../lib/api.js";
import { money, NONE, time, words } from "../lib/format.js";
import { anyOf, filter } from "../lib/forms.js";
import { card, code, empty, heading, twoLines } from "../lib/parts.js";
import { pagedTable } from "../lib/tables.js";
import { jobLink } from "./jobs/shared.js";

const KINDS = [
  "credit",
  "refund",
  "adjustment",
  "batch.reserved",
  "batch.item.settled",
  "batch.reconciled",
  "request.settled",
];

const change = (amount) => (Number(amount) ? money(amount) : NONE);

export function ledgerCard(viewer, { tenant, job_id, kind }, title) {
  const isOperator = viewer.role === "operator";
  const columns = [
    ["Entry", (entry) => twoLines(words(entry.kind), time(entry.created_at))],
    [
      "For",
      (entry) =>
        twoLines(
          entry.job_id ? jobLink(entry.job_id, code(entry.item_id ?? entry.job_id)) : code(entry.request_id),
          entry.reference,
        ),
      "wide",
    ],
    ["Amount", (entry) => change(entry.amount), "number"],
    ["Balance change", (entry) => change(entry.balance_change), "number"],
    viewer.role !== "customer" && ["Hold change", (entry) => change(entry.held_change), "number"],
  ];
  const kinds = anyOf("Any kind", isOperator ? [...KINDS, "loss"] : KINDS);
  const none = empty("ledger", "No entries", "Each credit, hold and charge is written here, and never changed.");
  return pagedTable(
    isOperator ? path`/v1/admin/tenants/${tenant}/ledger` : "/v1/ledger",
    { job_id, kind, order: "desc" },
    columns,
    none,
  ).then((entries) => card(title, entries, filter("kind", "Kind", kinds, kind)));
}

export const ledgerPage = async ({ viewer, query }) => [
  heading("Ledger", ["Every movement of money, newest first", query.job_id && [", for ", jobLink(query.job_id)], "."]),
  await ledgerCard(viewer, query, "Entries"),
];
