// Saves a picture of a pull request on Gitea, from its title to its first commit.
//
// usage: node picture.mjs URL FILE

import { launchChromium } from "./launch.mjs";

const [url, path] = process.argv.slice(2);
const MARGIN = 12;

const browser = await launchChromium();
try {
  const page = await browser.newPage({ viewport: { width: 1180, height: 1200 } });
  await page.goto(url, { waitUntil: "load" });
  const title = await page.locator(".issue-title-header").boundingBox();
  const commits = await page.locator(".commits-list").first().boundingBox();
  const column = await page.locator(".issue-content-left").boundingBox();
  const [x, y] = [column.x - MARGIN, title.y - MARGIN];
  const [width, height] = [column.width + 2 * MARGIN, commits.y + commits.height - y];
  await page.screenshot({ path, clip: { x, y, width, height } });
} finally {
  await browser.close();
}
