// The list of workspaces.

/** @import { WorkspaceSummary } from "../api/types.js" */
/** @import { PageBuilder } from "../router.js" */

import { api, path } from "../api/client.js";
import { go } from "../router.js";
import { button } from "../ui/buttons.js";
import { h } from "../ui/dom.js";
import { age, count, size } from "../ui/format.js";
import { ask, field, input, projectChoices, select } from "../ui/forms.js";
import { icon } from "../ui/icons.js";
import { facts, list, liveList, pageHeader, row } from "../ui/layout.js";
import { badge, empty } from "../ui/notices.js";

/** @type {PageBuilder} */
export async function workspacesPage({ signal }) {
  const create = () =>
    button("New workspace", { icon: "plus", kind: "primary", writes: true }, askForWorkspace);
  const { element } = await liveList("/workspaces", { signal }, (all) => {
    if (all.length) return list(all.map(workspaceRow));
    return empty(
      "box",
      "No workspaces yet",
      "Every run gets one. Make your own to fill it with files first.",
      create(),
    );
  });
  const detail = "Files and their history, which outlive the sandboxes that work on them.";
  return [pageHeader({ title: "Workspaces", detail }, create()), element];
}

/** @param {WorkspaceSummary} workspace */
function workspaceRow(workspace) {
  const { name } = workspace;
  const symbol = h("span", "symbol", icon("box"));
  return row(
    { symbol, title: name, href: path`#/workspaces/${name}`, detail: workspaceFacts(workspace) },
    workspaceBadges(workspace),
  );
}

/** @param {WorkspaceSummary} workspace */
export function workspaceFacts({ project, files, bytes, saved_at, expires_at }) {
  return facts(
    project,
    count(files ?? 0, "file"),
    size(bytes ?? 0),
    saved_at && ["saved ", age(saved_at)],
    expires_at && ["expires ", age(expires_at)],
  );
}

/** @param {WorkspaceSummary} workspace */
export function workspaceBadges({ state, unpushed_work }) {
  return [
    state === "running" && badge("info", icon("spinner"), "Running"),
    state === "remote" && badge("neutral", "In the bucket"),
    unpushed_work && badge("warning", "Unpushed work"),
  ];
}

async function askForWorkspace() {
  const archive = h("input", { type: "file", accept: ".tar,.gz,.tgz,.zip" });
  const fields = [
    field("Name", input("name", "", { required: true })),
    field("Project", select("project", await projectChoices("None"))),
    field("Archive", archive, "Optional: a tar, tar.gz or zip file to start from."),
  ];
  ask({ title: "New workspace", fields, action: "Create" }, async (values) => {
    const [name, project, body] = [
      values.name.trim(),
      values.project || undefined,
      archive.files?.[0],
    ];
    if (body) await api.post(path`/workspaces/${name}/import`, { query: { project }, body });
    else await api.post("/workspaces", { json: { name, project } });
    go(path`#/workspaces/${name}`);
  });
}
