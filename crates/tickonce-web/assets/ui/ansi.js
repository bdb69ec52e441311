// Reads what a program wrote for a terminal: keeps its colours, and drops every other control sequence.

/** @typedef {{ text: string, colour: number | undefined, isBold: boolean }} Span A colour is 0 to 7. */

// A control sequence, a title or link, or another escape. Output may be cut off in the middle of one.
// eslint-disable-next-line no-control-regex
const ESCAPE = /\x1b(?:\[([0-?]*)[ -/]*([@-~]|$)|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~]?)/g;
// eslint-disable-next-line no-control-regex
const UNPRINTABLE = /[\x00-\x08\x0b-\x1f\x7f]/g;

/** A progress bar draws over itself with carriage returns; only its last state shows. @param {string} line */
const lastDrawn = (line) => line.split("\r").findLast((part) => part.replace(ESCAPE, "") !== "") ?? line;

/** @type {Omit<Span, "text">} */
export const UNSTYLED = { colour: undefined, isBold: false };

/** With the style that holds at the end. @param {string} output */
export function read(output, style = UNSTYLED) {
  const source = output.split("\n").map(lastDrawn).join("\n");
  /** @type {Span[]} */
  const found = [];

  let from = 0;
  const take = (/** @type {number} */ until) => {
    const text = source.slice(from, until).replace(UNPRINTABLE, "");
    if (text) found.push({ text, ...style });
  };
  for (const match of source.matchAll(ESCAPE)) {
    take(match.index);
    from = match.index + match[0].length;
    if (match[2] === "m")
      style = restyle(
        style,
        match[1].split(";").map((code) => parseInt(code || "0")),
        match[1].includes(":"),
      );
  }
  take(source.length);
  return { spans: found, style };
}

/** @param {Omit<Span, "text">} style @param {number[]} codes @param {boolean} hasColons */
function restyle({ colour, isBold }, codes, hasColons) {
  for (let index = 0; index < codes.length; index++) {
    const code = codes[index];
    if (code === 0 || code === 38 || code === 39) colour = undefined;
    if (code === 0 || code === 1 || code === 22) isBold = code === 1;
    if ((code >= 30 && code <= 37) || (code >= 90 && code <= 97)) colour = code % 10;
    // A colour from a larger palette, whose arguments are not codes.
    if ((code === 38 || code === 48) && !hasColons) index += codes[index + 1] === 2 ? 4 : 2;
  }
  return { colour, isBold };
}

/** @param {string} output */
export const plain = (output) =>
  read(output)
    .spans.map((span) => span.text)
    .join("");
