// Opens the dashboard of the server at STOWBOX_URL in Chromium.
//
// STOWBOX_TEST_SHOTS names a folder for screenshots. With STOWBOX_TEST_FROM_DISK, scripts and styles
// come from the source tree, so that a change to them needs no build.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { chromium } from "playwright-core";

export const { STOWBOX_URL: origin, STOWBOX_TOKEN: token } = process.env;
/** If a page ever takes this for markup, the test fails. It can be a file's name too. */
export const MARKUP = "<img data-planted src=x onerror=alert(1)>";

const SOURCE = `${import.meta.dirname}/../../crates/stowbox-server/dashboard`;
const DESKTOP = { width: 1280, height: 800 };
const PHONE = { width: 390, height: 800 };
const OFFLINE = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE *.localhost";

/** Calls the REST API, which must succeed. */
export async function api(method, path, json) {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const body = json && JSON.stringify(json);
  const response = await fetch(`${origin}/api/v1${path}`, { method, headers, body });
  const text = await response.text();
  assert.ok(response.ok, `${method} ${path}: ${text}`);
  return response.headers.get("Content-Type")?.includes("json") ? JSON.parse(text) : text;
}

/** Starts Chromium, which can reach only this machine. */
export function launchChromium() {
  const executablePath = execSync("command -v chromium", { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath, args: ["--disable-quic", OFFLINE] });
}

/** Runs `test` on a page that is signed in. No script may fail, be blocked or call another site. */
export async function withDashboard(test) {
  const browser = await launchChromium();
  const context = await browser.newContext({ viewport: DESKTOP, reducedMotion: "reduce" });
  // The bound only keeps a failure from hanging.
  context.setDefaultTimeout(120_000);
  const faults = [];
  context.on("weberror", (failure) => faults.push(failure.error().stack));
  context.on("dialog", (dialog) => faults.push("a planted script ran") && dialog.dismiss());
  await context.exposeFunction("reportFault", (fault) => faults.push(fault));
  await context.addInitScript(watchForFaults);
  if (process.env.STOWBOX_TEST_FROM_DISK) {
    await context.route("**/assets/**/*.{js,css}", (route) =>
      route.fulfill({ path: route.request().url().replace(`${origin}/assets`, SOURCE) }),
    );
  }
  const page = await context.newPage();
  page.on("request", (request) => {
    if (new URL(request.url()).origin !== origin) faults.push(`it asked for ${request.url()}`);
  });
  try {
    await page.goto(`${origin}/#token=${token}`);
    await page.getByRole("navigation", { name: "Main" }).waitFor();
    await test(page, faults);
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(page.url(), faults, await page.locator("body").innerText());
    throw error;
  } finally {
    await browser.close();
  }
}

function watchForFaults() {
  const report = window.reportFault;
  addEventListener("securitypolicyviolation", (event) =>
    report(`blocked by ${event.effectiveDirective}`),
  );
  const check = () => document.querySelector("[data-planted]") && report("text became markup");
  new MutationObserver(check).observe(document, { childList: true, subtree: true });
}

/** Checks that the page fits a phone, and takes its screenshots if they are wanted. */
export async function look(page, name) {
  const folder = process.env.STOWBOX_TEST_SHOTS;
  const shoot = (kind) => folder && page.screenshot({ path: `${folder}/${name}-${kind}.png` });
  await shoot("light");
  await page.emulateMedia({ colorScheme: "dark" });
  await page.locator("html[data-theme=dark]").waitFor();
  await shoot("dark");
  await page.emulateMedia({ colorScheme: "light" });
  await page.setViewportSize(PHONE);
  const width = await page.evaluate(() => document.documentElement.scrollWidth);
  await shoot("phone");
  assert.equal(width, PHONE.width, `${name} is wider than a phone`);
  await page.setViewportSize(DESKTOP);
}

/** Waits until the first element with this text shows. */
export const see = (scope, text) =>
  scope.getByText(text).filter({ visible: true }).first().waitFor();
export const press = (scope, name) =>
  scope.getByRole("button", { name, exact: true }).first().click();
export const follow = (scope, name) =>
  scope.getByRole("link", { name, exact: true }).first().click();
export const openTab = (page, name) =>
  follow(page.getByRole("navigation", { name: "Sections" }), name);

/** Fills the open dialog's fields by their labels, presses a button, and waits for it to close. */
export async function answer(page, action, values = {}) {
  const dialog = page.getByRole("dialog");
  for (const [label, value] of Object.entries(values)) {
    await dialog.getByLabel(label, { exact: true }).fill(value);
  }
  const element = await dialog.elementHandle();
  await press(dialog, action);
  await element.waitForElementState("hidden");
}

export async function upload(page, name, content) {
  const [chooser] = await Promise.all([page.waitForEvent("filechooser"), press(page, "Upload")]);
  await chooser.setFiles({ name, mimeType: "text/html", buffer: Buffer.from(content) });
}
