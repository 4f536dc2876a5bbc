// The form that starts an agent, a command or an idle sandbox.

/** @import { PageBuilder } from "../router.js" */
/** @import { Values } from "../ui/forms.js" */

import { AGENTS } from "../api/agents.js";
import { api, path } from "../api/client.js";
import { go } from "../router.js";
import { submitButton } from "../ui/buttons.js";
import { h } from "../ui/dom.js";
import { words } from "../ui/format.js";
import {
  checkbox,
  columns,
  field,
  form,
  input,
  projectChoices,
  select,
  textarea,
} from "../ui/forms.js";
import { icon } from "../ui/icons.js";
import { pageHeader } from "../ui/layout.js";

const KINDS = /** @type {const} */ ([
  ["agent", "agent", "Agent"],
  ["command", "terminal", "Command"],
  ["sandbox", "box", "Sandbox"],
]);
const TEXT_OPTIONS = [
  "task",
  "agent",
  "model",
  "project",
  "repo",
  "base",
  "branch",
  "workspace",
  "check",
  "timeout",
  "image",
];
const AGENT_CHOICES = Object.entries(AGENTS);

/** The URL's query may preset `project` and `workspace`. @type {PageBuilder} */
export async function newRunPage({ route: { query } }) {
  const projects = await projectChoices("None");
  const project = select("project", projects, query.get("project"));
  const agent = select("agent", AGENT_CHOICES);
  const repo = input("repo");
  const model = input("model");

  async function showProject() {
    const name = project.value;
    const stored = name && (await api.get(path`/projects/${name}`).catch(() => null));
    if (name !== project.value) return;
    repo.placeholder = stored?.settings?.repo ?? "https://github.com/acme/shop";
    model.placeholder = stored?.settings?.agent?.model ?? "The agent's default";
    agent.value = stored?.settings?.agent?.name ?? agent.value;
  }
  project.addEventListener("change", showProject);
  await showProject();

  const task = textarea("task", "", {
    class: "",
    rows: 5,
    required: true,
    autofocus: true,
    spellcheck: "true",
    placeholder: "Fix the login bug, and add a test for it",
  });
  const workspace = input("workspace", query.get("workspace"), { placeholder: "A new one" });
  const fields = [
    kindPicker(),
    only(["agent"], field("Task", task), columns(field("Agent", agent), field("Model", model))),
    only(
      ["command"],
      field(
        "Command",
        textarea("command", "", { required: true, placeholder: "npm test" }),
        "It runs in `sh`.",
      ),
    ),
    only(
      ["sandbox"],
      h(
        "p",
        "muted",
        "A sandbox with no job, for the terminal. It lasts until you stop it or its time is up.",
      ),
    ),
    columns(
      field("Project", project),
      field("Workspace", workspace, "One that you name is kept until you delete it."),
    ),
    field(
      "Repository",
      repo,
      "The work ends as a branch and a pull request. Without one, it stays in the workspace.",
    ),
    query.has("workspace") &&
      only(["agent"], checkbox("resume", "Continue the workspace's latest conversation")),
    moreOptions(),
  ];
  const element = form(fields, submitButton("Start", { icon: "play" }), submitHandler());
  element.addEventListener("change", () => showKind(element));
  showKind(element);
  const header = pageHeader({ title: "New run", parent: ["Runs", "#/runs"] });
  return h("div", "narrow", header, h("div", "card padded", element));
}

function kindPicker() {
  const choices = KINDS.map(([value, symbol, label], index) =>
    h(
      "label",
      "",
      h("input", { type: "radio", name: "kind", value, checked: index === 0 }),
      icon(symbol),
      label,
    ),
  );
  return h("div", { class: "segments", role: "radiogroup", "aria-label": "What to run" }, choices);
}

/** Fields that only these kinds of run have. @param {string[]} kinds @param {HTMLElement[]} fields */
function only(kinds, ...fields) {
  return h("fieldset", { "data-kinds": kinds.join(" ") }, fields);
}

/** @param {HTMLFormElement} element */
function showKind(element) {
  const kind = String(new FormData(element).get("kind"));
  for (const set of element.querySelectorAll("fieldset")) {
    set.hidden = set.disabled = !set.dataset.kinds?.includes(kind);
  }
}

function moreOptions() {
  const text = (/** @type {string} */ name, placeholder = "") => input(name, "", { placeholder });
  return h(
    "details",
    "more",
    h("summary", "", icon("chevron"), "More options"),
    h(
      "div",
      "form",
      columns(
        field("Start from", text("base", "The default branch")),
        field("Branch", text("branch", "Named after the task")),
      ),
      only(
        ["agent", "command"],
        field(
          "Check",
          text("check", "npm test"),
          "It must pass. An agent gets more turns until it does.",
        ),
      ),
      columns(
        field("Allowed hosts", text("allow", "api.stripe.com *.npmjs.org")),
        field("Secrets", text("secrets", "STRIPE_KEY")),
      ),
      columns(
        field("Time limit", text("timeout", "1h")),
        field("Image", text("image", "host"), "One that the server has, or can pull."),
      ),
      checkbox("draft", "Open the pull request as a draft"),
    ),
  );
}

/**
 * Returns the submit handler. The same values reuse an idempotency key, so a retry starts no second
 * run.
 */
function submitHandler() {
  let last = { body: "", key: "" };
  return async (/** @type {Values} */ values) => {
    const given = TEXT_OPTIONS.map((name) => [name, values[name]?.trim() || undefined]);
    const json = {
      ...Object.fromEntries(given),
      command: values.command && ["sh", "-c", values.command.replaceAll("\r\n", "\n")],
      allow: words(values.allow),
      secrets: words(values.secrets),
      resume: values.resume && "latest",
      draft: "draft" in values,
    };
    const body = JSON.stringify(json);
    if (body !== last.body)
      last = { body, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    const isSandbox = values.kind === "sandbox";
    const headers = { "Idempotency-Key": last.key };
    const { id } = await api.post(isSandbox ? "/sandboxes" : "/runs", { json, headers });
    go(path`#/runs/${id}` + (isSandbox ? "/terminal" : ""));
  };
}
