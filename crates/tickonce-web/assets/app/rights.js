// Why a control is unavailable, or "" if it is not. The server decides; this only saves a refusal.

import { t } from "../text/language.js";
import { app } from "./state.js";

export const whyNotOperate = () => (app.session?.role === "viewer" ? t.rights.operator : "");

export const whyNotAdminister = () => (app.session?.role === "admin" ? "" : t.rights.admin);

export function whyNotSetCommands() {
  if (whyNotAdminister()) return t.rights.commandsAdmin;
  return app.session?.allow_commands ? "" : t.rights.commandsFlag;
}
