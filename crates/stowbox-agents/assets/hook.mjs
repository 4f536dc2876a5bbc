import { spawn } from "node:child_process";

// Runs stowbox's hook and waits for it. A hook that fails must not fail the tool call.
function runHook(report) {
  const [program, ...args] = settings.hook;
  if (!program) return Promise.resolve();
  return new Promise((done) => {
    const child = spawn(program, args, { stdio: ["pipe", "ignore", "ignore"] });
    const timer = setTimeout(() => child.kill("SIGKILL"), settings.timeout * 1000);
    const finish = () => done(clearTimeout(timer));
    child.on("error", finish).on("close", finish);
    child.stdin.on("error", () => {}).end(JSON.stringify(report));
  });
}
