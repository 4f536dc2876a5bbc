// The list of runs, with those whose work has not been delivered first.

/** @import { Query } from "../api/client.js" */
/** @import { RunRecord } from "../api/types.js" */
/** @import { PageBuilder } from "../router.js" */
/** @import { Child } from "../ui/dom.js" */

import { AGENTS } from "../api/agents.js";
import { api, path } from "../api/client.js";
import { button, link, linkButton } from "../ui/buttons.js";
import { lineCounts } from "../ui/code.js";
import { h } from "../ui/dom.js";
import { age, between, capitalized, compact } from "../ui/format.js";
import { icon } from "../ui/icons.js";
import { facts, list, liveList, pageHeader, row } from "../ui/layout.js";
import { empty, toast } from "../ui/notices.js";
import {
  isOver,
  outcome,
  pullRequestName,
  stateSymbol,
  titleOf,
  totalTokens,
} from "./run/outcome.js";

/** @type {[string, (run: RunRecord) => boolean][]} */
const GROUPS = [
  ["Undelivered", (run) => run.state === "undelivered"],
  ["In progress", (run) => !isOver(run)],
  ["Finished", (run) => run.state === "done"],
];

/** @type {PageBuilder} */
export async function runsPage({ signal }) {
  const start = linkButton("New run", { icon: "plus", kind: "primary", writes: true }, "#/new");
  const runs = await runList(signal, {}, "#/new");
  return [pageHeader({ title: "Runs" }, start), runs];
}

/** @param {AbortSignal} signal @param {Query} query @param {string} newRun The link that starts a run. */
export async function runList(signal, query, newRun) {
  const pinned = { state: "undelivered,queued,starting,running,finishing" };
  const { element } = await liveList("/runs", { signal, query, pinned }, (runs, refresh) => {
    if (runs.length === 0) {
      const advice = "Give an agent a task. It works in a sandbox, and you can watch each step.";
      const start = linkButton("Start a run", { kind: "primary", writes: true }, newRun);
      return empty("play", "No runs yet", advice, start);
    }
    return GROUPS.map(([title, belongs]) => {
      const rows = runs.filter(belongs).map((run) => runRow(run, refresh));
      return rows.length > 0 && h("section", "group", h("h2", "", title), list(rows));
    });
  });
  return element;
}

/** @param {RunRecord} run @param {() => Promise<void>} refresh */
export function deliverButton(run, refresh) {
  return button("Deliver", { icon: "send", kind: "small", writes: true }, async () => {
    const { delivery_error } = await api.post(path`/runs/${run.id}/deliver`).finally(refresh);
    if (delivery_error) throw Object.assign(new Error(), delivery_error);
    toast("Delivered");
  });
}

/** @param {RunRecord} run @param {() => Promise<void>} refresh @returns {Child} */
function runRow(run, refresh) {
  const { agent, changes, usage, pull_request, delivery_error } = run;
  const [tone, , state] = outcome(run);
  const detail = facts(
    h("span", `toned ${tone}`, state),
    run.project,
    agent ? AGENTS[agent] : run.command && "Command",
    run.ended_at && between(run.created_at, run.ended_at),
    usage && `${compact(totalTokens(usage))} tokens`,
    delivery_error && capitalized(delivery_error.message),
  );
  return row(
    { symbol: stateSymbol(run), title: titleOf(run), href: path`#/runs/${run.id}`, detail },
    run.state === "undelivered" && deliverButton(run, refresh),
    pull_request && link(pull_request, icon("pull"), pullRequestName(run)),
    changes && lineCounts(changes.insertions, changes.deletions),
    age(run.created_at),
  );
}
