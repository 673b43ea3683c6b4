// Forms and dialogs. A field is `{name, node, read}`. The API judges its value, and a refusal marks the field it names.

import { h, newId, redraw } from "./dom.js";
import { NONE, words } from "./format.js";
import { refresh, setQuery } from "./navigation.js";
import { actions, button, code, notice, toast } from "./parts.js";
import { table } from "./tables.js";

export function field(name, label, control, hint, read) {
  Object.assign(control, { id: newId(), name });
  const note = hint && h("small", { id: newId() }, hint);
  if (note) control.setAttribute("aria-describedby", note.id);
  return { name, read, node: h("div.field", h("label", { for: control.id }, label), control, note) };
}

/** Reads as null when empty. */
export function text(name, label, { hint, parse = String, suggestions, ...attributes } = {}) {
  const choices =
    suggestions &&
    h(
      "datalist",
      { id: newId() },
      suggestions.map((value) => h("option", { value })),
    );
  const input = h("input", { autocomplete: "off", spellcheck: "false", list: choices?.id, ...attributes });
  const made = field(name, label, input, hint, () => (input.value.trim() ? parse(input.value.trim()) : null));
  if (choices) made.node.append(choices);
  return made;
}

export const decimal = (name, label, options) => text(name, label, { inputmode: "decimal", ...options });
export const number = (name, label, options) => text(name, label, { type: "number", parse: Number, ...options });

/** An empty list that was saved stays one: it allows nothing, where null allows everything. */
export function names(name, label, { value, ...options }) {
  const parse = (typed) =>
    typed
      .split(",")
      .map((part) => part.trim())
      .filter(Boolean);
  const made = text(name, label, {
    placeholder: value?.length === 0 ? "None" : "Any",
    ...options,
    value: value?.join(", "),
    parse,
  });
  return { ...made, read: () => made.read() ?? (value?.length === 0 ? [] : null) };
}

/** `choices` are `[value, label]`; the value "" reads as null. */
function menu(choices, chosen, attributes) {
  return h(
    "select",
    attributes ?? {},
    choices.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );
}

export function select(name, label, choices, { value, hint } = {}) {
  const control = menu(choices, value);
  return field(name, label, control, hint, () => control.value || null);
}

export const anyOf = (any, names) => [["", any], ...names.map((name) => [name, words(name)])];

/** A menu that sets one part of the page's address. */
export const filter = (name, label, choices, chosen) =>
  menu(choices, chosen, { name, "aria-label": label, onchange: (event) => setQuery({ [name]: event.target.value }) });

export function checkbox(name, label, { value, hint } = {}) {
  const input = h("input", { type: "checkbox", checked: Boolean(value) });
  const made = field(name, label, input, hint, () => input.checked);
  made.node.className = "field check";
  return made;
}

/** Reads as the names of the ticked boxes. */
export const checkboxes = (name, label, boxes) => ({
  name,
  node: h(
    "fieldset",
    h("legend", label),
    h(
      "div.fields",
      boxes.map((box) => box.node),
    ),
  ),
  read: () => boxes.filter((box) => box.read()).map((box) => box.name),
});

export const wide = (made) => (made.node.classList.add("wide"), made);

/** A refusal, with a manifest's bad lines. */
export function refusal(error) {
  const columns = [
    ["Line", (problem) => problem.line],
    ["Id", (problem) => code(problem.custom_id) || NONE],
    ["Field", (problem) => code(problem.field) || NONE],
    ["Problem", (problem) => problem.message, "wide"],
  ];
  return [notice("bad", error.message), table(columns, error.problems ?? [])];
}

/**
 * Presses are ignored while `action(values, changes)` runs. An edit sends only the `changes`, as the other values may
 * have been changed by someone else since the page was drawn.
 */
export function form({ fields = [], submit, danger, action, beside }) {
  const given = fields.filter(Boolean);
  const failure = h("div.failure");
  const confirm = h(`button.button.${danger ? "danger" : "primary"}`, submit);
  const readAll = () => given.map(({ name, read }) => [name, read()]);
  let untouched = readAll().map((entry) => JSON.stringify(entry));
  async function onsubmit(event) {
    event.preventDefault();
    if (confirm.ariaBusy) return;
    confirm.ariaBusy = "true";
    redraw(failure);
    for (const control of element.elements) control.ariaInvalid = null;
    try {
      const entries = readAll();
      // A field that was sent once stays changed, even if it is put back: that try may have gone through.
      untouched = entries.map((entry) => JSON.stringify(entry)).filter((entry) => untouched.includes(entry));
      const changed = entries.filter((entry) => !untouched.includes(JSON.stringify(entry)));
      await action(Object.fromEntries(entries), Object.fromEntries(changed));
    } catch (error) {
      if (!element.isConnected) return toast(`${submit}: ${error.message}`, "bad");
      redraw(failure, refusal(error));
      failure.scrollIntoView({ block: "nearest" });
      const control = element.elements.namedItem(error.field?.split(".")[0] ?? "");
      if (control instanceof Element) Object.assign(control, { ariaInvalid: "true" }).focus();
    } finally {
      confirm.ariaBusy = null;
    }
  }
  const element = h(
    "form",
    { onsubmit },
    given.length > 0 &&
      h(
        "div.fields",
        given.map(({ node }) => node),
      ),
    failure,
    actions(beside, confirm),
  );
  return element;
}

function openDialog(title, body) {
  const id = newId();
  const element = h(
    "dialog",
    { "aria-labelledby": id, onclose: () => element.remove() },
    h("h2", { id }, title),
    body(() => element.close()),
  );
  document.body.append(element);
  element.showModal();
  return element;
}

export const showDialog = (title, ...body) => openDialog(title, (close) => [body, actions(button("Close", close))]);

/** A form in a dialog. `done` is a message, shown over the page drawn anew, or a function of the action's reply. */
export function ask(title, explanation, { action, done, ...options }) {
  openDialog(title, (close) => [
    explanation && h("p", explanation),
    form({
      ...options,
      beside: button("Close", close),
      async action(values, changes) {
        const reply = await action(values, changes).catch((error) => {
          if (error.status !== 400) refresh(); // the change may have been made all the same
          throw error;
        });
        close();
        if (typeof done === "function") return done(reply);
        toast(done);
        refresh();
      },
    }),
  ]);
}

export function showSecret(title, secret) {
  const input = h("input.secret", {
    readonly: true,
    value: secret,
    "aria-label": title,
    onfocus: () => input.select(),
  });
  // Browsers offer the clipboard only over HTTPS and on loopback.
  const copy =
    navigator.clipboard &&
    button("Copy", () => navigator.clipboard.writeText(secret).then(() => (copy.textContent = "Copied")), "primary");
  showDialog(title, h("p", "Copy it now. It is shown only this once."), h("div.joined", input, copy)).addEventListener(
    "close",
    refresh,
  );
}

/** A secret stays until it is dismissed, as it cannot be shown again. Rotating one's own key ends the session under it. */
export const closeDialogs = () =>
  document.querySelectorAll("dialog:not(:has(.secret))").forEach((dialog) => dialog.close());
