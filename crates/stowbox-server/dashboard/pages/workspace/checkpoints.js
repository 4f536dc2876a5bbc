// A workspace's checkpoints, with their diff, rewind and fork actions.

/** @import { Checkpoint, WorkspaceSummary } from "../../api/types.js" */

import { api, hasStatus, path, readStart, withQuery } from "../../api/client.js";
import { go } from "../../router.js";
import { button, linkButton } from "../../ui/buttons.js";
import { patch } from "../../ui/code.js";
import { h } from "../../ui/dom.js";
import { age, capitalized, headline } from "../../ui/format.js";
import { ask, checkbox, field, input, modal } from "../../ui/forms.js";
import { icon } from "../../ui/icons.js";
import { facts, list, liveList, row } from "../../ui/layout.js";
import { empty, load, toast } from "../../ui/notices.js";

const MAX_PATCH = 1 << 20;

/** @param {AbortSignal} signal @param {string} workspace @param {string} [run] Only those that it took. */
export async function checkpointList(signal, workspace, run) {
  const address = path`/workspaces/${workspace}/checkpoints`;
  const { element } = await liveList(
    address,
    { signal, query: { order: "newest", run } },
    (all, refresh) => {
      if (all.length === 0)
        return empty(
          "clock",
          "No checkpoints yet",
          "One is taken after each tool call, each upload and each run.",
        );
      return list(
        all.map((/** @type {Checkpoint} */ checkpoint) => {
          const { id, labels, message, time } = checkpoint;
          const symbol = h("span", "symbol", icon(labels.tool_call ? "agent" : "clock"));
          return row(
            {
              symbol,
              title: headline(capitalized(message)),
              detail: facts(h("span", "mono", id), age(time)),
            },
            button("Changes", { icon: "diff", kind: "ghost small" }, () =>
              showChanges(workspace, checkpoint, signal),
            ),
            checkpointButtons(workspace, checkpoint, refresh),
          );
        }),
      );
    },
  );
  return element;
}

/** @param {string} workspace @param {Checkpoint} checkpoint @param {AbortSignal} signal */
function showChanges(workspace, { id }, signal) {
  const changes = h("div", "changes");
  const nothing = h("p", "muted", "No file of the project changed.");
  load(changes, signal, async () => (await changesAt(workspace, { to: id }, signal)) ?? nothing);
  modal(`Changes in ${id}`, (close) => [
    changes,
    h("div", "form-buttons", button("Close", {}, close)),
  ]);
}

/**
 * Shows how the project differs between two checkpoints, or returns null if it does not.
 * @param {string} workspace @param {{ from?: string, to: string }} span @param {AbortSignal} signal
 */
export async function changesAt(workspace, span, signal) {
  const query = { ...span, path: "project", exclude: "project/.git" };
  const { content, isWhole } = await readStart(path`/workspaces/${workspace}/patch`, MAX_PATCH, {
    query,
    signal,
  });
  if (content.size === 0) return null;
  const rest = "There is more than a page can hold. `stowbox diff` shows all of it.";
  return [patch(await content.text(), "project/"), !isWhole && h("p", "muted", rest)];
}

/** @param {string} workspace @param {Checkpoint} checkpoint @param {() => Promise<void>} onRewound */
export function checkpointButtons(workspace, checkpoint, onRewound) {
  const files = withQuery(path`#/workspaces/${workspace}`, { at: checkpoint.id });
  const style = { kind: "ghost small", writes: true };
  return [
    button("Rewind", { ...style, icon: "rewind" }, () =>
      askToRewind(workspace, checkpoint, onRewound),
    ),
    button("Fork", { ...style, icon: "fork" }, () => askToFork(workspace, checkpoint.id)),
    linkButton(
      "Browse the files here",
      { icon: "folder", kind: style.kind, iconOnly: true },
      files,
    ),
  ];
}

/** @param {string} workspace @param {Checkpoint} checkpoint @param {() => Promise<void>} onRewound */
async function askToRewind(workspace, { id, message }, onRewound) {
  /** @type {WorkspaceSummary} */
  const { sandbox } = await api.get(path`/workspaces/${workspace}`);
  const hasAgent = sandbox && Boolean((await api.get(path`/runs/${sandbox}`)).agent);
  const force = checkbox("force", "Rewrite the host folder too");
  force.hidden = true;
  const fields = [
    h("pre", "quote", headline(message)),
    sandbox &&
      checkbox(
        "stop",
        "Stop the sandbox first. An agent at work keeps its conversation otherwise.",
        Boolean(hasAgent),
      ),
    force,
  ];
  const text =
    "The files, git and the conversation go back to just after this. The present is saved first, so you can return to it.";
  ask({ title: "Rewind to here?", text, fields, action: "Rewind" }, async (values) => {
    if (values.stop) await api.post(path`/runs/${sandbox ?? ""}/stop`);
    const json = { checkpoint: id, force: "force" in values };
    await api.post(path`/workspaces/${workspace}/rewind`, { json }).catch((error) => {
      force.hidden &&= !hasStatus(error, 409);
      throw error;
    });
    toast(`Rewound to ${id}`);
    await onRewound();
  });
}

/** @param {string} workspace @param {string} [checkpoint] The present, if none is given. */
export function askToFork(workspace, checkpoint) {
  const suggested = `${workspace}-${checkpoint?.slice(0, 4) ?? "fork"}`;
  const fields = field("Name", input("name", suggested, { required: true }));
  const text =
    "A new workspace starts from this point, with its files and its conversation. This one stays as it is.";
  ask({ title: "Fork from here", text, fields, action: "Fork" }, async ({ name }) => {
    await api.post(path`/workspaces/${workspace}/fork`, { json: { name, checkpoint } });
    go(path`#/workspaces/${name}`);
  });
}
