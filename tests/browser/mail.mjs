// An agent's threads, outbox and memory. `mail/dashboard.rs` has delivered the mail.

import assert from "node:assert/strict";
import { appendFileSync } from "node:fs";
import { MARKUP, api, follow, look, openTab, press, see, withDashboard } from "./launch.mjs";

await withDashboard(async (page) => {
  await follow(page, "Mail");
  await see(page, "works for me@");
  await look(page, "mail");
  await follow(page, "Ada");
  await see(page, `Look ${MARKUP}`);
  await look(page, "mail-threads");
  await follow(page, `Look ${MARKUP}`);
  await see(page.getByRole("article").first(), "notes.txt");
  await see(page.getByRole("article").last(), "/resume");
  await see(page.getByRole("article").last(), /^Sent$/);
  await look(page, "mail-thread");

  await openTab(page, "Ignored");
  await see(page, "eve@elsewhere.test");
  await look(page, "mail-ignored");

  await openTab(page, "Outbox");
  const toBob = page.getByRole("listitem").filter({ hasText: "To Bob" });
  await see(toBob, /^Failed$/);
  await look(page, "mail-outbox");
  appendFileSync(`${process.env.STOWBOX_HOME}/config.toml`, "recipients = ['bob@elsewhere.test']");
  await press(toBob, "Retry");
  await see(toBob, /^Sent$/);
  await follow(toBob, "To Bob");
  await see(page.getByRole("article"), `Hello ${MARKUP}`);

  await openTab(page, "Memory");
  const editor = page.getByRole("textbox", { name: "Memory" });
  const memory = await editor.inputValue();
  assert.match(memory, /Identity/);
  await look(page, "mail-memory");
  await api("PUT", "/mail/assistant/memory", { text: `${memory}\nLikes coffee` });
  await editor.fill(`${memory}\nLikes tea`);
  await press(page, "Save");
  await see(page.getByRole("alert"), "Ada has changed it");
  await press(page, "Save");
  await see(page, "Saved");
});
