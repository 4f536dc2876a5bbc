// An agent's mail: threads, one thread, what it has sent, and what it ignored.

/** @import { IncomingMail, MailAgent, OutgoingMail, MailThread, WholeMailThread } from "../../api/types.js" */
/** @import { Tone } from "../../ui/notices.js" */

import { api, path } from "../../api/client.js";
import { button, link } from "../../ui/buttons.js";
import { h } from "../../ui/dom.js";
import { age, capitalized, count, size } from "../../ui/format.js";
import { icon } from "../../ui/icons.js";
import { facts, list, live, liveList, row } from "../../ui/layout.js";
import { badge, callout, empty } from "../../ui/notices.js";
import { inline } from "../../ui/prose.js";

/** @type {Record<IncomingMail["state"] | OutgoingMail["state"], [Tone, string]>} */
const STATES = {
  waiting: ["neutral", "Waiting"],
  running: ["info", "Working on it"],
  answered: ["neutral", "Answered"],
  sent: ["good", "Sent"],
  failed: ["bad", "Failed"],
  limited: ["warning", "Over the rate limit"],
  too_large: ["warning", "Too large"],
  ignored: ["neutral", "Ignored"],
};

/** @param {{ subject: string }} mail */
const subjectOf = ({ subject }) => subject || "(no subject)";
/** @param {MailAgent} agent @param {string} id */
const threadLink = ({ workspace }, id) => path`#/mail/${workspace}?thread=${id}`;

/** @param {string} name */
export function avatar(name) {
  return h("span", { class: "symbol avatar", "aria-hidden": "true" }, [...name][0]?.toUpperCase());
}

/** @param {MailAgent} agent @param {AbortSignal} signal */
export async function threads(agent, signal) {
  const threadRow = (/** @type {MailThread} */ one) =>
    row(
      {
        symbol: avatar(one.correspondent),
        title: subjectOf(one),
        href: threadLink(agent, one.id),
        detail: one.correspondent,
      },
      age(one.updated_at),
    );
  const advice = `Write to \`${agent.address}\` from \`${agent.owner}\`, and the thread appears here.`;
  const { element } = await liveList(path`/mail/${agent.workspace}/threads`, { signal }, (all) =>
    all.length ? list(all.map(threadRow)) : empty("mail", "No mail yet", advice),
  );
  return element;
}

/** @param {MailAgent} agent @param {string} id @param {AbortSignal} signal */
export async function thread(agent, id, signal) {
  /** @type {() => Promise<WholeMailThread>} */
  const read = () => api.get(path`/mail/${agent.workspace}/threads/${id}`, { signal });
  const { element } = await live(signal, read, (found, refresh) => {
    const mails = [...found.incoming, ...found.outgoing].sort(
      (a, b) => Date.parse(a.created_at) - Date.parse(b.created_at),
    );
    const all = h("a", { href: path`#/mail/${agent.workspace}` }, "Threads");
    return [
      h("nav", "crumbs", all, icon("chevron"), h("strong", "", subjectOf(found))),
      mails.map((mail) => message(agent, mail, refresh)),
    ];
  });
  return element;
}

/** @param {MailAgent} agent @param {IncomingMail | OutgoingMail} mail @param {() => Promise<void>} refresh */
function message(agent, mail, refresh) {
  const isIncoming = "from" in mail;
  const sender = isIncoming ? mail.from : agent.name;
  const problem = isIncoming ? mail.reason : mail.error;
  const detail = facts(
    isIncoming && mail.from_name,
    `to ${[...mail.to, ...mail.cc].join(", ")}`,
    age(mail.created_at),
  );
  const files = mail.attachments.map((file) =>
    h("span", "attachment", icon("file"), file.filename, h("span", "muted", size(file.size))),
  );
  return h(
    "article",
    `card message ${isIncoming ? "" : "outgoing"}`,
    list(
      row(
        { symbol: avatar(sender), title: sender, detail },
        isIncoming && mail.run && link(path`#/runs/${mail.run}`, "See the run"),
        badge(...STATES[mail.state]),
      ),
    ),
    h("p", "message-text", mail.body),
    files.length > 0 && h("div", "actions", files),
    problem &&
      callout(
        mail.state === "failed" ? "bad" : "warning",
        { message: problem },
        !isIncoming && retryButton(agent, mail, refresh),
      ),
  );
}

/** @param {MailAgent} agent @param {OutgoingMail} mail @param {() => Promise<void>} refresh */
function retryButton({ workspace }, { id, can_retry, error }, refresh) {
  const retry = () => api.post(path`/mail/${workspace}/outbox/${id}/retry`).then(refresh);
  return (
    can_retry &&
    error !== null &&
    button("Retry", { icon: "retry", kind: "small", writes: true }, retry)
  );
}

/** @param {MailAgent} agent @param {AbortSignal} signal */
export async function outbox(agent, signal) {
  const options = { signal, pinned: { state: "failed" } };
  const { element } = await liveList(
    path`/mail/${agent.workspace}/outbox`,
    options,
    (all, refresh) => {
      if (all.length === 0)
        return empty(
          "send",
          "Nothing sent yet",
          `What ${agent.name} writes appears here, with what became of it.`,
        );
      return list(
        all.map((/** @type {OutgoingMail} */ mail) => {
          const { error, next_attempt_at, attempts, state } = mail;
          const detail = facts(
            mail.to.length > 0 && `to ${mail.to.join(", ")}`,
            attempts > 1 && count(attempts, "attempt"),
            state === "waiting" && next_attempt_at && ["next try ", age(next_attempt_at)],
            error && h("span", "toned bad", inline(capitalized(error))),
          );
          const symbol = h(
            "span",
            `symbol ${STATES[state][0]}`,
            icon(state === "failed" ? "failed" : "send"),
          );
          const href = mail.thread ? threadLink(agent, mail.thread) : undefined;
          return row(
            { symbol, title: subjectOf(mail), href, detail },
            retryButton(agent, mail, refresh),
            badge(...STATES[state]),
            age(mail.created_at),
          );
        }),
      );
    },
  );
  return element;
}

/** @param {MailAgent} agent @param {AbortSignal} signal */
export async function ignoredMail({ workspace }, signal) {
  const mailRow = (/** @type {IncomingMail} */ mail) =>
    row(
      {
        symbol: h("span", "symbol", icon("refused")),
        title: subjectOf(mail),
        detail: facts(mail.from, mail.reason && inline(mail.reason)),
      },
      age(mail.created_at),
    );
  const advice =
    "Mail from strangers, auto-replies and bounces start no run. They are listed here with the reason.";
  const { element } = await liveList(
    path`/mail/${workspace}/inbox`,
    { signal, query: { state: "ignored" } },
    (all) =>
      all.length ? list(all.map(mailRow)) : empty("refused", "Nothing was ignored", advice),
  );
  return element;
}
