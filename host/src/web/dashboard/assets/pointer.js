// Keeps a click from landing on something other than what it was aimed at.

/** How long there may be between the clicks of a double click. */
const DOUBLE_CLICK = 500;
/** In pixels. */
const NEAR = 8;

/** @typedef {{x: number, y: number}} Place */

/** @type {Place | undefined} */
let mouse;
/** The control that the pointer has come to by its own movement. A click frees its label, as Pause becomes Resume.
 * @type {Place & {control: Element | null, label?: string} | undefined} */
let aim;
/** The latest click. Another at its place, soon after, is the second of a double click. */
let last = { at: -Infinity, x: 0, y: 0, label: "", isLink: false };

/** @param {EventTarget | null} target @param {string} selector */
const closest = (target, selector) => (target instanceof Element ? target.closest(selector) : null);
/** @param {Element | null} control */
const labelOf = (control) => control?.ariaLabel ?? control?.textContent ?? "";
/** @param {Place} place */
const controlAt = ({ x, y }) => closest(document.elementFromPoint(x, y), "button, a");
/** @param {Place} one @param {Place} other */
const isNear = (one, other) => Math.hypot(one.x - other.x, one.y - other.y) < NEAR;
/** @param {Element | null} control */
const isAimedAt = (control) => control === aim?.control && (aim.label === undefined || aim.label === labelOf(control));

/** The rows on whose buttons the mouse rests, or on the place of one. An update must not move them. */
export function aimedRows() {
  const cell = mouse && closest(document.elementFromPoint(mouse.x, mouse.y), ".moving td.buttons");
  return cell && (cell.querySelector("button") || aim?.control) ? cell.closest("tbody") : null;
}

/** A move of a few pixels does not aim at a control that an update has put under the pointer. @param {PointerEvent} event */
function onMove({ pointerType, x, y }) {
  mouse = pointerType === "mouse" ? { x, y } : undefined;
  if (aim && isNear(aim, { x, y }) && !isAimedAt(controlAt(aim))) return;
  const control = controlAt({ x, y });
  aim = mouse && { x, y, control, label: labelOf(control) };
}

/** A link can be followed again at once. A key's click has no place, and repeats only if its button has become another.
 * @param {MouseEvent} event */
function isRepeat(event) {
  const button = closest(event.target, "button");
  const isSoon = performance.now() - last.at < DOUBLE_CLICK;
  if (!event.detail) return isSoon && button?.matches(".pause") && last.label !== "" && labelOf(button) !== last.label;
  return isNear(event, last) && (isSoon || event.detail > 1) && (Boolean(button) || (isSoon && !last.isLink));
}

/** Whether the button has come to stand under a resting pointer, in place of another control. @param {MouseEvent} event */
function isMissed(event) {
  const button = closest(event.target, "button");
  return Boolean(event.detail && button && aim?.control && isNear(event, aim) && !isAimedAt(button));
}

/** @param {() => void} onMissed tells of a click that was not a double one, and did nothing */
export function guardClicks(onMissed) {
  addEventListener("pointermove", onMove);
  document.documentElement.addEventListener("pointerleave", (event) => {
    if (event.pointerType !== "mouse") return;
    mouse = undefined;
    aim = undefined;
  });
  addEventListener("wheel", () => (aim = undefined), { passive: true });
  // The second press would select whatever text has come to stand there.
  addEventListener("mousedown", (event) => isRepeat(event) && event.preventDefault(), true);
  addEventListener("click", (event) => {
    const control = closest(event.target, "button, a");
    const repeats = isRepeat(event);
    const misses = isMissed(event);
    if (repeats || misses) {
      event.preventDefault();
      event.stopPropagation();
    }
    if (repeats || !control) return;
    if (misses) onMissed();
    const place = event.detail ? { x: event.x, y: event.y } : { x: NaN, y: NaN };
    if (event.detail) aim = { ...place, control };
    last = { at: performance.now(), ...place, label: control.matches(".pause") ? labelOf(control) : "", isLink: control.matches("a") };
  }, true);
}
