// From starting an agent's run to rewinding it. The model's script is in dashboard.rs.

import assert from "node:assert/strict";
import {
  MARKUP,
  answer,
  api,
  follow,
  look,
  openTab,
  press,
  see,
  upload,
  withDashboard,
} from "./launch.mjs";

const fileOf = (workspace, name) =>
  api("GET", `/containers/${workspace}/files/download?path=${name}`);

await withDashboard(async (page) => {
  assert.ok(!page.url().includes("token"), "the token stays in the address");
  await see(page, "No runs yet");
  await look(page, "runs-empty");

  await page.keyboard.press("n");
  await page.getByLabel("Task").fill(`Fix ${MARKUP}`);
  await page.getByLabel("Workspace").fill("not a name");
  await press(page, "Start");
  await see(page.getByRole("alert"), "not a name");
  await page.getByLabel("Workspace").fill("shop");
  await page.getByText("More options").click();
  await look(page, "new-run");
  await page.getByLabel("Task").press("Control+Enter");

  // The second call waits for a file, so all this shows while the agent is at work.
  const steps = page.locator(".step");
  await see(page.getByRole("heading", { level: 1 }), `Fix ${MARKUP}`);
  await see(steps.nth(0).locator(".added"), "first");
  assert.equal(await steps.nth(0).locator(".patch").count(), 1);
  await see(steps.nth(1), "until");
  await see(page.getByRole("list", { name: "Reached" }), "127.0.0.1");
  await see(page.getByRole("list", { name: "Refused" }), "localhost");
  await look(page, "run-live");
  await press(page, "Allow");
  await see(page.getByRole("list", { name: "Refused" }), "Allowed");
  // This drops the stream of events. It must go on where it was, with no step twice.
  await page.evaluate(() => dispatchEvent(new Event("visibilitychange")));
  await openTab(page, "Files");
  await upload(page, "go", "");
  await see(page, "Uploaded 1 file");
  await openTab(page, "Timeline");

  await see(page.locator(".said"), `Done ${MARKUP}`);
  await see(page.locator(".page-detail .badge"), "Done");
  await see(steps.nth(1).locator(".removed"), "first");
  await see(steps.nth(1).locator(".added"), MARKUP);
  await steps.nth(1).locator(".step-title").click();
  await see(steps.nth(1).locator(".output").last(), MARKUP);
  assert.equal(await steps.count(), 2);
  assert.equal(await fileOf("shop", "notes.txt"), `${MARKUP}\n`);

  await press(steps.nth(0), "Rewind");
  await see(page, "Rewind to here?");
  await look(page, "rewind");
  await answer(page, "Rewind");
  await see(steps.nth(1), "Rewound");
  assert.equal(await steps.nth(0).getByText("Rewound").isVisible(), false);
  assert.equal(await fileOf("shop", "notes.txt"), "first\n");
  await look(page, "run-rewound");

  await press(steps.nth(1), "Fork");
  await answer(page, "Fork", { Name: "other-way" });
  await follow(page, "notes.txt");
  await see(page.locator(".source"), MARKUP);
  assert.match(page.url(), /workspaces\/other-way/);

  await follow(page.getByRole("navigation", { name: "Main" }), "Runs");
  await see(page, "360 tokens");
  await page.keyboard.press("j");
  await page.keyboard.press("Enter");
  await page.getByLabel("Follow-up").fill("Try again");
  await press(page, "Continue");
  await see(page.getByRole("heading", { level: 1 }), "Try again");
  await see(steps.nth(1), "until");
  await press(page, "Stop");
  await answer(page, "Stop");
  await see(page.locator(".page-detail .badge"), "Stopped");
});
