// Used from the crate's folder, as `npm run lint` does, so that it covers assets/ too.

import js from "@eslint/js";
import globals from "globals";

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "createContextualFragment", "srcdoc"];

export default [
  js.configs.recommended,
  { rules: { eqeqeq: "error", "prefer-const": "error", "no-eval": "error", "no-implied-eval": "error" } },
  {
    files: ["assets/**"],
    languageOptions: { globals: globals.browser },
    rules: {
      "no-console": "error",
      "no-restricted-properties": [
        "error",
        ...markup.map((property) => ({ property, message: "Text stays text: use h()." })),
      ],
    },
  },
  { files: ["browser/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
