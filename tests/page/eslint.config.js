// scripts/page runs this from the repository's root, to which the paths are relative.

import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  {
    rules: {
      eqeqeq: ["error", "always", { null: "ignore" }],
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-properties": ["error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property, message: "Text from events must stay text." })),
        { property: "waitForTimeout", message: "Wait for a condition instead." }],
    },
  },
  { files: ["src/server/page/*.js"], languageOptions: { globals: globals.browser } },
  // Tests hand functions to the browser.
  { files: ["tests/page/*.js"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
