import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { money, plural, words } from "../lib/format.js";
import { live } from "../lib/navigation.js";
import { card, empty, heading, link, stat, stats } from "../lib/parts.js";
import { table } from "../lib/tables.js";
import { jobsAddress, newJobButton, noJobs } from "./jobs/list.js";
import { ACTIVE, isActive, jobColumns } from "./jobs/shared.js";
import { alertTable } from "./operator/health.js";
import { marginStats } from "./operator/providers.js";
import { lastDays, loadSpend, spendChart, usageAddress } from "./usage/shared.js";

const DAYS = 30;
const ROWS = 5;

export function overviewPage({ viewer }) {
  const isOperator = viewer.role === "operator";
  const by = isOperator ? "tenant" : "model";
  const period = lastDays(DAYS);
  let rest;

  // Only the open jobs are polled. The rest is read anew when they have moved.
  async function load() {
    const pages = await Promise.all(ACTIVE.map((status) => get(jobsAddress(viewer), { status, limit: ROWS })));
    const running = pages.flatMap((page) => page.data);
    if (JSON.stringify(running) !== JSON.stringify(rest?.running)) {
      const [funds, spend, latest, alerts] = await Promise.all([
        isOperator ? get("/v1/admin/usage/providers", { ...period, limit: 1 }) : get("/v1/account"),
        loadSpend(usageAddress(viewer), period, by),
        get(jobsAddress(viewer), { limit: ROWS + running.length }),
        isOperator && get("/v1/admin/alerts"),
      ]);
      const cutShort = ACTIVE.filter((_, place) => pages[place].next);
      rest = { running, cutShort, funds, spend, latest, alerts };
    }
    return rest;
  }

  function draw({ running, cutShort, funds, spend, latest, alerts }) {
    const { report, points, labels } = spend;
    const recent = latest.data.filter((job) => !isActive(job)).slice(0, ROWS);
    return [
      heading("Overview", isOperator ? "Every tenant of this gateway." : null, newJobButton(viewer)),
      stats(
        isOperator ? marginStats(funds.total, `In the last ${DAYS} days`) : accountStats(viewer, funds, report.total),
      ),
      alerts.data?.length > 0 &&
        card("Latest alerts", alertTable(alerts.data.slice(0, ROWS)), link("/alerts", "All alerts")),
      card(
        `Spend in the last ${DAYS} days`,
        report.total.cost.settled > 0
          ? spendChart("Spend by day", period, points, labels)
          : empty("usage", "Nothing spent yet", "Each day's spend shows here as work is billed."),
        link("/usage", "See usage"),
      ),
      running.length > 0 &&
        card(
          "Running now",
          table(
            jobColumns(viewer).filter((column) => column[0] !== "Ended"),
            running,
          ),
          cutShort.map((status) => link(`/jobs?status=${status}`, `All ${words(status).toLowerCase()}`)),
        ),
      (recent.length > 0 || !running.length) &&
        card("Recent jobs", table(jobColumns(viewer), recent, noJobs(viewer)), link("/jobs", "All jobs")),
    ];
  }
  return live(h("div.stack"), load, draw, ({ running }) => running.length > 0);
}

function accountStats(viewer, { balance, held, available }, { cost, counts }) {
  const isCustomer = viewer.role === "customer";
  return [
    !(isCustomer && available === null) &&
      stat(
        isCustomer ? "Left of your limit" : "Balance",
        money(balance),
        available === null ? "No credit limit" : [money(available), " available"],
      ),
    stat("Held", money(held), "For work that is still open"),
    stat(`Spent in ${DAYS} days`, money(cost.settled), `${plural(counts.completed, "item")} completed`),
    stat(`Saved in ${DAYS} days`, money(cost.saved), "Against live prices"),
  ];
}
