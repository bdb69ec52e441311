// The language that the page is in.

import { en } from "./en.js";
import { refusalInChinese } from "./zh-refusals.js";
import { scheduleInChinese } from "./zh-schedule.js";
import { reasonInChinese } from "./zh-server.js";
import { zh } from "./zh.js";

/** @type {"en" | "zh"} */
export let language = "en";
/** The page's words. */
export let t = en;
/** For dates and numbers: the browser's own variant of the language, if it has one. */
export let locale = "en";

/** @param {typeof language} chosen */
export function setLanguage(chosen) {
  language = chosen;
  t = { en, zh }[chosen];
  const variant = navigator.languages.find((tag) => /^en(-[A-Z]{2})?$/.test(tag));
  locale = chosen === "zh" ? "zh-CN" : (variant ?? "en");
  document.documentElement.lang = locale;
}

/** @param {{ schedule: string, schedule_parts: import("./zh-server.js").Why[] }} described Its words are English. */
export const scheduleText = ({ schedule, schedule_parts: parts }) =>
  (language === "zh" && scheduleInChinese(parts)) || schedule;

/**
 * A mistake, a warning or a refusal.
 * @param {{ message: string, why?: import("./zh-server.js").Why | null }} finding The server's words are English.
 * @param {string} [code] That of the whole refusal.
 */
export const refusalText = ({ message, why }, code) =>
  language === "zh" ? refusalInChinese(message, why, code) : message;

/**
 * A run's reason or a trouble's cause.
 * @param {string | null | undefined} words The server's, which are English.
 * @param {import("./zh-server.js").Why | null | undefined} why
 */
export const reasonText = (words, why) => (language === "zh" && why && reasonInChinese(why)) || (words ?? "");

/** @param {number} count */
export const number = (count) => count.toLocaleString(locale);
