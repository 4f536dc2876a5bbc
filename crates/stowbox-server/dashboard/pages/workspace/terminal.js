// The terminal's tab. The terminal itself is a page of its own, in a frame.

import { api, path } from "../../api/client.js";
import { isReadOnly } from "../../api/session.js";
import { go } from "../../router.js";
import { button } from "../../ui/buttons.js";
import { h } from "../../ui/dom.js";
import { empty } from "../../ui/notices.js";

/** @param {string} workspace @param {string | null} sandbox The sandbox that runs on the workspace. */
export function terminal(workspace, sandbox) {
  if (isReadOnly())
    return empty("lock", "This token is read-only", "A terminal needs one that may write.");
  if (sandbox) {
    const src = path`/assets/terminal/index.html?sandbox=${sandbox}`;
    return h("iframe", { class: "terminal", title: "Terminal", src });
  }
  const start = button("Start a sandbox", { icon: "terminal", kind: "primary" }, async () => {
    const { id } = await api.post("/sandboxes", { json: { workspace } });
    go(path`#/runs/${id}/terminal`);
  });
  return empty(
    "terminal",
    "No sandbox is running",
    "Start one on this workspace, with its files as they are now.",
    start,
  );
}
