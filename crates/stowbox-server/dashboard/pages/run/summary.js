// The sidebar of a run's timeline: its details, token usage and network activity.

/** @import { RunRecord, Usage } from "../../api/types.js" */
/** @import { LiveRun } from "./index.js" */

import { api, path } from "../../api/client.js";
import { button, link } from "../../ui/buttons.js";
import { lineCounts } from "../../ui/code.js";
import { h } from "../../ui/dom.js";
import { age, between, count } from "../../ui/format.js";
import { icon } from "../../ui/icons.js";
import { card, properties } from "../../ui/layout.js";
import { badge } from "../../ui/notices.js";

/** @param {LiveRun} liveRun */
export function summary({ show }) {
  /** @type {Set<string>} */
  const allowed = new Set();
  return h(
    "aside",
    "stack",
    show((run) => [details(run), network(run, allowed), run.usage && usage(run.usage)]),
  );
}

/** @param {RunRecord} run */
function details(run) {
  const { workspace, changes, check, continues, ended_at } = run;
  const isKept = run.workspace_kept !== false;
  const verdict =
    check &&
    h("span", `toned ${check.passed ? "good" : "bad"}`, check.passed ? "Passed" : "Failed");
  return card(
    { title: "Details" },
    properties(
      ["Workspace", isKept ? link(path`#/workspaces/${workspace}`, workspace) : "Not kept"],
      [
        "Repository",
        run.repo
          ?.replace(/\.git$/, "")
          .split(/[/:]/)
          .slice(-2)
          .join("/"),
      ],
      ["Folder", run.dir],
      ["Branch", run.branch && h("span", { class: "one-line", title: run.branch }, run.branch)],
      ["Pull request", run.no_pull_request && `None: ${run.no_pull_request}`],
      [
        "Changes",
        changes && [
          count(changes.files, "file"),
          " ",
          lineCounts(changes.insertions, changes.deletions),
        ],
      ],
      ["Check", check && [verdict, " ", h("code", "", check.command)]],
      ["Model", run.model],
      ["Image", run.image],
      ["Follows", continues && link(path`#/runs/${continues}`, continues)],
      ["Took", ended_at && between(run.created_at, ended_at)],
      ["Deadline", !ended_at && age(run.deadline)],
      ["Exit code", run.exit_code],
    ),
  );
}

/** @param {Usage} spent */
function usage(spent) {
  const amount = (/** @type {number} */ tokens) => tokens > 0 && tokens.toLocaleString("en");
  return card(
    { title: "Tokens" },
    properties(
      ["Input", amount(spent.input_tokens)],
      ["Output", amount(spent.output_tokens)],
      ["Cache read", amount(spent.cache_read_tokens)],
      ["Cache write", amount(spent.cache_write_tokens)],
    ),
  );
}

/** @param {RunRecord} run @param {Set<string>} allowed The hosts that were allowed from this page. */
function network({ id, state, network: { reached, refused, unlisted } }, allowed) {
  const isLive = state === "running";
  /** @param {string} host */
  function allowButton(host) {
    const done = badge("good", "Allowed");
    const control = button("Allow", { kind: "small", writes: true }, async () => {
      await api.post(path`/sandboxes/${id}/allow`, { json: { host } });
      allowed.add(host);
      control.replaceWith(done);
    });
    return allowed.has(host) ? done : control;
  }
  /** @type {(tone: "good" | "bad", host: RunRecord["network"]["reached"][0], allow?: string) => HTMLElement} */
  const line = (tone, host, allow) =>
    h(
      "li",
      "",
      h("span", `toned ${tone}`, icon(tone === "good" ? "check" : "refused")),
      h("span", "grow", host.destination.replace(/:443$/, "")),
      // The counts are brought up to date when the run ends.
      isLive ? allow && allowButton(allow) : h("span", "muted", `${host.count}×`),
    );
  /** @type {(title: string, lines: HTMLElement[]) => HTMLElement[] | null} */
  const group = (title, lines) =>
    lines.length ? [h("h3", "", title), h("ul", { "aria-label": title }, lines)] : null;
  return card(
    { title: "Network" },
    h(
      "div",
      "hosts",
      group(
        "Reached",
        reached.map((host) => line("good", host)),
      ),
      group(
        "Refused",
        refused.map((host) => line("bad", host, host.allow)),
      ),
      unlisted > 0 && h("p", "muted", `And ${count(unlisted, "other connection")}.`),
      reached.length + refused.length === 0 && h("p", "muted", "It has asked for no host."),
    ),
  );
}
