// The file browser and the terminal.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import {
  MARKUP,
  answer,
  api,
  follow,
  look,
  openTab,
  origin,
  press,
  see,
  upload,
  withDashboard,
} from "./launch.mjs";

const ODD_NAME = `${MARKUP} #1 ?a=b&c+d %41 é.html`;
const PAGE = `${MARKUP}<script>alert(localStorage["stowbox.token"])</script>`;
const DRAWING = `<svg xmlns="http://www.w3.org/2000/svg" data-planted="" onload="alert(1)"/>`;

async function saved(page, start) {
  const [download] = await Promise.all([page.waitForEvent("download"), start()]);
  return download.path();
}

await withDashboard(async (page, faults) => {
  await follow(page, "Workspaces");
  await press(page, "New workspace");
  await answer(page, "Create", { Name: "site" });
  await see(page, "This folder is empty");

  await upload(page, ODD_NAME, PAGE);
  await follow(page, ODD_NAME);
  await see(page.locator(".source"), PAGE);
  await look(page, "file");
  assert.equal(readFileSync(await saved(page, () => press(page, "Download")), "utf8"), PAGE);
  const before = (await api("GET", "/workspaces/site")).checkpoint;

  // Even a visit to the file's own address only saves it.
  const path = `/api/v1/containers/site/files/download?path=${encodeURIComponent(ODD_NAME)}`;
  const ticket = await api("POST", "/tickets", { path });
  await saved(page, () => page.evaluate((url) => (location.href = url), ticket.url));

  await follow(page, "/workspace");
  await upload(page, ODD_NAME, "replaced");
  await answer(page, "Replace");
  assert.equal(await api("GET", path.replace("/api/v1", "")), "replaced");
  await api("PUT", "/containers/site/files", { path: "art/logo.svg", content: DRAWING });
  await follow(page, "art");
  await follow(page, "logo.svg");
  await see(page.locator(".source"), DRAWING);
  await follow(page, "/workspace");
  await see(page, ODD_NAME);
  await look(page, "files");
  const archive = await saved(page, () => press(page, "Export"));
  assert.match(execFileSync("tar", ["tf", archive], { encoding: "utf8" }), /art\/logo\.svg/);

  await press(page, `Delete ${ODD_NAME}`);
  await answer(page, "Delete");
  await page.getByRole("link", { name: ODD_NAME }).waitFor({ state: "detached" });
  await page.getByLabel("Checkpoint", { exact: true }).selectOption(before);
  await follow(page, ODD_NAME);
  await see(page.locator(".source"), PAGE);

  await openTab(page, "Checkpoints");
  await see(page, before);
  await look(page, "checkpoints");
  await press(page, "Changes");
  await see(page.getByRole("dialog").locator(".removed"), "replaced");
  await answer(page, "Close");

  await openTab(page, "Terminal");
  await press(page, "Start a sandbox");
  const terminal = page.frameLocator("iframe");
  await see(terminal, "$");
  await page.keyboard.type(`echo $((6 * 7))é '${MARKUP}' | tee typed.txt\n`);
  await see(terminal, `42é ${MARKUP}`);
  await look(page, "terminal");

  // A preview is where a workspace's HTML does run, and there it finds no token.
  const content = `<script>document.write("Token: " + localStorage["stowbox.token"])</script>`;
  await api("PUT", "/containers/site/files", { path: "index.html", content });
  await page.keyboard.type("python3 -m http.server -b 127.0.0.1 3000\n");
  await see(terminal, "Serving HTTP");
  await press(page, "Preview");
  const [preview] = await Promise.all([page.context().waitForEvent("page"), answer(page, "Open")]);
  await see(preview, "Token: undefined");
  assert.equal(await preview.evaluate(() => opener), null);
  await preview.close();

  await terminal.locator(".xterm").click();
  await page.keyboard.press("Control+c");
  await see(terminal, "Keyboard interrupt");
  await page.keyboard.type("exit 3\n");
  await see(terminal, "The shell ended with code 3");
  await page.keyboard.press("Shift+Escape");
  await page.keyboard.type("gw");
  await see(page.getByRole("listitem"), "Running");
  await look(page, "workspaces");
  assert.equal(
    await api("GET", "/containers/site/files/download?path=typed.txt"),
    `42é ${MARKUP}\n`,
  );

  // The policy is the second line: were a page to try, it could neither make markup nor run a file.
  assert.deepEqual(faults, []);
  for (const address of ["/", "/assets/terminal/index.html"]) {
    await page.goto(origin + address);
    await assert.rejects(
      page.evaluate((text) => (document.body.innerHTML = text), PAGE),
      /Trusted/,
    );
    await assert.rejects(page.addScriptTag({ url: ticket.url }), /Trusted/);
  }
  await page.goto("about:blank");
  assert.deepEqual(
    faults.splice(0).filter((fault) => !fault.includes("require-trusted-types")),
    [],
  );
});
