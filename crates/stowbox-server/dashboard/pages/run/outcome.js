// A run's title and status, shared by all pages that show runs.

/** @import { RunRecord, Usage } from "../../api/types.js" */
/** @import { IconName } from "../../ui/icons.js" */
/** @import { Tone } from "../../ui/notices.js" */
/** @typedef {[Tone, IconName, label: string]} Outcome */

import { h } from "../../ui/dom.js";
import { headline } from "../../ui/format.js";
import { icon } from "../../ui/icons.js";
import { badge } from "../../ui/notices.js";

/** @type {Record<string, Outcome>} */
const BY_STATE = {
  queued: ["neutral", "clock", "Queued"],
  starting: ["info", "spinner", "Starting"],
  running: ["info", "spinner", "Running"],
  finishing: ["info", "spinner", "Finishing"],
  undelivered: ["warning", "alert", "Undelivered"],
};
/** @type {Record<string, Outcome>} */
const BY_ENDING = {
  stopped: ["neutral", "stop", "Stopped"],
  interrupted: ["neutral", "stop", "Interrupted"],
  deadline: ["warning", "clock", "Timed out"],
  budget: ["warning", "alert", "Out of tokens"],
};

/** @param {RunRecord} run @returns {Outcome} */
export function outcome({ state, ending, exit_code, error }) {
  const succeeded = ending === "exited" && exit_code === 0 && !error;
  if (state === "done" && succeeded) return ["good", "done", "Done"];
  return BY_STATE[state] ?? BY_ENDING[ending ?? ""] ?? ["bad", "failed", "Failed"];
}

/** @param {RunRecord} run */
export function stateBadge(run) {
  const [tone, symbol, label] = outcome(run);
  return badge(tone, icon(symbol), label);
}

/** @param {RunRecord} run */
export function stateSymbol(run) {
  const [tone, symbol] = outcome(run);
  return h("span", `symbol ${tone}`, icon(symbol));
}

/** @param {RunRecord} run */
export function isOver({ state }) {
  return state === "done" || state === "undelivered";
}

/** @param {RunRecord} run */
export function titleOf({ task, command, workspace, continues }) {
  const job = task || commandLine(command) || (continues && `Follow-up to ${continues}`);
  return headline(job || `Sandbox on ${workspace}`);
}

/**
 * Formats a command. For `sh -c SCRIPT`, only the script is shown.
 * @param {string[] | null} command
 */
export function commandLine(command) {
  const isScript = command?.length === 3 && /sh$/.test(command[0]) && /^-\w*c$/.test(command[1]);
  return isScript ? command[2] : command?.join(" ");
}

/** @param {Usage} usage */
export function totalTokens(usage) {
  const { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens } = usage;
  return input_tokens + output_tokens + cache_read_tokens + cache_write_tokens;
}

/** @param {RunRecord} run */
export function pullRequestName({ pull_request, draft }) {
  return `${draft ? "Draft" : "Pull request"} ${pull_request?.match(/\d+$/)?.[0].replace(/^/, "#") ?? ""}`.trim();
}
