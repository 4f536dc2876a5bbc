// A run's log as it is written: the task, what the agent said and called, and programs' output.

/** @import { Checkpoint, RunEvent, RunRecord } from "../../api/types.js" */
/** @import { Child } from "../../ui/dom.js" */
/** @import { IconName } from "../../ui/icons.js" */
/** @import { LiveRun } from "./index.js" */

import { api, hasStatus, path } from "../../api/client.js";
import { followLog, oneAtATime, poll } from "../../api/live.js";
import { isReadOnly } from "../../api/session.js";
import { go } from "../../router.js";
import { link, submitButton } from "../../ui/buttons.js";
import { output, plain } from "../../ui/code.js";
import { h } from "../../ui/dom.js";
import { size } from "../../ui/format.js";
import { form, textarea } from "../../ui/forms.js";
import { icon } from "../../ui/icons.js";
import { failure } from "../../ui/notices.js";
import { prose } from "../../ui/prose.js";
import { commandLine, isOver, outcome, titleOf } from "./outcome.js";
import { toolStep } from "./step.js";

/** How many characters of one block of output stay on the page. */
const MAX_OUTPUT = 200_000;
const REFRESH_MS = 3000;

/** @param {LiveRun} liveRun @param {AbortSignal} signal */
export function timeline(liveRun, signal) {
  const entries = h("ol", { class: "timeline", "aria-label": "Timeline" }, opening(liveRun.run));
  /** @type {Map<string, ReturnType<typeof toolStep>>} */
  const steps = new Map();
  /** @type {((text: string) => void) | null} */
  let write = null;

  const history = checkpointReader(liveRun.run, signal);
  const showCheckpoints = oneAtATime(async () => {
    const all = await history();
    const undone = undoneIn(all);
    all.forEach((checkpoint, index) => {
      if (checkpoint.labels.run !== liveRun.run.id) return;
      steps.get(checkpoint.labels.tool_call ?? "")?.saved(all, index, undone.has(checkpoint.id));
    });
  });
  // The poll below reports a failure, and tries again.
  const catchUp = () => showCheckpoints().catch(() => {});

  /** @param {RunEvent} line */
  function add(line) {
    if (line.type === "stdout" || line.type === "stderr")
      return (write ??= openOutput(entries))(line.text);
    write = null;
    if (line.type === "tool_call") {
      const step = toolStep(line, liveRun.run.workspace, signal, showCheckpoints);
      steps.set(line.id, step);
      entries.append(step.element);
    } else if (line.type === "tool_result") {
      steps.get(line.id)?.ended(line);
      catchUp();
    } else if (line.type === "text") {
      entries.append(entry("agent", "said", prose(line.text)));
    } else if (line.type === "cut") {
      entries.append(entry("alert", "note", `${size(line.bytes)} of output were not kept.`));
    } else if (line.type === "end" && line.error) {
      entries.append(entry("failed", "note toned bad", line.error));
    }
  }

  followLog(liveRun.run.id, signal, withAutoScroll(entries, add)).then(
    () => {
      steps.forEach((step) => step.abandon());
      liveRun.refresh().catch(() => {});
      catchUp();
    },
    (error) => entries.append(entry("alert", "", failure(error))),
  );
  poll(signal, REFRESH_MS, async () => steps.size && showCheckpoints());
  return h(
    "div",
    "",
    entries,
    liveRun.show(closing, (run) => run.state),
  );
}

/** @param {IconName} symbol @param {string} kind @param {Child[]} content */
function entry(symbol, kind, ...content) {
  return h(
    "li",
    `entry ${kind}`,
    h("span", "marker", icon(symbol)),
    h("div", "entry-body", content),
  );
}

/** @param {RunRecord} run */
function opening(run) {
  const { task, command, agent, id } = run;
  if (command) return entry("terminal", "asked", h("pre", "", commandLine(command)));
  // A short task is skipped, since the page's title shows all of it.
  if (agent) return task && task !== titleOf(run) && entry("user", "asked", prose(task));
  return entry(
    "box",
    "note",
    "This sandbox has no job of its own. ",
    link(path`#/runs/${id}/terminal`, "Open its terminal"),
    ".",
  );
}

