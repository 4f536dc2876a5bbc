// Secrets, for all projects or for one. The server never returns a value, so a mask is shown.

/** @import { Project, Secret } from "../api/types.js" */
/** @import { PageBuilder } from "../router.js" */
/** @import { Child } from "../ui/dom.js" */
/** @import { PatchProject } from "./project/index.js" */

import { api, path } from "../api/client.js";
import { button, toggle } from "../ui/buttons.js";
import { h } from "../ui/dom.js";
import { age, words } from "../ui/format.js";
import { ask, checkbox, field, input, projectChoices, select } from "../ui/forms.js";
import { icon } from "../ui/icons.js";
import { card, facts, list, liveList, pageHeader, row } from "../ui/layout.js";
import { badge, empty, toast } from "../ui/notices.js";

const EXPLANATION =
  "A sandbox gets a placeholder. The value is added outside it, for the secret's own hosts alone.";

/** @type {PageBuilder} */
export async function secretsPage({ signal }) {
  /** @type {(refresh: () => Promise<void>) => HTMLElement} */
  const add = (refresh) =>
    button("New secret", { icon: "plus", kind: "primary", writes: true }, () =>
      askForSecret({}, refresh),
    );
  const { element, refresh } = await liveList("/secrets", { signal }, (all, refresh) => {
    if (all.length) return list(all.map((secret) => secretRow(secret, refresh)));
    return empty(
      "key",
      "No secrets yet",
      "Store `ANTHROPIC_API_KEY` for the agent and `GITHUB_TOKEN` for pull requests, or any key that the work needs.",
      add(refresh),
    );
  });
  return [pageHeader({ title: "Secrets", detail: EXPLANATION }, add(refresh)), element];
}

/**
 * The secrets that a project's runs can ask for, each with a switch that gives it to all of them.
 * @param {AbortSignal} signal @param {Project} project @param {PatchProject} change
 */
export async function secretsCard(signal, { name: project, settings }, change) {
  let given = settings.secrets ?? [];
  /** @param {string} name @param {boolean} isOn */
  async function give(name, isOn) {
    const secrets = [...given.filter((other) => other !== name), ...(isOn ? [name] : [])];
    given = (await change({ settings: { secrets } })).settings.secrets ?? [];
  }
  const { element, refresh } = await liveList(
    "/secrets",
    { signal, query: { project } },
    (all, refresh) => {
      const switchFor = (/** @type {string} */ name) =>
        toggle(`Give ${name} to every run`, given.includes(name), (isOn) => give(name, isOn));
      const missing = given.filter((name) => !all.some((secret) => secret.name === name));
      const rows = [
        ...all.map((secret) => secretRow(secret, refresh, switchFor(secret.name))),
        ...missing.map((name) =>
          row({ title: h("span", "mono", name) }, badge("warning", "Not stored"), switchFor(name)),
        ),
      ];
      return rows.length ? list(rows) : h("p", "none", "No secrets yet.");
    },
  );
  const action = button("Add a secret", { icon: "plus", kind: "small", writes: true }, () =>
    askForSecret({ project }, refresh),
  );
  return card(
    { title: "Secrets", text: "Every run gets those that are switched on.", action },
    element,
  );
}

/** @param {Secret} secret @param {() => Promise<void>} refresh @param {Child} [extra] */
function secretRow(secret, refresh, extra) {
  const { name, project, hosts, exposed, updated_at } = secret;
  const style = { kind: "ghost small", iconOnly: true, writes: true };
  const remove = () =>
    ask(
      {
        title: `Delete ${name}?`,
        text: "Runs that ask for it will not start.",
        action: "Delete",
        danger: true,
      },
      () => api.delete(path`/secrets/${name}`, { query: { project } }).then(refresh),
    );
  return row(
    {
      symbol: h("span", "symbol", icon("key")),
      title: [
        h("span", "mono", name),
        h("span", { class: "mask", "aria-hidden": "true" }, "••••••••"),
      ],
      detail: facts(project ?? "All projects", hosts.join(", "), ["set ", age(updated_at)]),
    },
    exposed && badge("warning", "Visible inside"),
    button(`Replace ${name}`, { ...style, icon: "edit" }, () => askForSecret(secret, refresh)),
    button(`Delete ${name}`, { ...style, icon: "trash" }, remove),
    extra,
  );
}

/** @param {Partial<Secret>} known @param {() => Promise<void>} refresh */
async function askForSecret({ name, project, hosts, exposed }, refresh) {
  const projects = name
    ? [[project ?? "", project ?? "All projects"]]
    : await projectChoices("All projects");
  const hostsInput = input("hosts", hosts?.join(" "), {
    required: true,
    disabled: exposed,
    placeholder: "api.stripe.com",
  });
  const expose = checkbox(
    "exposed",
    "Put the value itself in the sandbox, where the agent can read it",
    exposed,
  );
  expose.addEventListener("change", () => (hostsInput.disabled = !hostsInput.disabled));
  const fields = [
    field(
      "Name",
      input("name", name, {
        class: "mono",
        required: true,
        readonly: Boolean(name),
        placeholder: "STRIPE_KEY",
      }),
    ),
    field(
      "Value",
      input("value", "", { type: "password", required: true, autocomplete: "new-password" }),
      "It is never shown again.",
    ),
    field("Hosts", hostsInput, "The value is sent to these alone."),
    field("Project", select("project", projects, project)),
    expose,
  ];
  ask(
    { title: name ? "Replace a secret" : "New secret", fields, action: "Save" },
    async (values) => {
      const json = {
        value: values.value,
        hosts: words(values.hosts ?? ""),
        exposed: "exposed" in values,
        project: values.project || undefined,
      };
      await api.put(path`/secrets/${values.name.trim()}`, { json });
      toast("Saved");
      await refresh();
    },
  );
}
