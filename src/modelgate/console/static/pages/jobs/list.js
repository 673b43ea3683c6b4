import { h } from "../../lib/dom.js";
import { words } from "../../lib/format.js";
import { anyOf, filter } from "../../lib/forms.js";
import { icon } from "../../lib/icons.js";
import { actions, card, empty, heading, link } from "../../lib/parts.js";
import { pagedTable } from "../../lib/tables.js";
import { loadScopes, scopeChoices } from "../scopes.js";
import { ACTIVE, ENDED, isActive, jobColumns } from "./shared.js";

export const jobsAddress = (viewer) => (viewer.role === "operator" ? "/v1/admin/jobs" : "/v1/jobs");

export const newJobButton = (viewer) =>
  viewer.role !== "operator" && h("a.button.primary", { href: "#/jobs/new" }, icon("plus"), "New job");

export const noJobs = (viewer) =>
  empty(
    "jobs",
    "No jobs yet",
    "A job runs a file of requests at batch prices. Its quote comes first, before any money is held.",
    newJobButton(viewer),
  );

export async function jobsPage({ viewer, query }) {
  const noMatch = empty("jobs", "No job matches", "Try another filter.", link("/jobs", "Show all jobs"));
  const [jobs, scopes] = await Promise.all([
    pagedTable(
      jobsAddress(viewer),
      query,
      jobColumns(viewer),
      Object.keys(query).length ? noMatch : noJobs(viewer),
      isActive,
    ),
    loadScopes(viewer),
  ]);
  const byScope = (kind) =>
    scopes[kind].length > 0 &&
    filter(`${kind}_id`, words(kind), scopeChoices(scopes, kind, `Any ${kind}`), query[`${kind}_id`]);
  return [
    heading(
      "Jobs",
      query.tenant_id ? `Batch jobs of ${query.tenant_id}, newest first.` : "Batch jobs, newest first.",
      newJobButton(viewer),
    ),
    actions(
      filter("status", "Status", anyOf("Any status", ["draft", ...ACTIVE, ...ENDED]), query.status),
      ["project", "customer", "key"].map(byScope),
    ),
    card(null, jobs),
  ];
}
