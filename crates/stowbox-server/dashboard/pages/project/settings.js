// The forms for a project's settings and prompt.

/** @import { Project } from "../../api/types.js" */
/** @import { Child } from "../../ui/dom.js" */
/** @import { Values } from "../../ui/forms.js" */
/** @import { PatchProject } from "./index.js" */

import { AGENTS } from "../../api/agents.js";
import { submitButton } from "../../ui/buttons.js";
import { words } from "../../ui/format.js";
import { columns, field, form, input, select, textarea } from "../../ui/forms.js";
import { card } from "../../ui/layout.js";
import { toast } from "../../ui/notices.js";

const FORGES = [
  ["", "Known by its host"],
  ["github", "GitHub"],
  ["gitlab", "GitLab"],
  ["gitea", "Gitea"],
];

/** In a merge patch, null removes a setting. @param {string} text */
const orNull = (text) => text.trim() || null;

/**
 * @param {{ title: string, text: string }} heading @param {Child} fields
 * @param {(values: Values) => Promise<unknown>} save
 */
function formCard(heading, fields, save) {
  return card(
    heading,
    form(fields, submitButton("Save"), (values) => save(values).then(() => toast("Saved"))),
  );
}

/** @param {Project} project @param {PatchProject} change */
export function generalSettings({ settings }, change) {
  const { git, agent } = settings;
  /** @type {(label: string, name: string, value: string | number | undefined, placeholder: string, help?: string) => HTMLElement} */
  const text = (label, name, value, placeholder, help) =>
    field(label, input(name, value, { placeholder }), help);
  return [
    formCard(
      { title: "Repository", text: "What is cloned, and whose name is on the commits." },
      [
        text("Address", "repo", settings.repo, "https://github.com/acme/shop"),
        columns(
          text("Start from", "base", settings.base, "The default branch"),
          field("Forge", select("forge", FORGES, settings.forge)),
        ),
        columns(
          text("Author", "name", git?.name, "stowbox"),
          text("Author's email", "email", git?.email, "agent@stowbox.invalid"),
        ),
      ],
      ({ repo, base, forge, name, email }) =>
        change({
          settings: {
            repo: orNull(repo),
            base: orNull(base),
            forge: orNull(forge),
            git: { name: orNull(name), email: orNull(email) },
          },
        }),
    ),
    formCard(
      { title: "Runs", text: "What a run gets unless it asks for something else." },
      [
        columns(
          field(
            "Agent",
            select("agent", [["", "Chosen for each run"], ...Object.entries(AGENTS)], agent?.name),
          ),
          text("Model", "model", agent?.model, "The agent's default"),
        ),
        columns(
          text("Check", "check", settings.check, "npm test"),
          text("Time limit", "timeout", settings.timeout, "1h"),
        ),
        text(
          "Allowed hosts",
          "allow",
          settings.allow?.join(" "),
          "api.stripe.com *.npmjs.org",
          "All others are refused, but for the model and the repository.",
        ),
        text(
          "Image",
          "image",
          settings.image,
          "host",
          "One that the server has, or can pull, such as `node:22`.",
        ),
        field(
          "Setup",
          textarea("setup", [settings.setup ?? []].flat().join("\n"), {
            rows: 2,
            placeholder: "auto",
          }),
          "`auto` installs the project's dependencies. Or give commands, one a line.",
        ),
      ],
      (values) =>
        change({
          settings: {
            agent: { name: orNull(values.agent), model: orNull(values.model) },
            check: orNull(values.check),
            image: orNull(values.image),
            timeout: orNull(values.timeout),
            allow: words(values.allow),
            // Unedited setup is sent as it was stored, since a multi-line command would be split.
            setup: isSame(values.setup, settings.setup)
              ? (settings.setup ?? null)
              : setupOf(values.setup),
          },
        }),
    ),
  ];
}

/** @param {string} typed @param {string | string[]} [stored] */
function isSame(typed, stored = []) {
  return typed === [stored].flat().join("\n");
}

/** @param {string} typed */
function setupOf(typed) {
  const lines = typed
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);
  if (lines.length === 0) return null;
  return lines.join() === "auto" ? "auto" : lines;
}

/** @param {Project} project @param {PatchProject} change */
export function promptSettings(project, change) {
  /** @type {(name: "system_prompt" | "instructions", title: string, text: string) => HTMLElement} */
  const editor = (name, title, text) =>
    formCard(
      { title, text },
      textarea(name, project[name], { rows: 9, "aria-label": title }),
      (values) => change({ [name]: values[name] || null }),
    );
  return [
    editor("system_prompt", "System prompt", "It is added to the agent's own."),
    editor(
      "instructions",
      "Instructions",
      "The agent gets them as its `CLAUDE.md` or `AGENTS.md`. They never reach a pull request.",
    ),
  ];
}
