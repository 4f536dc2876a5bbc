// Uploads into a folder, by a button or by dropping files on its listing.

/** @import { FileContext } from "./files.js" */

import { api, hasStatus } from "../../api/client.js";
import { isReadOnly } from "../../api/session.js";
import { button, whileBusy } from "../../ui/buttons.js";
import { h } from "../../ui/dom.js";
import { count } from "../../ui/format.js";
import { ask } from "../../ui/forms.js";
import { toast, toastError } from "../../ui/notices.js";

/** Returns the button. @param {FileContext} context @param {HTMLElement} listing @param {() => Promise<void>} refresh */
export function uploader({ files, path }, listing, refresh) {
  const picker = h("input", { type: "file", multiple: true, hidden: true });
  const control = button("Upload", { icon: "upload", writes: true }, () => picker.click());

  /** @param {File[]} chosen @param {boolean} mayReplace */
  async function upload(chosen, mayReplace) {
    /** @type {File[]} */
    const existing = [];
    /** @type {Record<string, string>} */
    const headers = mayReplace ? {} : { "If-None-Match": "*" };
    for (const body of chosen) {
      await api
        .put(files, { query: { path: `${path}/${body.name}` }, body, headers })
        .catch((error) => {
          if (!hasStatus(error, 412)) throw error;
          existing.push(body);
        });
    }
    const uploaded = chosen.length - existing.length;
    if (uploaded) toast(`Uploaded ${count(uploaded, "file")}`);
    await refresh();
    if (existing.length === 0) return;
    const fields = h("pre", "quote", existing.map(({ name }) => name).join("\n"));
    const title = `Replace ${count(existing.length, "file")}?`;
    ask({ title, text: "A rewind brings back what is there now.", fields, action: "Replace" }, () =>
      upload(existing, true),
    );
  }

  const start = (/** @type {File[]} */ chosen) =>
    whileBusy(control, () => upload(chosen, false), toastError);
  picker.addEventListener("change", () => {
    start([...(picker.files ?? [])]);
    picker.value = "";
  });
  for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
    listing.addEventListener(type, (event) => {
      if (isReadOnly() || !event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      listing.classList.toggle("drop-target", type === "dragover");
      if (type !== "drop") return;
      const hasFolder = [...event.dataTransfer.items].some(
        (item) => item.webkitGetAsEntry()?.isDirectory,
      );
      if (hasFolder) toastError("a folder cannot be dropped here: drop its files");
      else start([...event.dataTransfer.files]);
    });
  }
  return [control, picker];
}
