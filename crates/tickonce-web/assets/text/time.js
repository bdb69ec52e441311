// Times in the viewer's zone, and spans of time in few words.

import { locale, t } from "./language.js";

/** @typedef {string | number} Time RFC 3339, or milliseconds since 1970. */

export const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];

let skew = 0;

/** The node's time, so that "in 5 s" holds on a laptop whose clock is wrong. */
export const now = () => Date.now() + skew;

/** @param {string | null} date An HTTP Date header, which is only good to a second or two. */
export function noteServerTime(date) {
  const seen = Date.parse(date ?? "") + SECOND / 2 - Date.now();
  if (Math.abs(seen - skew) > 3 * SECOND) skew = Math.abs(seen) > 3 * SECOND ? seen : 0;
}

/** @param {Time} time */
export const millis = (time) => new Date(time).getTime();

export const zone = () => formatter({}).resolvedOptions().timeZone;

/** @type {Map<string, Intl.DateTimeFormat>} */
const formatters = new Map();

/** @param {Intl.DateTimeFormatOptions} options */
function formatter(options) {
  const key = locale + JSON.stringify(options);
  const made = formatters.get(key) ?? new Intl.DateTimeFormat(locale, { hourCycle: "h23", ...options });
  formatters.set(key, made);
  return made;
}

/** @param {Time} time */
export const clock = (time, withSeconds = true) =>
  formatter({ hour: "2-digit", minute: "2-digit", second: withSeconds ? "2-digit" : undefined }).format(millis(time));

/** The date, with its year if that is not this one. @param {Time} time */
export function day(time, withWeekday = false) {
  const year = new Date(time).getFullYear() === new Date(now()).getFullYear() ? undefined : "numeric";
  return formatter({ year, month: "short", day: "numeric", weekday: withWeekday ? "short" : undefined }).format(
    millis(time),
  );
}

/** The time of day, after the date unless that is today. @param {Time} time */
export function moment(time) {
  const isToday = new Date(time).toDateString() === new Date(now()).toDateString();
  return isToday ? clock(time) : `${day(time)} ${clock(time)}`;
}

/** @param {Time} time */
export const inFull = (time) => formatter({ dateStyle: "full", timeStyle: "long" }).format(millis(time));

/** A length of time, to about three figures. @param {number} span Milliseconds. */
export function duration(span) {
  const { ms, s, min, h, d } = t.time.unit;
  if (span < SECOND) return `${Math.max(0, Math.round(span))} ${ms}`;
  if (span < MINUTE) return `${Math.floor(span / 100) / 10} ${s}`;
  /** @type {(large: number, name: string, small: number, smallName: string) => string} */
  const pair = (large, name, small, smallName) => {
    const rest = Math.floor((span % large) / small);
    return `${Math.floor(span / large)} ${name}${rest ? ` ${rest} ${smallName}` : ""}`;
  };
  if (span < HOUR) return pair(MINUTE, min, SECOND, s);
  return span < DAY ? pair(HOUR, h, MINUTE, min) : pair(DAY, d, HOUR, h);
}

/** "5 min ago" or "in 2 h". @param {Time} time */
export function relative(time) {
  const ahead = millis(time) - now();
  const span = Math.abs(ahead);
  if (span < SECOND) return t.time.now;
  const step = span < MINUTE ? SECOND : span < 3 * HOUR ? MINUTE : span < 3 * DAY ? HOUR : DAY;
  const words = duration(Math.round(span / step) * step);
  return ahead > 0 ? t.time.in(words) : t.time.ago(words);
}

/** Of a due time, which may pass between two loads without being late. @param {Time} time */
export function untilDue(time) {
  const past = now() - millis(time);
  return past > 0 && past < 10 * SECOND ? t.time.now : relative(time);
}

/** How long a run took, or has taken so far. @param {import("../app/types.js").Run} run */
export function elapsed({ state, started, finished }) {
  // A lost run is finished when that is noticed, which may be long after it ended.
  if (!started || state === "lost") return undefined;
  return finished
    ? millis(finished) - millis(started)
    : Math.max(0, Math.floor((now() - millis(started)) / SECOND) * SECOND);
}
