// The switches for theme and language.

import { h } from "../app/dom.js";
import { prefer, preference } from "../app/preferences.js";
import { language, t } from "../text/language.js";
import { segments } from "./controls.js";

export const switches = () =>
  h(
    "div.switches",
    null,
    segments(
      t.account.theme,
      [
        ["", t.account.system],
        ["light", t.account.light],
        ["dark", t.account.dark],
      ],
      preference("theme"),
      (theme) => prefer("theme", theme),
    ),
    segments(
      t.account.language,
      [
        ["en", "English"],
        ["zh", "简体中文"],
      ],
      language,
      (chosen) => prefer("language", chosen),
    ),
  );
