// Every page, and who is offered it. Hiding a page is a courtesy: the API refuses what a key may not see.

import { words } from "./lib/format.js";
import { jobPage } from "./pages/jobs/job.js";
import { jobsPage } from "./pages/jobs/list.js";
import { newJobPage } from "./pages/jobs/new.js";
import { ledgerPage } from "./pages/ledger.js";
import { modelsPage } from "./pages/models.js";
import { alertsPage, auditPage } from "./pages/operator/health.js";
import { providersPage } from "./pages/operator/providers.js";
import { tenantPage, tenantsPage } from "./pages/operator/tenants.js";
import { overviewPage } from "./pages/overview.js";
import { profilePage } from "./pages/profile/profile.js";
import { scopesPage } from "./pages/scopes.js";
import { statementPage } from "./pages/usage/statement.js";
import { usagePage } from "./pages/usage/usage.js";

const KEYS = ["owner", "member", "customer"];
const EVERYONE = [...KEYS, "operator"];

// By section: [route, page, roles, title in the menu, icon]. A * in a route stands for an id.
const SECTIONS = {
  "": [
    ["/", overviewPage, EVERYONE, "Overview", "overview"],
    ["/jobs", jobsPage, EVERYONE, "Jobs", "jobs"],
    ["/jobs/new", newJobPage, KEYS],
    ["/jobs/*", jobPage, EVERYONE],
    ["/models", modelsPage, EVERYONE, "Models", "models"],
  ],
  Money: [
    ["/usage", usagePage, EVERYONE, "Usage", "usage"],
    ["/statement", statementPage, ["owner", "customer", "operator"], "Statement", "statement"],
    ["/ledger", ledgerPage, KEYS, "Ledger", "ledger"],
    ["/ledger", ledgerPage, ["operator"]],
    ["/providers", providersPage, ["operator"], "Provider cost", "ledger"],
  ],
  Access: ["key", "group", "project", "customer"].map((kind) => [
    `/${kind}s`,
    scopesPage(kind),
    ["owner"],
    `${words(kind)}s`,
    kind,
  ]),
  Operations: [
    ["/tenants", tenantsPage, ["operator"], "Tenants", "tenants"],
    ["/tenants/*", tenantPage, ["operator"]],
    ["/alerts", alertsPage, ["operator"], "Alerts", "alerts"],
    ["/audit", auditPage, ["operator"], "Audit", "audit"],
  ],
  Profile: [
    ["/profile", profilePage, ["owner", "customer"], "Callbacks and async results", "callbacks"],
    ["/profile", profilePage, ["member"], "Async results", "callbacks"],
    ["/profile", profilePage, ["operator"], "Callbacks", "callbacks"],
  ],
};

const offered = (viewer, pages) =>
  pages
    .filter(([, , roles]) => roles.includes(viewer.role))
    .map(([route, draw, , title, symbol]) => ({ route, draw, title, symbol }));

export const menuFor = (viewer) =>
  Object.entries(SECTIONS)
    .map(([section, pages]) => ({ section, pages: offered(viewer, pages).filter((page) => page.title) }))
    .filter(({ pages }) => pages.length);

export function findPage(viewer, route) {
  for (const page of offered(viewer, Object.values(SECTIONS).flat())) {
    const match = route.match(`^${page.route.replace("*", "(\\w[\\w.-]*)")}$`);
    if (match) return { ...page, id: match[1] };
  }
  return null;
}
