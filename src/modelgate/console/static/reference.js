// The API reference, drawn from the gateway's own OpenAPI description.

import { h, redraw } from "./lib/dom.js";
import { card, download, heading, muted } from "./lib/parts.js";

const TONES = { get: "good", post: "busy", put: "warn", patch: "warn", delete: "bad" };

const api = await (await fetch("/openapi.json")).json();
const operations = Object.entries(api.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, operation]) => ({ path, method, ...operation })),
);
const sections = [...Map.groupBy(operations, (operation) => operation.tags[0])];

const prose = (text = "") => text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));
const anchor = (tag) => tag.toLowerCase().replaceAll(" ", "-");
const resolve = (schema) => (schema.$ref ? api.components.schemas[schema.$ref.split("/").pop()] : schema);

function typeOf(given) {
  const schema = resolve(given);
  if (schema.anyOf) return schema.anyOf.map(typeOf).join(" | ");
  const values = schema.enum ?? ("const" in schema && [schema.const]);
  if (values) return values.map((value) => JSON.stringify(value)).join(" | ");
  if (schema.type === "array") return `list of ${typeOf(schema.items ?? {})}`;
  return schema.format ?? [schema.type ?? "any"].flat().join(" | ");
}

/** The objects that a value can be, or be a list of. */
function objectsIn(given) {
  const schema = resolve(given);
  if (schema.properties) return [schema];
  return (schema.anyOf ?? (schema.items ? [schema.items] : [])).flatMap(objectsIn);
}

function field(name, schema, notes, description = schema.description) {
  const facts = [typeOf(schema), ...notes, "default" in schema && `default ${JSON.stringify(schema.default)}`];
  return h(
    "li",
    h("code", name),
    muted(facts.filter(Boolean).join(" · ")),
    description && h("p", prose(description)),
    objectsIn(schema).map((inner) => unfolding("details", "Fields", () => fields(inner))),
  );
}

const fields = (object, marksRequired) =>
  h(
    "ul",
    Object.entries(object.properties).map(([name, schema]) =>
      field(name, schema, [marksRequired && object.required?.includes(name) && "required"]),
    ),
  );

function body(title, { content = {} }, isRequest) {
  return Object.entries(content).map(([mediaType, media]) => [
    h("h3", title, muted(mediaType, media["x-line-schema"] && ", each line")),
    objectsIn(media["x-line-schema"] ?? media.schema).map((object) => fields(object, isRequest)),
  ]);
}

/** Its content is made when it is first opened. */
function unfolding(selector, summary, content, id) {
  const element = h(selector, { id }, h("summary", summary));
  element.addEventListener("toggle", () => element.append(h("div", content())), { once: true });
  return element;
}

function route({ path, method, operationId, summary, description, security, parameters, requestBody, responses }) {
  const title = [h(`span.badge.${TONES[method]}`, method.toUpperCase()), h("code", path), muted(summary)];
  const details = () => [
    description && h("p", prose(description)),
    h(
      "p.muted",
      security ? (security[0].AdminToken ? "Needs the admin token. " : "Needs a key. ") : "Needs no key. ",
      h("a", { href: `#${operationId}` }, operationId),
    ),
    parameters && h("h3", "Parameters"),
    h("ul", parameters?.map((p) => field(p.name, p.schema, [p.in, p.required && "required"], p.description))),
    requestBody && body("Body", requestBody, true),
    Object.entries(responses).map(([status, reply]) =>
      status === "5XX" ? null : body(status === "4XX" ? "Errors" : `Reply ${status}`, reply),
    ),
  ];
  return unfolding("details.route", title, details, operationId);
}

function showLinked() {
  const target = document.getElementById(location.hash.slice(1));
  if (target?.matches("details")) target.open = true;
  target?.scrollIntoView();
}

document.documentElement.dataset.theme = localStorage.theme ?? "system";
redraw(
  document.getElementById("app"),
  h(
    "div.frame",
    h(
      "aside.sidebar",
      h("div.top", h("a.brand", { href: "/console" }, h("img", { src: "/console/static/logo.svg", alt: "" }), "Model Gate")),
      h("nav", { "aria-label": "Sections" }, sections.map(([tag]) => h("a", { href: `#${anchor(tag)}` }, tag))),
    ),
    h(
      "main",
      heading("API reference", prose(api.info.description), download("openapi.json", "/openapi.json", "openapi.json")),
      sections.map(([tag, routes]) => h("div", { id: anchor(tag) }, card(tag, h("div", routes.map(route))))),
    ),
  ),
);
addEventListener("hashchange", showLinked);
showLinked();
