// The language that the page is in.

import { en } from "./en.js";
import { reasonInChinese, scheduleInChinese } from "./zh-server.js";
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

/** @param {string} words The server's, which are English. */
export const scheduleText = (words) => (language === "zh" ? scheduleInChinese(words) : words);

/**
 * A run's reason or a trouble's cause.
 * @param {string | null | undefined} words The server's, which are English.
 * @param {import("./zh-server.js").Why | null | undefined} why
 */
export const reasonText = (words, why) => (language === "zh" && why && reasonInChinese(why)) || (words ?? "");

/** @param {number} count */
export const number = (count) => count.toLocaleString(locale);
