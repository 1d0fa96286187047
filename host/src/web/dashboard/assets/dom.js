// Builds elements, and brings the page up to date in place. Nothing here parses markup, so text stays text.

const SVG = new Set(["svg", "path", "rect", "title"]);
const HANDLERS = ["onclick", "onsubmit", "onchange"];

/** @param {Child} child @returns {(Node | string)[]} */
const flatten = (child) => (Array.isArray(child) ? child.flatMap(flatten) : child ? [child] : []);

/** An element, from a tag with its classes such as `span.badge.done`. A `key` attribute identifies it among its
 * siblings from one update to the next.
 * @param {string} selector @param {Attributes} attributes @param {Child[]} children */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (typeof value === "string" || typeof value === "number") element.setAttribute(name === "key" ? "data-key" : name, String(value));
  }
  for (const child of flatten(children)) element.append(child);
  return element;
}

/** An element of index.html. @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** Makes `parent` hold `children`, keeping the nodes that it can, and with them focus and scroll positions.
 * @param {Element} parent @param {Child} children @param {boolean} gentle spares the form or row that is in use */
export function update(parent, children, gentle) {
  const focused = document.activeElement;
  const hadFocus = parent.contains(focused);
  updateChildren(parent, h("div", {}, children), gentle);
  if (hadFocus && focused !== document.activeElement) {
    /** @type {HTMLElement} */ (focused?.isConnected ? focused : parent).focus({ preventScroll: true });
  }
}

/** A node's children, by their key or else by their place among their like. @param {Node} parent */
function identify(parent) {
  /** @type {Map<string, number>} */
  const seen = new Map();
  return new Map(
    Array.from(parent.childNodes, (node) => {
      const kind = `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;
      seen.set(kind, (seen.get(kind) ?? 0) + 1);
      return [`${seen.get(kind)} ${kind}`, node];
    }),
  );
}

/** @param {Node} parent @param {Node} model @param {boolean} gentle */
function updateChildren(parent, model, gentle) {
  const [present, wanted] = [identify(parent), identify(model)];
  let spared;
  for (const [identity, node] of present) {
    if (wanted.has(identity)) continue;
    if (gentle && node instanceof HTMLTableRowElement && node.contains(document.activeElement)) spared = node;
    else node.remove();
  }
  spared?.classList.add("stale");
  let next = parent.firstChild;
  for (const [identity, fresh] of wanted) {
    if (next && next === spared && present.has(identity)) next = next.nextSibling;
    const node = present.get(identity) ?? fresh;
    if (node !== fresh) updateNode(node, fresh, gentle);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Node} node @param {Node} model @param {boolean} gentle */
function updateNode(node, model, gentle) {
  if (!(node instanceof Element && model instanceof Element)) {
    if (node.nodeValue !== model.nodeValue) node.nodeValue = model.nodeValue;
    return;
  }
  if (gentle && node instanceof HTMLFormElement && isInUse(node)) return;
  for (const name of node.getAttributeNames()) if (!model.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of model.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  for (const name of HANDLERS) Reflect.set(node, name, Reflect.get(model, name));
  updateChildren(node, model, gentle);
}

/** @param {HTMLFormElement} form */
function isInUse(form) {
  const fields = /** @type {NodeListOf<HTMLInputElement>} */ (form.querySelectorAll("input, textarea"));
  const isEditing = form.querySelector(":is(input, textarea, select):focus") !== null;
  return isEditing || [...fields].some((field) => field.value !== field.defaultValue);
}
