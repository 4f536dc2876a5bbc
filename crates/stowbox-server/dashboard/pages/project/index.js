// A stored project's page. Each form sends only its own part, as a merge patch.

/** @import { Project } from "../../api/types.js" */
/** @import { PageBuilder } from "../../router.js" */
/** @typedef {(changes: object) => Promise<Project>} PatchProject */

import { api, path, withQuery } from "../../api/client.js";
import { go } from "../../router.js";
import { button, linkButton } from "../../ui/buttons.js";
import { h } from "../../ui/dom.js";
import { ask } from "../../ui/forms.js";
import { pageHeader, tabs } from "../../ui/layout.js";
import { runList } from "../runs.js";
import { secretsCard } from "../secrets.js";
import { partCards } from "./parts.js";
import { generalSettings, promptSettings } from "./settings.js";
import { variablesCard } from "./variables.js";

/** @type {PageBuilder} */
export async function projectPage(view) {
  const name = view.route.segments[1];
  const address = path`/projects/${name}`;
  /** @type {() => Promise<Project>} */
  const read = () => api.get(address, { signal: view.signal });
  /** @type {PatchProject} */
  const change = (json) => api.patch(address, { json });
  /** @type {(build: (project: Project, change: PatchProject) => HTMLElement | HTMLElement[]) => PageBuilder} */
  const tab = (build) => async () => h("div", "stack", build(await read(), change));

  const { settings } = await read();
  const newRun = withQuery("#/new", { project: name });
  const remove = () =>
    ask(
      {
        title: `Delete ${name}?`,
        text: "Its secrets, learnings and workspaces stay.",
        action: "Delete",
        danger: true,
      },
      () => api.delete(address).then(() => go("#/projects")),
    );
  /** @type {PageBuilder} */
  const environment = async ({ signal }) =>
    h(
      "div",
      "stack",
      await secretsCard(signal, await read(), change),
      variablesCard(await read(), change),
    );
  return [
    pageHeader(
      { title: name, parent: ["Projects", "#/projects"], detail: settings.repo },
      button("Delete the project", { icon: "trash", iconOnly: true, writes: true }, remove),
      linkButton("New run", { icon: "plus", kind: "primary", writes: true }, newRun),
    ),
    tabs(view, `#${address}`, [
      { name: "settings", label: "Settings", keep: true, build: tab(generalSettings) },
      { name: "prompt", label: "Prompt", keep: true, build: tab(promptSettings) },
      { name: "skills", label: "Skills", build: tab(partCards) },
      { name: "environment", label: "Environment", build: environment },
      {
        name: "runs",
        label: "Runs",
        build: ({ signal }) => runList(signal, { project: name }, newRun),
      },
    ]),
  ];
}
