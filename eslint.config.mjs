import js from "@eslint/js";
import globals from "globals";

const DASHBOARD = "crates/stowbox-server/dashboard";
const MARKUP_SINKS = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "srcdoc"];

export default [
  { ignores: ["**/target", "**/dist", `${DASHBOARD}/vendor`] },
  js.configs.recommended,
  { rules: { eqeqeq: ["error", "smart"], "no-var": "error", "prefer-const": "error" } },
  { ignores: [`${DASHBOARD}/**`], languageOptions: { globals: globals.node } },
  // A plugin is its settings, hook.mjs and the agent's own file, joined into one module.
  {
    files: ["crates/stowbox-agents/assets/*.mjs"],
    languageOptions: { globals: { settings: "readonly", runHook: "readonly" } },
    rules: {
      "no-redeclare": ["error", { builtinGlobals: false }],
      "no-unused-vars": ["error", { varsIgnorePattern: "^runHook$" }],
    },
  },
  { files: ["tests/browser/**"], languageOptions: { globals: globals.browser } },
  {
    files: [`${DASHBOARD}/**/*.js`],
    languageOptions: { globals: globals.browser },
    rules: {
      "no-restricted-properties": [
        "error",
        ...MARKUP_SINKS.map((property) => ({ property, message: "Build nodes with h()." })),
      ],
    },
  },
];
