// The paths in a harness's sandbox.

import { posix } from "node:path";

export const PROJECT = "/workspace";
/** The installs that all sessions share. Only an installer's sandbox may write there. */
export const INSTALLS = "/opt/harness";
/** pnpm, where the image has none. */
export const TOOLS = `${INSTALLS}/.tools`;
/** The caller's own Node, in a sandbox on the same machine. */
export const NODE = "/opt/node";

/** Creates HOME, and links to `INSTALLS` the two folders where harness releases install. */
export const SET_UP_HOME = `set -e
mkdir -p "$HOME/.ai-sdk-harness"
for place in /tmp/harness "$HOME/.ai-sdk-harness/.harness-bootstrap"; do
  [ -e "$place" ] || ln -sfn ${INSTALLS} "$place"
done`;

/** Returns the arguments that run `command` with bash, or with sh in an image that has no bash. */
export function shell(command: string): string[] {
  const launch = `PATH=${NODE}/bin:$PATH:${TOOLS}/bin; exec "$(command -v bash || echo sh)" -c "$1"`;
  return ["sh", "-c", launch, "sh", command];
}

export function isWithin(path: string, folder: string): boolean {
  return !/^\.\.(\/|$)/.test(posix.relative(folder, path));
}
