// A run's page: its timeline, files, checkpoints and terminal.

/** @import { RunRecord } from "../../api/types.js" */
/** @import { PageBuilder } from "../../router.js" */
/**
 * A run's record as it changes.
 * @typedef {object} LiveRun
 * @property {RunRecord} run
 * @property {() => Promise<void>} refresh
 * @property {(build: (run: RunRecord) => Child, part?: (run: RunRecord) => unknown) => HTMLElement} show
 *   Makes an element that is rebuilt when the record, or the given `part` of it, changes.
 */
/** @import { Child } from "../../ui/dom.js" */

import { AGENTS } from "../../api/agents.js";
import { api, path } from "../../api/client.js";
import { oneAtATime, poll } from "../../api/live.js";
import { button, linkButton } from "../../ui/buttons.js";
import { h, redraw } from "../../ui/dom.js";
import { age } from "../../ui/format.js";
import { ask, field, input } from "../../ui/forms.js";
import { facts, pageHeader, tabs } from "../../ui/layout.js";
import { callout, empty } from "../../ui/notices.js";
import { deliverButton } from "../runs.js";
import { checkpointList } from "../workspace/checkpoints.js";
import { fileBrowser } from "../workspace/files.js";
import { terminal } from "../workspace/terminal.js";
import { isOver, pullRequestName, stateBadge, titleOf } from "./outcome.js";
import { summary } from "./summary.js";
import { timeline } from "./timeline.js";

const REFRESH_MS = 1000;

/** @type {PageBuilder} */
export async function runPage(view) {
  const liveRun = await watch(view.route.segments[1], view.signal);
  const { id, workspace } = liveRun.run;
  const base = path`#/runs/${view.route.segments[1]}`;
  /** @type {(build: PageBuilder) => PageBuilder} */
  const ifKept = (build) => (view) => {
    if (liveRun.run.workspace_kept !== false) return build(view);
    return empty(
      "box",
      "Its workspace is gone",
      "Nothing in it had changed, or the run asked for it to be removed.",
    );
  };
  const liveTerminal = () =>
    liveRun.show(
      (run) =>
        run.state === "running" || isOver(run)
          ? terminal(workspace, isOver(run) ? null : id)
          : empty("clock", `The sandbox is ${run.state}`, "A terminal needs it to be running."),
      (run) => run.state,
    );
  return [
    liveRun.show(
      (run) => [header(run, liveRun.refresh), notices(run, liveRun.refresh)],
      ({ state, error, delivery_error, warnings, pull_request }) => [
        state,
        error,
        delivery_error,
        warnings,
        pull_request,
      ],
    ),
    tabs(view, base, [
      {
        name: "timeline",
        label: "Timeline",
        keep: true,
        build: ({ signal }) => h("div", "beside", timeline(liveRun, signal), summary(liveRun)),
      },
      {
        name: "files",
        label: "Files",
        build: ifKept((view) => fileBrowser(view, `${base}/files`, workspace)),
      },
      {
        name: "checkpoints",
        label: "Checkpoints",
        build: ifKept(({ signal }) => checkpointList(signal, workspace, id)),
      },
      { name: "terminal", label: "Terminal", keep: true, build: ifKept(liveTerminal) },
    ]),
  ];
}

/** @param {string} id @param {AbortSignal} signal */
async function watch(id, signal) {
  const read = () => api.get(path`/runs/${id}`, { signal });
  /** @type {(() => void)[]} */
  const parts = [];
  /** @type {LiveRun} */
  const liveRun = {
    run: await read(),
    refresh: oneAtATime(async () => {
      liveRun.run = await read();
      parts.forEach((draw) => draw());
    }),
    show(build, part = (run) => run) {
      const element = h("div", "contents");
      const draw = () => redraw(element, part(liveRun.run), () => build(liveRun.run));
      parts.push(draw);
      draw();
      return element;
    },
  };
  poll(signal, REFRESH_MS, async () => liveRun.run.state === "done" || liveRun.refresh());
  return liveRun;
}

/** @param {RunRecord} run @param {() => Promise<void>} refresh */
function header(run, refresh) {
  const { id, agent, pull_request } = run;
  const detail = [
    stateBadge(run),
    facts(run.project, agent && AGENTS[agent], h("span", "mono", id), age(run.created_at)),
  ];
  const extend = () =>
    ask(
      {
        title: "Give it more time",
        fields: field("Extend by", input("duration", "1h", { required: true })),
        action: "Extend",
      },
      (json) => api.post(path`/sandboxes/${id}/extend`, { json }).then(refresh),
    );
  const stop = () =>
    ask(
      {
        title: "Stop this run?",
        text: "Its processes end. What it has done so far is saved and delivered.",
        action: "Stop",
        danger: true,
      },
      () => api.post(path`/runs/${id}/stop`).then(refresh),
    );
  return pageHeader(
    { title: titleOf(run), parent: ["Runs", "#/runs"], detail },
    run.state === "running" &&
      button("Preview", { icon: "external", writes: true }, () => askForPreview(id)),
    run.state === "running" && button("Extend", { icon: "clock", writes: true }, extend),
    !isOver(run) && button("Stop", { icon: "stop", writes: true }, stop),
    pull_request &&
      linkButton(pullRequestName(run), { icon: "pull", kind: "primary" }, pull_request),
  );
}

/** @param {string} id */
function askForPreview(id) {
  const fields = field(
    "Port",
    input("port", 3000, { type: "number", min: 1, max: 65535, required: true }),
  );
  const text = "A server inside the sandbox opens in a new tab, on an origin of its own.";
  ask({ title: "Preview a port", text, fields, action: "Open" }, async ({ port }) => {
    const { url } = await api.post(path`/sandboxes/${id}/previews`, {
      json: { port: Number(port) },
    });
    open(url, "_blank", "noreferrer");
  });
}

/** @param {RunRecord} run @param {() => Promise<void>} refresh */
function notices(run, refresh) {
  const { error, delivery_error, warnings } = run;
  const undelivered = delivery_error && {
    ...delivery_error,
    message: `The work is safe, but not delivered: ${delivery_error.message}`,
  };
  return h(
    "div",
    "notices",
    error && callout("bad", error),
    undelivered && callout("warning", undelivered, deliverButton(run, refresh)),
    warnings.map((message) => callout("warning", { message })),
  );
}
