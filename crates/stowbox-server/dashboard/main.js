// Signs in, and then shows the page that the address names.

/** @import { PageBuilder } from "./router.js" */

import { hasStatus } from "./api/client.js";
import { session } from "./api/session.js";
import { learningsPage } from "./pages/learnings.js";
import { mailAgentPage, mailPage } from "./pages/mail/index.js";
import { newRunPage } from "./pages/new-run.js";
import { projectPage } from "./pages/project/index.js";
import { projectsPage } from "./pages/projects.js";
import { runPage } from "./pages/run/index.js";
import { runsPage } from "./pages/runs.js";
import { secretsPage } from "./pages/secrets.js";
import { signIn, signInPage, takeLinkToken } from "./pages/sign-in.js";
import { workspacePage } from "./pages/workspace/index.js";
import { workspacesPage } from "./pages/workspaces.js";
import { startRouter } from "./router.js";
import { shell } from "./shell.js";
import { linkButton } from "./ui/buttons.js";
import { fill, h } from "./ui/dom.js";
import { empty, load, toastError } from "./ui/notices.js";

/** Each section's page, and the page of one of its items. @type {Map<string, PageBuilder[]>} */
const PAGES = new Map([
  ["new", [newRunPage]],
  ["runs", [runsPage, runPage]],
  ["workspaces", [workspacesPage, workspacePage]],
  ["projects", [projectsPage, projectPage]],
  ["secrets", [secretsPage]],
  ["learnings", [learningsPage, learningsPage]],
  ["mail", [mailPage, mailAgentPage]],
]);

const app = /** @type {HTMLElement} */ (document.getElementById("app"));

/** @type {PageBuilder} */
function page(view) {
  const [section = "runs", item] = view.route.segments;
  const build = PAGES.get(section)?.[item ? 1 : 0];
  if (build) return build(view);
  const home = linkButton("Go to the runs", {}, "#/runs");
  return empty("search", "No such page", "The address may be mistyped.", home);
}

function dashboard() {
  const outlet = h("main", { class: "page", tabindex: -1 });
  startRouter(outlet, page);
  return shell(outlet);
}

// A sign-in link may be pasted into a tab that is open already.
addEventListener("hashchange", (event) => {
  if (!location.hash.startsWith("#token=")) return;
  event.stopImmediatePropagation();
  location.reload();
});

const linkToken = takeLinkToken();
load(app, new AbortController().signal, async () => {
  // A stale link must not sign out a browser that has a good token.
  for (const token of [linkToken, session.token].filter((token) => token !== null)) {
    try {
      await signIn(token);
      return dashboard();
    } catch (error) {
      if (!hasStatus(error, 401)) throw error;
      toastError(error);
    }
  }
  return signInPage(() => fill(app, dashboard()));
});
