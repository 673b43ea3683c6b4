// Builds elements. A string is always a text node, so nothing that a user wrote can become markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value === null || value === undefined || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** h("a.button.primary", {href}, "Text", child, [more]). The attributes may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : null;
  const element = fill(document.createElement(tag), attributes, children);
  if (classes.length) element.classList.add(...classes);
  return element;
}

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replaces what a box holds. The keyboard's focus moves to the twin of the control that had it. */
export function redraw(box, ...children) {
  const identity = (control) => `${control.tagName} ${control.name || control.ariaLabel || control.textContent}`;
  const twins = (wanted) => [...box.querySelectorAll("a, button, input, select")].filter((c) => identity(c) === wanted);
  const focused = box.contains(document.activeElement) ? identity(document.activeElement) : null;
  const place = twins(focused).indexOf(document.activeElement);
  box.replaceChildren(...present(children));
  twins(focused)[place]?.focus({ preventScroll: true });
}

let lastId = 0;
export const newId = () => `part-${++lastId}`;
