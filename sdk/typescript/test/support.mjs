// The tests of this folder are started by crates/stowbox/tests/cli/sdk.rs, each file in a scratch
// folder and with a state directory of its own.

import { execFileSync } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";

/** Runs a shell script on the host, and returns its stdout. */
export function host(script) {
  return execFileSync("sh", ["-ec", script], { encoding: "utf8" }).trim();
}

/** Runs stowbox with --json. */
export function cli(...args) {
  return JSON.parse(execFileSync(process.env.STOWBOX_BIN, ["--json", ...args]));
}

export async function until(hasHappened) {
  for (const start = Date.now(); !(await hasHappened()); await sleep(50)) {
    if (Date.now() - start > 120_000) throw new Error(`gave up waiting until ${hasHappened}`);
  }
}
