// Builds elements. Strings only ever become text nodes, so nothing recorded can become markup.

const UNSEEN = /[\x00-\x08\x0b\x0c\x0e-\x1f\u202a-\u202e\u2066-\u2069]/g;

/** Characters that would hide or reorder text are shown by their code. */
function visible(text) {
  return text.replace(UNSEEN, (found) => `\\u${found.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

function nodes(children) {
  const given = children.flat(Infinity).filter((child) => child || child === 0);
  return given.map((child) => (typeof child === "string" ? visible(child) : child));
}

/** `h("a.button", {href}, "Open")`. A null or false attribute or child is left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...nodes(children));
  return element;
}

export function select(label, options, value, onchange) {
  const element = h("select", { "aria-label": label, onchange: () => onchange(element.value) });
  setOptions(element, options, value);
  return element;
}

export function setOptions(element, options, value) {
  fill(element, options.map(([key, text]) => h("option", { value: key }, text)));
  element.value = value;
}

/** A disclosure whose content is built when it is first opened. */
export function disclosure(selector, summary, build, open = false) {
  const element = h(`details${selector}`, { open }, h("summary", summary));
  const complete = () => {
    if (element.open && element.children.length === 1) element.append(h(".inside", build()));
  };
  element.addEventListener("toggle", complete);
  complete();
  return element;
}

export function dialog(title, ...children) {
  const close = h("button.quiet", { onclick: () => element.close() }, "Close");
  const element = h("dialog", { "aria-label": title, onclose: () => element.remove() },
    h("header", h("h2", title), close), children);
  element.addEventListener("click", ({ target }) => target.closest("a[href]") && element.close());
  document.body.append(element);
  element.showModal();
  return element;
}

export function debounced(action, delay) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, delay);
  };
}

export const sleep = (delay) => new Promise((resolve) => setTimeout(resolve, delay));
