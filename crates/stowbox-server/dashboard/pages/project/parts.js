// A project's skills, commands and scripts, each of which can be switched off.

/** @import { Project, Script, Skill, SlashCommand } from "../../api/types.js" */
/** @import { IconName } from "../../ui/icons.js" */
/** @import { PatchProject } from "./index.js" */
/** @typedef {Skill | SlashCommand | Script} ProjectPart */
/** @typedef {{ key: "skills" | "commands" | "scripts", noun: string, symbol: IconName, text: string, start: string }} PartKind */

import { button, toggle } from "../../ui/buttons.js";
import { fill, h } from "../../ui/dom.js";
import { capitalized, headline } from "../../ui/format.js";
import { ask, field, input, textarea } from "../../ui/forms.js";
import { icon } from "../../ui/icons.js";
import { card, list, row } from "../../ui/layout.js";

const SKILL_FILE = "SKILL.md";
/** @type {PartKind[]} */
const KINDS = [
  {
    key: "skills",
    noun: "skill",
    symbol: "agent",
    text: "Know-how that the agent reads when a task calls for it.",
    start: "---\nname: \ndescription: \n---\n",
  },
  {
    key: "commands",
    noun: "command",
    symbol: "play",
    text: "The task `/ship the parser` runs `ship`, with `$ARGUMENTS` filled in.",
    start: "",
  },
  {
    key: "scripts",
    noun: "script",
    symbol: "terminal",
    text: "Programs on the sandbox's `PATH`.",
    start: "#!/bin/sh\n",
  },
];

/** @param {Project} project @param {PatchProject} change */
export function partCards(project, change) {
  return KINDS.map((kind) => partCard(kind, project, change));
}

/** @param {ProjectPart} part @returns {Partial<Pick<Script, "content" | "encoding">>} */
const mainFile = (part) => ("files" in part ? (part.files[SKILL_FILE] ?? {}) : part);

/** @param {PartKind} kind @param {Project} project @param {PatchProject} change */
function partCard({ key, noun, symbol, text, start }, project, change) {
  const body = h("div");
  /** @type {(name: string, part: object | null) => Promise<void>} */
  const set = async (name, part) => {
    project = await change({ [key]: { [name]: part } });
  };

  /** @param {string} [name] Absent for a new part. */
  function edit(name) {
    const before = name ? mainFile(project[key][name]).content : start;
    const fields = [
      !name && field("Name", input("name", "", { required: true })),
      field(
        key === "skills" ? SKILL_FILE : "Content",
        textarea("content", before, { rows: 14, required: true }),
      ),
    ];
    ask(
      { title: name ?? `New ${noun}`, fields, action: "Save" },
      async ({ content, name: typed }) => {
        if (!name && Object.hasOwn(project[key], typed))
          throw new Error(`there is a ${noun} named ${typed} already`);
        await set(
          name ?? typed,
          key === "skills" ? { files: { [SKILL_FILE]: { content } } } : { content },
        );
        draw();
      },
    );
  }

  /** @param {[string, ProjectPart]} named */
  function partRow([name, part]) {
    const { content = "", encoding } = mainFile(part);
    const isText = encoding !== "base64";
    const style = { kind: "ghost small", iconOnly: true, writes: true };
    const remove = () =>
      ask({ title: `Delete the ${noun} ${name}?`, action: "Delete", danger: true }, () =>
        set(name, null).then(draw),
      );
    return row(
      {
        symbol: h("span", "symbol", icon(symbol)),
        title: name,
        detail: isText && headline(summaryOf(content)),
      },
      isText && button(`Edit ${name}`, { ...style, icon: "edit" }, () => edit(name)),
      button(`Delete ${name}`, { ...style, icon: "trash" }, remove),
      toggle(`Use ${name}`, part.enabled !== false, (enabled) => set(name, { enabled })),
    );
  }

  function draw() {
    const rows = Object.entries(project[key]).map(partRow);
    fill(body, rows.length ? list(rows) : h("p", "none", `No ${noun}s yet.`));
  }

  draw();
  const action = button(`Add a ${noun}`, { icon: "plus", kind: "small", writes: true }, () =>
    edit(),
  );
  return card({ title: capitalized(key), text, action }, body);
}

/** Returns a part's `description`, or else its text without the shebang. @param {string} content */
function summaryOf(content) {
  return /^description: *(.+)/m.exec(content)?.[1] ?? content.replace(/^#!.*/, "");
}
