// The host folders that a local sandbox needs mounted.

import { existsSync, mkdirSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import path from "node:path";

import { StowboxError } from "../error.js";
import { NODE, isWithin } from "./layout.js";

const SYSTEM = ["/usr", "/lib", "/lib64"];
const KEPT_INSIDE = ["/home/user", "/workspace", "/data"];

/** Returns the mounts that show this process's Node and its npm, unless the host's `/usr` does. */
export function nodeMounts(): string[] {
  const isPrivate = (file: string) =>
    path.isAbsolute(file) && !SYSTEM.some((folder) => isWithin(file, folder));
  if (!isPrivate(process.execPath)) return [];
  const prefix = path.resolve(process.execPath, "../..");
  const { sharedObjects } = process.report.getReport() as { sharedObjects: string[] };
  // The prefix is never mounted whole, since it may be ~/.local.
  const files = [...sharedObjects.filter(isPrivate), path.join(prefix, "lib/node_modules/npm")]
    .map((file) => path.resolve(file))
    .filter((file) => isWithin(file, prefix) && existsSync(file));
  return [
    `${process.execPath}:${NODE}/bin/node`,
    ...files.map((file) => `${file}:${NODE}/${path.relative(prefix, file)}`),
  ];
}

/** Returns the mount that makes the host folder `home` the same folder inside. */
export function homeMounts(home: string): string[] {
  const isRealHome =
    existsSync(home) &&
    existsSync(homedir()) &&
    isWithin(realpathSync(homedir()), realpathSync(home));
  if (isRealHome) {
    const hint = "Name a folder for the agent, and pass only the variables that it needs.";
    throw new StowboxError("invalid", `env.HOME would show the agent all of ${home}`, { hint });
  }
  if (KEPT_INSIDE.some((folder) => isWithin(home, folder))) return [];
  mkdirSync(home, { recursive: true });
  return [`${home}:${home}:rw`];
}
