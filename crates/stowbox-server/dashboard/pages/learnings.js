// The learnings page, where a person approves or rejects what agents propose for later runs.

/** @import { Learning } from "../api/types.js" */
/** @import { PageBuilder } from "../router.js" */

import { api, path } from "../api/client.js";
import { poll } from "../api/live.js";
import { button, link } from "../ui/buttons.js";
import { h } from "../ui/dom.js";
import { age } from "../ui/format.js";
import { ask, field, projectChoices, select, textarea } from "../ui/forms.js";
import { facts, liveList, pageHeader, tabs } from "../ui/layout.js";
import { empty, toast } from "../ui/notices.js";

const COUNT_MS = 15_000;
const MAX_COUNTED = 99;
const STATES = [
  [
    "pending",
    "To review",
    "Nothing to review",
    "When an agent learns something that later runs should know, it waits here for you.",
  ],
  [
    "approved",
    "Approved",
    "None approved yet",
    "Approve one, and the project's later runs are told.",
  ],
  [
    "rejected",
    "Rejected",
    "None rejected",
    "One that you reject reaches no run, even if it is proposed again.",
  ],
];

let recount = async () => {};

/**
 * Calls `show` with the number of pending learnings, now and as it changes.
 * @param {(count: string) => void} show
 */
export function watchPendingLearnings(show) {
  recount = async () => {
    const { items, next } = await api.get("/learnings", {
      query: { state: "pending", limit: MAX_COUNTED },
    });
    show(`${items.length || ""}${next ? "+" : ""}`);
  };
  recount().catch(() => {});
  poll(new AbortController().signal, COUNT_MS, recount);
}

/** @type {PageBuilder} */
export function learningsPage(view) {
  const all = STATES.map(([state, label, title, advice]) => ({
    name: state,
    label,
    /** @type {PageBuilder} */
    async build({ signal }) {
      const { element } = await liveList(
        "/learnings",
        { signal, query: { state } },
        (found, refresh) =>
          found.length
            ? found.map((learning) => learningCard(learning, refresh))
            : empty("book", title, advice),
      );
      return element;
    },
  }));
  const add = button(
    "New learning",
    { icon: "plus", kind: "primary", writes: true },
    askForLearning,
  );
  const detail = "Notes that agents propose. Only those that you approve reach later runs.";
  return [pageHeader({ title: "Learnings", detail }, add), tabs(view, "#/learnings", all)];
}

/** The text is not formatted, so that the reviewer sees all that a run would. @param {Learning} learning @param {() => Promise<void>} refresh */
function learningCard({ id, state, text, project, run, created_at }, refresh) {
  const review = (/** @type {string} */ verdict) => async () => {
    await api.post(path`/learnings/${id}/${verdict}`);
    await Promise.all([refresh(), recount()]);
  };
  return h(
    "article",
    "card learning",
    h("p", "", text),
    h(
      "footer",
      "",
      h(
        "div",
        "grow row-detail",
        facts(
          project ?? "No project",
          run && ["from ", link(path`#/runs/${run}`, run)],
          age(created_at),
        ),
      ),
      state !== "rejected" &&
        button("Reject", { icon: "close", kind: "small", writes: true }, review("reject")),
      state !== "approved" &&
        button(
          "Approve",
          { icon: "check", kind: "small primary", writes: true },
          review("approve"),
        ),
    ),
  );
}

async function askForLearning() {
  const fields = [
    field("What later runs should know", textarea("text", "", { class: "", required: true })),
    field("Project", select("project", await projectChoices("No project"))),
  ];
  ask({ title: "New learning", fields, action: "Propose" }, async ({ text, project }) => {
    await api.post("/learnings", { json: { text, project: project || undefined } });
    toast("It waits for review");
    await recount();
  });
}
