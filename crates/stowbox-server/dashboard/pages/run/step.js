// One tool call in a timeline: its input, its output and the files that it changed.

/** @import { Checkpoint, ToolCall, ToolResult } from "../../api/types.js" */
/** @import { IconName } from "../../ui/icons.js" */

import { output } from "../../ui/code.js";
import { fill, h, whenNear } from "../../ui/dom.js";
import { between } from "../../ui/format.js";
import { icon } from "../../ui/icons.js";
import { badge, load } from "../../ui/notices.js";
import { changesAt, checkpointButtons } from "../workspace/checkpoints.js";

const MAX_SHOWN = 50_000;
/** @type {[RegExp, IconName][]} */
const SYMBOLS = [
  [/bash|shell|exec|command/i, "terminal"],
  [/edit|write|patch|change/i, "edit"],
  [/web|fetch/i, "globe"],
  [/grep|glob|search|find/i, "search"],
  [/read|list|ls/i, "file"],
];

/**
 * @param {ToolCall} call @param {string} workspace @param {AbortSignal} signal
 * @param {() => Promise<void>} onRewound
 */
export function toolStep(call, workspace, signal, onRewound) {
  const symbol = SYMBOLS.find(([names]) => names.test(call.name))?.[1] ?? "layers";
  const marker = h("span", "marker", icon("spinner"));
  const [took, buttons] = [h("span", "took"), h("div", "step-buttons")];
  const [exchange, changes] = [h("div", { class: "exchange", hidden: true }), h("div", "changes")];
  const subject = call.summary.startsWith(call.name)
    ? call.summary.slice(call.name.length + 2)
    : call.summary;
  const title = h(
    "button",
    {
      class: "step-title",
      type: "button",
      "aria-expanded": "false",
      onclick: () => expand(Boolean(exchange.hidden)),
    },
    h("strong", "", call.name),
    h("span", "subject", subject),
    took,
  );
  const element = h(
    "li",
    "entry step",
    marker,
    h("div", "entry-body", h("div", "step-head", title, buttons), exchange, changes),
  );
  /** @type {ToolResult | undefined} */
  let result;

  /** @param {boolean} isOpen */
  function expand(isOpen) {
    [exchange.hidden, title.ariaExpanded] = [!isOpen, String(isOpen)];
    if (isOpen)
      fill(exchange, clipped(inputOf(call)), result && clipped(result.output || "No output"));
  }

  return {
    element,

    /** @param {ToolResult} given */
    ended(given) {
      result = given;
      element.classList.toggle("failed", given.is_error);
      fill(marker, icon(given.is_error ? "failed" : symbol));
      fill(took, given.is_error && badge("bad", "Failed"), between(call.time, given.time));
      expand(given.is_error || !exchange.hidden);
    },

    /** The log has ended, so a result that is missing will never come. */
    abandon() {
      if (!result) fill(marker, icon("stop"));
    },

    /** @param {Checkpoint[]} all @param {number} index Its own. @param {boolean} isUndone */
    saved(all, index, isUndone) {
      element.classList.toggle("undone", isUndone);
      if (buttons.hasChildNodes()) return;
      fill(
        buttons,
        badge("neutral", "Rewound"),
        checkpointButtons(workspace, all[index], onRewound),
      );
      // A long call has timed checkpoints within it, and its changes began before those.
      const isBefore = (/** @type {Checkpoint} */ { labels, time }) =>
        labels.tool_call || Date.parse(time) <= Date.parse(call.time);
      const span = { from: all.slice(0, index).findLast(isBefore)?.id, to: all[index].id };
      whenNear(element, () => load(changes, signal, () => changesAt(workspace, span, signal)));
    },
  };
}

/** A command is shown as it was typed. @param {ToolCall} call */
function inputOf({ input }) {
  const { command, cmd } = Object(input);
  const script = command ?? cmd;
  return typeof script === "string" ? `$ ${script}` : JSON.stringify(input, null, 2);
}

/** @param {string} text */
function clipped(text) {
  return output(
    text.length > MAX_SHOWN
      ? `${text.slice(0, MAX_SHOWN)}\n… \`stowbox logs --json\` has the rest.`
      : text,
  );
}
