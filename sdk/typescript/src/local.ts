// With no server to talk to, the `stowbox` program serves this process alone, and ends with it.

import { spawn } from "node:child_process";
import type { Socket } from "node:net";
import { createInterface } from "node:readline";

import { StowboxError } from "./error.js";
import type { Endpoint } from "./transport.js";

const servers = new Map<string, Promise<Endpoint>>();

/** Starts the server unless it is up. Clients with the same program and state share one. */
export function localServer(program: string): Promise<Endpoint> {
  const key = JSON.stringify([program, process.env.STOWBOX_HOME]);
  const server = servers.get(key) ?? start(program, () => servers.delete(key));
  servers.set(key, server);
  return server;
}

function start(program: string, onEnd: () => void): Promise<Endpoint> {
  // Its own process group lets the server outlast Ctrl-C, so that a handler can stop containers.
  const child = spawn(program, ["serve", "--private"], {
    detached: true,
    env: { ...process.env, STOWBOX_URL: undefined, STOWBOX_TOKEN: undefined },
  });
  let stderr = "";
  child.stderr.on("data", (chunk) => (stderr = (stderr + chunk).slice(-2000)));

  return new Promise((resolve, reject) => {
    const fail = (why: string, hint?: string) =>
      reject(new StowboxError("failed", `cannot start ${program}: ${why}`, { hint }));
    child.on("error", (error) => {
      fail(error.message, "Put stowbox on PATH, or name a server with STOWBOX_URL.");
    });
    child.on("close", (code) => {
      onEnd();
      fail(stderr.trim() || `it exited with ${code}`);
    });
    createInterface(child.stdout).once("line", (line) => {
      try {
        resolve(JSON.parse(line));
      } catch {
        fail(`it printed ${JSON.stringify(line)}`);
      }
      child.unref();
      for (const pipe of [child.stdin, child.stdout, child.stderr]) (pipe as Socket).unref();
    });
  });
}
