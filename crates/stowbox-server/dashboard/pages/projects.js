// The list of stored projects.

/** @import { ProjectSummary } from "../api/types.js" */
/** @import { PageBuilder } from "../router.js" */

import { AGENTS } from "../api/agents.js";
import { api, path } from "../api/client.js";
import { go } from "../router.js";
import { button } from "../ui/buttons.js";
import { h } from "../ui/dom.js";
import { age, count } from "../ui/format.js";
import { ask, field, input } from "../ui/forms.js";
import { icon } from "../ui/icons.js";
import { facts, list, liveList, pageHeader, row } from "../ui/layout.js";
import { empty } from "../ui/notices.js";

/** @type {PageBuilder} */
export async function projectsPage({ signal }) {
  const create = () =>
    button("New project", { icon: "plus", kind: "primary", writes: true }, askForProject);
  const { element } = await liveList("/projects", { signal }, (all) => {
    if (all.length) return list(all.map(projectRow));
    return empty(
      "layers",
      "No projects yet",
      "Make one here, or upload a `stowbox.toml` with `stowbox project apply`.",
      create(),
    );
  });
  const detail = "A repository, with the instructions, skills and secrets that its runs get.";
  return [pageHeader({ title: "Projects", detail }, create()), element];
}

/** @param {ProjectSummary} project */
function projectRow({ name, repo, agent, skills, commands, updated_at }) {
  const detail = facts(
    repo ?? "No repository",
    agent && AGENTS[agent],
    skills && count(skills, "skill"),
    commands && count(commands, "command"),
  );
  return row(
    {
      symbol: h("span", "symbol", icon("layers")),
      title: name,
      href: path`#/projects/${name}`,
      detail,
    },
    age(updated_at),
  );
}

function askForProject() {
  const fields = [
    field("Name", input("name", "", { required: true, placeholder: "shop" })),
    field("Repository", input("repo", "", { placeholder: "https://github.com/acme/shop" })),
  ];
  ask({ title: "New project", fields, action: "Create" }, async (values) => {
    const [name, repo] = [values.name.trim(), values.repo.trim() || undefined];
    // The name is checked first, since a PUT would replace an existing project.
    const isTaken = (await api.all("/projects")).some((project) => project.name === name);
    if (isTaken) throw new Error(`there is a project named ${name} already`);
    await api.put(path`/projects/${name}`, { json: { settings: { repo } } });
    go(path`#/projects/${name}`);
  });
}
