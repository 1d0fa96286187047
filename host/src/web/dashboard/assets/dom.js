// Builds elements, and brings the page up to date in place. Nothing here parses markup, so text stays text.

const SVG = new Set(["svg", "path", "rect", "title"]);
const HANDLERS = ["onclick", "onsubmit", "onchange"];
const TEXT_ONLY = new Set(["textarea", "option", "title"]);
const RIGHT_TO_LEFT = String.raw`[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}\p{Bidi_Control}]`;
const REST_OF_KEY = String.raw`[^\s"“”=]{0,64}`;
/** A key before an equals sign, or else a run of such text that ends before the next key or quote. */
const RTL_RUN = new RegExp(
  `(${RIGHT_TO_LEFT}${REST_OF_KEY}(?==)|${RIGHT_TO_LEFT}(?:[^"“”=\\n]*${RIGHT_TO_LEFT}(?!${REST_OF_KEY}=))?)`, "u");

/** Keeps right-to-left text from changing places with what stands beside it. @param {Node | string} child */
const isolated = (child) => (typeof child === "string" && RTL_RUN.test(child)
  ? child.split(RTL_RUN).map((part, index) => (index % 2 ? h("bdi", {}, new Text(part)) : part))
  : [child]);

/** @param {Child} child @returns {(Node | string)[]} */
function flatten(child) {
  if (Array.isArray(child)) return child.flatMap(flatten);
  return child ? [child] : [];
}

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
  for (const child of TEXT_ONLY.has(tag) ? flatten(children) : flatten(children).flatMap(isolated)) element.append(child);
  return element;
}

/** An element of index.html. @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** A gentle update spares the form, the row or the log that is in use, and no row of `frozen` moves.
 * @typedef {{gentle: boolean, frozen?: Element | null}} Options */

/** Makes `parent` hold `children`, keeping the nodes that it can, and with them focus and scroll positions.
 * @param {Element} parent @param {Child} children @param {Options} options */
export function update(parent, children, options) {
  const focused = document.activeElement;
  const hadFocus = parent.contains(focused);
  updateChildren(parent, h("div", {}, children), options);
  if (hadFocus && focused !== document.activeElement) {
    /** @type {HTMLElement} */ (focused?.isConnected ? focused : parent).focus({ preventScroll: true });
  }
}

/** A node's children, by their key or else by their place among their like. @param {Node} parent */
function byIdentity(parent) {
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

/** @param {Node} parent @param {Node} target @param {Options} options */
function updateChildren(parent, target, options) {
  const present = byIdentity(parent);
  const wanted = byIdentity(target);
  const isFrozen = parent === options.frozen;
  let spared;
  for (const [identity, node] of present) {
    if (wanted.has(identity)) continue;
    const isInFocus = options.gentle && document.activeElement?.matches("a");
    if (node instanceof HTMLTableRowElement && (isFrozen || (isInFocus && node.cells[0].contains(document.activeElement)))) spared = markGone(node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [identity, fresh] of wanted) {
    if (next && next === spared && present.has(identity)) next = next.nextSibling;
    const node = present.get(identity) ?? fresh;
    if (node !== fresh) updateNode(node, fresh, options);
    if (node === next) next = next.nextSibling;
    else if (!isFrozen) parent.insertBefore(node, next);
  }
}

/** A row that has left its list keeps its name and its place, and nothing that may be out of date.
 * @param {HTMLTableRowElement} row */
function markGone(row) {
  row.style.height = `${row.getBoundingClientRect().height}px`;
  row.className = "gone";
  for (const cell of [...row.cells].slice(1)) cell.replaceChildren();
  (row.querySelector(".wide") ?? row.cells[1]).append("no longer listed");
  return row;
}

/** @param {Node} node @param {Node} target @param {Options} options */
function updateNode(node, target, options) {
  if (!(node instanceof Element && target instanceof Element)) {
    if (node.nodeValue !== target.nodeValue) node.nodeValue = target.nodeValue;
    return;
  }
  if (options.gentle && node instanceof HTMLFormElement && isInUse(node)) return;
  // A log is laid out from its end, so one that is scrolled back is being read.
  if (options.gentle && node.matches("pre.log") && node.scrollTop < -1) return node.classList.add("held");
  for (const name of node.getAttributeNames()) if (!target.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of target.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  for (const name of HANDLERS) Reflect.set(node, name, Reflect.get(target, name));
  updateChildren(node, target, options);
}

/** @param {HTMLFormElement} form */
function isInUse(form) {
  const fields = /** @type {NodeListOf<HTMLInputElement>} */ (form.querySelectorAll("input, textarea"));
  const isEditing = form.querySelector(":is(input, textarea, select):focus") !== null;
  return isEditing || [...fields].some((field) => field.value !== field.defaultValue);
}
