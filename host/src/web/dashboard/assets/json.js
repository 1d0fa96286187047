// Users' JSON is handled as text from end to end, because JavaScript rounds integers above 2^53.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^\s"{}[\],:]+/g;
const USERS_FIELDS = new Set(['"payload"', '"result"', '"input"', '"data"', '"meta"']);

/** By how much it changes the depth. @param {string} token */
function nesting(token) {
  if (token === "{" || token === "[") return 1;
  return token === "}" || token === "]" ? -1 : 0;
}

/** Parses jobs or instances, leaving the fields that hold users' JSON as its text. @param {string} text */
export function parseRecords(text) {
  // `quoted` is the text up to `copied`, with each of those fields as a string.
  let quoted = "";
  let copied = 0;
  /** Where the value of such a field began, while it is being read. @type {number | undefined} */
  let start;
  let depth = 0;
  let previous = "";
  for (const { 0: token, index } of text.matchAll(TOKEN)) {
    const end = index + token.length;
    if (start !== undefined) {
      depth += nesting(token);
      if (depth > 0) continue;
      quoted += text.slice(copied, start) + JSON.stringify(text.slice(start, end).trim());
      copied = end;
      start = undefined;
    } else if (token === ":" && USERS_FIELDS.has(previous)) {
      start = end;
    }
    previous = token;
  }
  return JSON.parse(quoted + text.slice(copied));
}

/** Writes out what a string spells as `\u00eb`. @param {string} token */
const unescaped = (token) => (token.includes("\\u") ? JSON.stringify(JSON.parse(token)) : token);

/** Indents JSON, and stops at `limit` characters. @param {Json} json @param {number} limit */
export function indent(json, limit) {
  let text = "";
  let depth = 0;
  let previous = "";
  for (const [token] of json.matchAll(TOKEN)) {
    const opened = nesting(previous) > 0;
    const closes = nesting(token) < 0;
    if (closes) depth -= 1;
    if (previous === "," || opened !== closes) text += "\n" + "  ".repeat(depth);
    text += token === ":" ? ": " : unescaped(token);
    if (text.length > limit) return { text: text.slice(0, limit), whole: false };
    if (nesting(token) > 0) depth += 1;
    previous = token;
  }
  return { text, whole: true };
}

/** JSON on one line, which ends in "…" if it is cut. @param {Json} json @param {number} limit */
export function oneLine(json, limit) {
  let text = "";
  for (const [token] of json.matchAll(TOKEN)) {
    text += token === ":" || token === "," ? `${token} ` : unescaped(token);
    if (text.length > limit) return `${text.slice(0, limit)}…`;
  }
  return text;
}

/** A request's body: `fields`, and one more whose JSON goes as it was typed. Nothing typed is `null`.
 * @param {object} fields at least one @param {string} name @param {string | undefined} typed */
export function withTyped(fields, name, typed) {
  const json = typed?.trim() || "null";
  try {
    JSON.parse(json);
  } catch (cause) {
    const rule = 'Write text in double quotes, like "hello" or {"to": "ada"}.';
    throw new Error(`The ${name} is not JSON. ${rule} (${/** @type {Error} */ (cause).message})`, { cause });
  }
  return `${JSON.stringify(fields).slice(0, -1)},"${name}":${json}}`;
}
