// Starts the page.

import { mount } from "./app/dom.js";
import { listenForKeys } from "./app/keyboard.js";
import { applyPreferences } from "./app/preferences.js";
import { startRefreshing } from "./app/refresh.js";
import { startRouting } from "./app/router.js";
import { shell } from "./app/shell.js";

applyPreferences();
startRouting();
mount(/** @type {HTMLElement} */ (document.getElementById("app")), shell);
listenForKeys();
startRefreshing();