/** @param {RunRecord} run */
function closing(run) {
  const [tone, symbol, label] = outcome(run);
  const canContinue = isOver(run) && run.agent && run.workspace_kept !== false && !isReadOnly();
  return [
    h("ol", "timeline last", entry(symbol, `note toned ${tone}`, label)),
    canContinue && followUp(run),
  ];
}

/** @param {RunRecord} run */
function followUp({ id }) {
  const attributes = {
    class: "",
    rows: 2,
    required: true,
    "aria-label": "Follow-up",
    placeholder: "Ask for a follow-up, in the same conversation and on the same branch",
  };
  const element = form(
    textarea("task", "", attributes),
    submitButton("Continue", { icon: "send" }),
    async ({ task }) => {
      const next = await api.post("/runs", { json: { continue: id, task } });
      go(path`#/runs/${next.id}`);
    },
  );
  return h("div", "composer", element);
}

/**
 * Adds a block of output, and returns its write function. It is drawn once a frame.
 * @param {HTMLElement} entries
 */
function openOutput(entries) {
  const block = output("");
  entries.append(entry("chevron", "printed", block));
  let [text, isCut, isDue] = ["", false, false];
  function draw() {
    isDue = false;
    const wasAtEnd = block.scrollTop + block.clientHeight >= block.scrollHeight - 8;
    block.textContent = (isCut ? "… `stowbox logs` has the start.\n" : "") + plain(text).trimEnd();
    if (wasAtEnd) block.scrollTop = block.scrollHeight;
  }
  return (/** @type {string} */ more) => {
    text += more;
    if (text.length > 2 * MAX_OUTPUT) [text, isCut] = [text.slice(-MAX_OUTPUT), true];
    if (!isDue) requestAnimationFrame(draw);
    isDue = true;
  };
}

/**
 * Wraps `add`, so that a page that is scrolled to its end stays there as it grows.
 * @param {HTMLElement} entries @param {(line: RunEvent) => void} add
 */
function withAutoScroll(entries, add) {
  let isDue = false;
  return (/** @type {RunEvent} */ line) => {
    const page = document.documentElement;
    if (!isDue) {
      const wasAtEnd = scrollY > 0 && scrollY + innerHeight >= page.scrollHeight - 40;
      isDue = true;
      requestAnimationFrame(() => {
        isDue = false;
        if (wasAtEnd && entries.offsetParent) scrollTo(0, page.scrollHeight);
      });
    }
    add(line);
  };
}

/**
 * Returns a function that reads the workspace's checkpoints, oldest first, from the last one before
 * the run. Each call fetches only the new ones.
 * @param {RunRecord} run @param {AbortSignal} signal
 */
function checkpointReader({ workspace, created_at }, signal) {
  /** @type {Map<string, Checkpoint>} */
  const known = new Map();
  /** @param {Checkpoint} checkpoint */
  const isOld = ({ id, time }) => known.has(id) || Date.parse(time) < Date.parse(created_at);
  return async () => {
    const options = { query: { order: "newest", limit: known.size ? 10 : 200 }, signal };
    try {
      const { items } = await api.pages(
        path`/workspaces/${workspace}/checkpoints`,
        options,
        (all) => all.some(isOld),
      );
      const fresh = items.slice(0, items.findIndex(isOld) + 1 || undefined);
      fresh.reverse().forEach((checkpoint) => known.set(checkpoint.id, checkpoint));
    } catch (error) {
      if (!hasStatus(error, 404)) throw error;
    }
    return [...known.values()];
  };
}

/** Finds the checkpoints that the present does not descend from, after rewinds. @param {Checkpoint[]} all */
function undoneIn(all) {
  const undone = new Set();
  /** @type {string | undefined} */
  let target;
  for (const { id, message, labels } of all.toReversed()) {
    if (target && id !== target) undone.add(id);
    else target = labels.tool_call ? undefined : /^rewind to (\w+)$/.exec(message)?.[1];
  }
  return undone;
}
