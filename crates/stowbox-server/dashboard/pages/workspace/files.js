// A workspace's files, now or at a checkpoint. The address holds `path` or `file`, and `at`.

/** @import { Checkpoint, FileEntry } from "../../api/types.js" */
/** @import { View } from "../../router.js" */
/**
 * The file browser's current location.
 * @typedef {object} FileContext
 * @property {string} files The API's address for the workspace's files.
 * @property {string} path
 * @property {string | null} at
 * @property {AbortSignal} signal
 * @property {(target: { path?: string, file?: string, at?: string | null }) => string} href
 */

import { api, download, path, withQuery } from "../../api/client.js";
import { go } from "../../router.js";
import { button, linkButton } from "../../ui/buttons.js";
import { h } from "../../ui/dom.js";
import { age, capitalized, headline, size } from "../../ui/format.js";
import { ask, select } from "../../ui/forms.js";
import { icon } from "../../ui/icons.js";
import { list, live, row } from "../../ui/layout.js";
import { callout, empty, failure, toast } from "../../ui/notices.js";
import { fileView } from "./file-view.js";
import { uploader } from "./upload.js";

const ROOTS = ["/workspace", "/home/user", "/data"];
const PAGE_SIZE = 500;

/** @param {View} view @param {string} base The page's address. @param {string} workspace */
export async function fileBrowser({ route: { query }, signal }, base, workspace) {
  const [file, at] = [query.get("file"), query.get("at")];
  /** @type {FileContext} */
  const context = {
    files: path`/containers/${workspace}/files`,
    path: file ?? query.get("path") ?? ROOTS[0],
    at,
    signal,
    href: (target) => withQuery(base, { at, ...target }),
  };
  const here = file ? { file } : { path: context.path };
  const options = { query: { order: "newest", limit: 200 }, signal };
  const [history, { content, actions }] = await Promise.all([
    api.get(path`/workspaces/${workspace}/checkpoints`, options),
    (file ? openFileOrLink : openFolder)(context).catch((error) => ({
      content: failure(error),
      actions: [],
    })),
  ]);
  const moment = checkpointPicker(history.items, at, (at) => go(context.href({ ...here, at })));
  const present = linkButton(
    "Back to the present",
    { kind: "small" },
    context.href({ ...here, at: null }),
  );
  return h(
    "div",
    "stack",
    h("div", "toolbar", crumbs(context), h("div", "actions", moment, actions)),
    at &&
      callout(
        "info",
        { message: `These are the files as they were at the checkpoint ${at}.` },
        present,
      ),
    content,
  );
}

/** @param {Checkpoint[]} history @param {string | null} at @param {(at: string | null) => void} pick */
function checkpointPicker(history, at, pick) {
  const choices = history.map(({ id, message }) => [
    id,
    `${id.slice(0, 6)} · ${headline(capitalized(message)).slice(0, 60)}`,
  ]);
  if (at && !history.some(({ id }) => id === at)) choices.push([at]);
  const element = select("at", [["", "The present"], ...choices], at);
  element.ariaLabel = "Checkpoint";
  element.addEventListener("change", () => pick(element.value || null));
  return element;
}

/** @param {FileContext} context */
function crumbs({ path: current, href }) {
  const root = ROOTS.find((root) => `${current}/`.startsWith(`${root}/`)) ?? "";
  const roots = select(
    "root",
    ROOTS.map((root) => [root]),
    root,
  );
  roots.ariaLabel = "Top folder";
  roots.addEventListener("change", () => go(href({ path: roots.value })));
  const names = current.slice(root.length).split("/").filter(Boolean);
  const steps = [root, ...names].map((name, index) => {
    const target = [root, ...names.slice(0, index)].join("/");
    return index === names.length
      ? h("strong", "", name)
      : [h("a", { href: href({ path: target }) }, name), icon("chevron")];
  });
  return h("nav", { class: "crumbs", "aria-label": "Path" }, names.length ? steps : roots);
}

/** A listing does not tell whether a link leads to a folder. @param {FileContext} context */
function openFileOrLink(context) {
  return openFile(context).catch((error) => openFolder(context).catch(() => Promise.reject(error)));
}

/** @param {FileContext} context */
async function openFile(context) {
  const parent = context.href({ path: context.path.slice(0, context.path.lastIndexOf("/")) });
  const actions = [
    button("Download", { icon: "download" }, () => save(context, context.path, false)),
    !context.at &&
      button("Delete", { icon: "trash", writes: true }, () =>
        askToDelete(context, context.path, false, () => go(parent)),
      ),
  ];
  return { content: await fileView(context), actions };
}

/** @param {FileContext} context */
async function openFolder(context) {
  const { files, path: folder, at, signal } = context;
  let pages = 1;
  async function read() {
    /** @type {{ entries: FileEntry[], next?: string | null }} */
    const found = { entries: [] };
    for (let page = 0; page < pages && found.next !== null; page++) {
      const query = { path: folder, at, limit: PAGE_SIZE, cursor: found.next };
      const listing = await api.get(files, { query, signal });
      found.entries.push(...listing.files);
      found.next = listing.next;
    }
    return found;
  }
  const { element, refresh } = await live(signal, read, ({ entries, next }, refresh) => {
    if (entries.length === 0)
      return empty(
        "folder",
        "This folder is empty",
        at ? "It held nothing then." : "Drop files here to upload them.",
      );
    const foldersFirst = entries.toSorted((a, b) => a.type.localeCompare(b.type));
    const showMore = () => {
      pages++;
      return refresh();
    };
    return [
      h("div", "files", list(foldersFirst.map((entry) => entryRow(context, entry, refresh)))),
      next && button("Show more", {}, showMore),
    ];
  });
  const actions = [
    button("Export", { icon: "download" }, () => save(context, folder, true)),
    !at && uploader(context, element, refresh),
  ];
  return { content: element, actions };
}

/** @param {FileContext} context @param {FileEntry} entry @param {() => Promise<void>} refresh */
function entryRow(context, { name, type, kind, size: bytes, modified, target }, refresh) {
  const [whole, isFolder] = [`${context.path}/${name}`, type === "directory"];
  const style = { kind: "ghost small", iconOnly: true };
  return row(
    {
      symbol: icon(kind === "symlink" ? "link" : isFolder ? "folder" : "file"),
      title: [name, target && h("span", "muted", ` → ${target}`)],
      href: context.href(isFolder ? { path: whole } : { file: whole }),
    },
    h("span", "size", kind === "file" && size(bytes)),
    modified && age(modified),
    button(`Download ${name}`, { ...style, icon: "download" }, () =>
      save(context, whole, isFolder),
    ),
    !context.at &&
      button(`Delete ${name}`, { ...style, icon: "trash", writes: true }, () =>
        askToDelete(context, whole, isFolder, refresh),
      ),
  );
}

/** @param {FileContext} context @param {string} path @param {boolean} isFolder */
function save({ files, at }, path, isFolder) {
  return download(`${files}/${isFolder ? "archive" : "download"}`, { path, at });
}

/** @param {FileContext} context @param {string} path @param {boolean} recursive @param {() => unknown} onDeleted */
function askToDelete({ files }, path, recursive, onDeleted) {
  const title = recursive ? "Delete this folder and all in it?" : "Delete this file?";
  const question = { title, text: "A rewind brings it back.", fields: h("pre", "quote", path) };
  ask({ ...question, action: "Delete", danger: true }, async () => {
    await api.delete(files, { query: { path, recursive } });
    toast("Deleted");
    await onDeleted();
  });
}
