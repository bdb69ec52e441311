// The viewer's theme and language, kept in the browser.

import { setLanguage } from "../text/language.js";

/** For a browser that refuses storage. @type {Map<string, string>} */
const chosen = new Map();

/** @param {"theme" | "language" | "span" | "shortcuts"} name */
export function preference(name) {
  try {
    return chosen.get(name) ?? localStorage.getItem(`tickonce.${name}`) ?? "";
  } catch {
    return "";
  }
}

/** @param {Parameters<typeof preference>[0]} name @param {string} value */
export function prefer(name, value) {
  chosen.set(name, value);
  applyPreferences();
  try {
    localStorage.setItem(`tickonce.${name}`, value);
  } catch {
    // It holds until the tab is closed.
  }
}

export function applyPreferences() {
  document.documentElement.dataset.theme = preference("theme");
  const known = [preference("language"), ...navigator.languages].find((tag) => /^(en|zh)\b/.test(tag));
  setLanguage(known?.startsWith("zh") ? "zh" : "en");
}
