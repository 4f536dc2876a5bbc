// Projects, secrets, learnings, delivery and tokens. REMOTE is a repository that refuses pushes.

import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import {
  MARKUP,
  answer,
  api,
  follow,
  look,
  openTab,
  press,
  see,
  withDashboard,
} from "./launch.mjs";

const { REMOTE } = process.env;
const VALUE = "made-up-value-0cc175b9c0f1";

await withDashboard(async (page) => {
  const goTo = (name) => page.getByRole("navigation", { name: "Main" }).getByText(name).click();

  await goTo("Projects");
  await press(page, "New project");
  await answer(page, "Create", { Name: "shop", Repository: REMOTE });
  await page.getByLabel("Author", { exact: true }).fill("Shop bot");
  await look(page, "project");
  await press(page, "Save");
  await see(page, "Saved");
  await page.getByLabel("Time limit").fill("soon");
  await page.getByLabel("Time limit").press("Enter");
  await see(page.getByRole("alert"), "soon");
  await page.getByLabel("Time limit").fill("20m");
  await page.getByLabel("Image").fill("host");
  await Promise.all([page.waitForResponse("**/projects/shop"), page.keyboard.press("Enter")]);

  await openTab(page, "Skills");
  await press(page, "Add a command");
  await answer(page, "Save", { Name: "ship", Content: `Ship ${MARKUP}` });
  await page.getByRole("switch", { name: "Use ship" }).click();
  await page.getByRole("switch", { name: "Use ship", checked: false }).waitFor();
  await look(page, "project-skills");

  await openTab(page, "Environment");
  await press(page, "Add a variable");
  await answer(page, "Save", { Name: "GREETING", Value: MARKUP });
  await press(page, "Add a secret");
  await see(page, "It is never shown again.");
  await look(page, "secret-dialog");
  await answer(page, "Save", { Name: "SHOP_KEY", Value: VALUE, Hosts: "api.example.test" });
  await page.getByRole("switch", { name: "Give SHOP_KEY" }).click();
  await page.getByRole("switch", { name: "Give SHOP_KEY", checked: true }).waitFor();
  await look(page, "project-environment");
  assert.ok(!(await page.content()).includes(VALUE));
  const { settings, commands } = await api("GET", "/projects/shop");
  assert.deepEqual([settings.git, settings.secrets], [{ name: "Shop bot" }, ["SHOP_KEY"]]);
  assert.deepEqual([settings.timeout, settings.image], ["20m", "host"]);
  assert.deepEqual([commands.ship.enabled, commands.ship.content], [false, `Ship ${MARKUP}`]);

  await follow(page.getByRole("main"), "New run");
  await page.getByRole("radiogroup").getByText("Command").click();
  await page
    .getByRole("textbox", { name: "Command" })
    .fill(`printf '\\033[1m%s\\033[0m!' "$GREETING" | tee out.txt`);
  await press(page, "Start");
  await see(page.locator(".output"), `${MARKUP}!`);
  await see(page, "The work is safe, but not delivered");
  await look(page, "run-undelivered");

  const later = await api("POST", "/runs", { task: "A later run", command: ["true"] });
  await api("GET", `/runs/${later.id}?wait=60s`);
  await goTo("Runs");
  await see(page, "A later run");
  await look(page, "runs");
  assert.match(await page.getByRole("listitem").first().innerText(), /Undelivered/);
  rmSync(`${REMOTE}/closed`);
  await press(page, "Deliver");
  await see(page.locator("#toasts"), "Delivered");
  await page.getByRole("heading", { name: "Undelivered" }).waitFor({ state: "detached" });

  const learning = await api("POST", "/learnings", {
    project: "shop",
    text: `Use **pnpm** ${MARKUP}`,
  });
  await goTo("Learnings");
  await see(page, `Use **pnpm** ${MARKUP}`);
  await look(page, "learnings");
  await press(page, "Approve");
  await see(page, "Nothing to review");
  assert.equal((await api("GET", "/learnings?state=approved")).items[0].id, learning.id);

  const reader = await api("POST", "/tokens", { name: "reader", read_only: true });
  await press(page, "Sign out");
  await page.getByLabel("Token").fill("wrong");
  await press(page, "Sign in");
  await page.getByRole("alert").waitFor();
  await look(page, "sign-in");
  await page.getByLabel("Token").fill(reader.token);
  await press(page, "Sign in");
  await goTo("Secrets");
  assert.ok(await page.getByRole("button", { name: "Delete SHOP_KEY" }).isDisabled());
  await look(page, "secrets-read-only");
  await api("DELETE", "/tokens/reader");
  await see(page, "Sign in to stowbox");
});
