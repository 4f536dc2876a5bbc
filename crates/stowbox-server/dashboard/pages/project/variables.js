// A project's variables.

/** @import { Project } from "../../api/types.js" */
/** @import { PatchProject } from "./index.js" */

import { button } from "../../ui/buttons.js";
import { fill, h } from "../../ui/dom.js";
import { ask, field, input, textarea } from "../../ui/forms.js";
import { card, list, row } from "../../ui/layout.js";

/** @param {Project} project @param {PatchProject} change */
export function variablesCard(project, change) {
  const body = h("div");
  /** @type {(name: string, value: string | null) => Promise<void>} */
  const set = async (name, value) => draw(await change({ settings: { env: { [name]: value } } }));

  function edit(name = "", value = "") {
    const fields = [
      field(
        "Name",
        input("name", name, { class: "mono", required: true, readonly: Boolean(name) }),
      ),
      field("Value", textarea("value", value, { rows: 2 })),
    ];
    ask({ title: name ? "Change a variable" : "New variable", fields, action: "Save" }, (values) =>
      set(values.name.trim(), values.value),
    );
  }

  /** @param {Project} project */
  function draw({ settings }) {
    const style = { kind: "ghost small", iconOnly: true, writes: true };
    const rows = Object.entries(settings.env ?? {}).map(([name, value]) =>
      row(
        { title: h("span", "mono", name, h("span", "muted", ` = ${value}`)) },
        button(`Edit ${name}`, { ...style, icon: "edit" }, () => edit(name, String(value))),
        button(`Delete ${name}`, { ...style, icon: "trash" }, () =>
          ask({ title: `Delete ${name}?`, action: "Delete", danger: true }, () => set(name, null)),
        ),
      ),
    );
    fill(body, rows.length ? list(rows) : h("p", "none", "No variables yet."));
  }

  draw(project);
  const action = button("Add a variable", { icon: "plus", kind: "small", writes: true }, () =>
    edit(),
  );
  const text =
    "Every process and every token that sees the project can read these, so keep keys in secrets.";
  return card({ title: "Variables", text, action }, body);
}
