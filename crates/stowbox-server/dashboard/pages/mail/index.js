// The mail agents, and each one's threads, outbox and memory.

/** @import { MailAgent } from "../../api/types.js" */
/** @import { PageBuilder } from "../../router.js" */

import { api, path } from "../../api/client.js";
import { linkButton, submitButton } from "../../ui/buttons.js";
import { h } from "../../ui/dom.js";
import { form, textarea } from "../../ui/forms.js";
import { card, facts, list, pageHeader, row, tabs } from "../../ui/layout.js";
import { empty, toast } from "../../ui/notices.js";
import { avatar, ignoredMail, outbox, thread, threads } from "./messages.js";

/** @type {PageBuilder} */
export async function mailPage({ signal }) {
  /** @type {MailAgent[]} */
  const agents = await api.all("/mail", { signal });
  const rows = agents.map(({ workspace, name, address, owner }) =>
    row({
      symbol: avatar(name),
      title: name,
      href: path`#/mail/${workspace}`,
      detail: facts(address, `works for ${owner}`),
    }),
  );
  const advice =
    "Add a `[mail]` section to the server's `config.toml`, with the agent's `address` and your own as `owner`. The manual's `docs/mail.md` has the steps.";
  return [
    pageHeader({
      title: "Mail",
      detail: "Agents that you write to. They remember you, and answer in the thread.",
    }),
    rows.length ? list(rows) : empty("mail", "No agent has an address yet", advice),
  ];
}

/** @type {PageBuilder} */
export async function mailAgentPage(view) {
  const workspace = view.route.segments[1];
  /** @type {MailAgent | undefined} */
  const agent = (await api.all("/mail", { signal: view.signal })).find(
    (one) => one.workspace === workspace,
  );
  if (!agent) throw new Error(`no agent gets mail in the workspace ${workspace}`);
  /** @type {PageBuilder} */
  const conversations = ({ route, signal }) => {
    const id = route.query.get("thread");
    return id ? thread(agent, id, signal) : threads(agent, signal);
  };
  return [
    pageHeader(
      {
        title: agent.name,
        parent: ["Mail", "#/mail"],
        detail: facts(agent.address, `works for ${agent.owner}`),
      },
      linkButton("Workspace", { icon: "box" }, path`#/workspaces/${workspace}`),
    ),
    tabs(view, path`#/mail/${workspace}`, [
      { name: "threads", label: "Threads", build: conversations },
      { name: "outbox", label: "Outbox", build: ({ signal }) => outbox(agent, signal) },
      { name: "memory", label: "Memory", build: ({ signal }) => memory(agent, signal) },
      { name: "ignored", label: "Ignored", build: ({ signal }) => ignoredMail(agent, signal) },
    ]),
  ];
}

/** @param {MailAgent} agent @param {AbortSignal} signal */
async function memory({ workspace, name }, signal) {
  const address = path`/mail/${workspace}/memory`;
  let { text: seen } = await api.get(address, { signal });
  const editor = textarea("text", seen, {
    rows: 22,
    "aria-label": "Memory",
    placeholder: "The first mail starts it.",
  });
  const save = async () => {
    const { text: stored } = await api.get(address);
    const hasChanged = stored !== seen;
    seen = stored;
    if (hasChanged)
      throw new Error(
        `${name} has changed it since you opened it. Reload to see that, or save again to replace it.`,
      );
    ({ text: seen } = await api.put(address, { json: { text: editor.value } }));
    toast("Saved");
  };
  const text = `${name} reads \`/data/MEMORY.md\` at every turn, and keeps it up to date.`;
  return h("div", "", card({ title: "Memory", text }, form(editor, submitButton("Save"), save)));
}
