import { getAll } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { NONE, price, words } from "../lib/format.js";
import { card, empty, heading, muted, twoLines } from "../lib/parts.js";
import { table } from "../lib/tables.js";

const batchSource = ({ price_source: live, batch_price_source: batch }) =>
  batch !== live && (batch.startsWith(`${live}, `) ? batch.slice(live.length + 2) : `batch: ${batch}`);

export async function modelsPage({ viewer }) {
  const isOperator = viewer.role === "operator";
  const models = await getAll(isOperator ? "/v1/admin/models" : "/v1/models");
  const rate = (title, kind) => [
    title,
    (model) =>
      twoLines(price(model.price[kind]), model.capabilities.batch && `${price(model.batch_price[kind])} batch`),
    "number",
  ];
  const columns = [
    ["Model", (model) => twoLines(h("strong", model.id), model.capabilities.features.map(words).join(" · ")), "wide"],
    isOperator && [
      "Provider",
      (model) => twoLines(model.provider, model.provider_model !== model.id && model.provider_model),
    ],
    isOperator && ["Priced by", (model) => twoLines(model.price_source, batchSource(model))],
    ["Region", (model) => model.region ?? muted(NONE)],
    rate("Input", "input"),
    rate("Cached input", "cache_read"),
    rate("Output", "output"),
  ];
  const none = models.length
    ? empty("models", "No model matches", "Try a shorter name.")
    : empty("models", "No models yet", "Models appear once the operator has set a provider's key and allowed them.");
  const list = h("div");
  const search = (wanted) =>
    redraw(
      list,
      table(
        columns,
        models.filter((model) => model.id.toLowerCase().includes(wanted)),
        none,
      ),
    );
  search("");
  const summary = isOperator
    ? "The providers' prices for a million tokens, before any markup. The settings file changes them."
    : "Your prices for a million tokens, live and in a batch job.";
  return [
    heading(
      "Models",
      summary,
      h("input", {
        type: "search",
        placeholder: "Find a model",
        "aria-label": "Find a model",
        oninput: (event) => search(event.target.value.trim().toLowerCase()),
      }),
    ),
    card(null, list),
  ];
}
