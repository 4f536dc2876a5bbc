// A workspace's page: its files, history, runs and terminal.

/** @import { WorkspaceSummary } from "../../api/types.js" */
/** @import { PageBuilder } from "../../router.js" */

import { api, download, hasStatus, path, withQuery } from "../../api/client.js";
import { go } from "../../router.js";
import { button, linkButton } from "../../ui/buttons.js";
import { ask, checkbox, field, input } from "../../ui/forms.js";
import { live, pageHeader, tabs } from "../../ui/layout.js";
import { toast } from "../../ui/notices.js";
import { runList } from "../runs.js";
import { workspaceBadges, workspaceFacts } from "../workspaces.js";
import { askToFork, checkpointList } from "./checkpoints.js";
import { fileBrowser } from "./files.js";
import { terminal } from "./terminal.js";

/** @type {PageBuilder} */
export async function workspacePage(view) {
  const name = view.route.segments[1];
  const base = path`#/workspaces/${name}`;
  const newRun = withQuery("#/new", { workspace: name });
  /** @type {() => Promise<WorkspaceSummary>} */
  const read = () => api.get(path`/workspaces/${name}`, { signal: view.signal });
  const { element } = await live(view.signal, read, (workspace) => header(workspace, newRun));
  return [
    element,
    tabs(view, base, [
      { name: "files", label: "Files", build: (view) => fileBrowser(view, base, name) },
      {
        name: "checkpoints",
        label: "Checkpoints",
        build: ({ signal }) => checkpointList(signal, name),
      },
      {
        name: "runs",
        label: "Runs",
        build: ({ signal }) => runList(signal, { workspace: name }, newRun),
      },
      {
        name: "terminal",
        label: "Terminal",
        keep: true,
        build: async () => terminal(name, (await read()).sandbox),
      },
    ]),
  ];
}

/** @param {WorkspaceSummary} workspace @param {string} newRun */
function header(workspace, newRun) {
  const { name, sandbox } = workspace;
  const detail = [workspaceBadges(workspace), workspaceFacts(workspace)];
  const exportAll = () => download(path`/workspaces/${name}/export`, {});
  return pageHeader(
    { title: name, parent: ["Workspaces", "#/workspaces"], detail },
    button("Delete the workspace", { icon: "trash", iconOnly: true, writes: true }, () =>
      askToDelete(name),
    ),
    button("Export the workspace", { icon: "download", iconOnly: true }, exportAll),
    button("Checkpoint", { icon: "clock", writes: true }, () => askForCheckpoint(name)),
    button("Fork", { icon: "fork", writes: true }, () => askToFork(name)),
    sandbox
      ? linkButton("Open its run", { icon: "play", kind: "primary" }, path`#/runs/${sandbox}`)
      : linkButton("Run here", { icon: "play", kind: "primary", writes: true }, newRun),
  );
}

/** @param {string} name */
function askForCheckpoint(name) {
  const fields = field("Message", input("message"), "One that has a message outlasts pruning.");
  ask({ title: "Take a checkpoint", fields, action: "Save" }, async ({ message }) => {
    const json = { message: message || undefined };
    toast(`Saved as ${(await api.post(path`/workspaces/${name}/checkpoints`, { json })).id}`);
  });
}

/** @param {string} name */
function askToDelete(name) {
  const force = checkbox("force", "Delete it anyway");
  force.hidden = true;
  const text = "Its files and all its checkpoints go, from the bucket too. This cannot be undone.";
  ask(
    { title: `Delete ${name}?`, text, fields: force, action: "Delete", danger: true },
    async (values) => {
      await api
        .delete(path`/workspaces/${name}`, { query: { force: "force" in values } })
        .catch((error) => {
          force.hidden &&= !hasStatus(error, 409);
          throw error;
        });
      go("#/workspaces");
    },
  );
}
