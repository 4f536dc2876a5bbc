// Runs twice: with a server, and with none.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync, readdirSync } from "node:fs";
import { createServer } from "node:https";
import { resolve } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { promisify } from "node:util";

import {
  HarnessCapabilityUnsupportedError,
  HarnessSandboxAuthenticationError,
} from "@ai-sdk/harness";
import { createClaudeCode } from "@ai-sdk/harness-claude-code";
import { HarnessAgent } from "@ai-sdk/harness/agent";
import { Stowbox } from "stowbox";
import { createStowboxSandboxProvider, createStowboxSandboxSession } from "stowbox/harness";

import { host } from "./support.mjs";

const { ANTHROPIC_API_KEY, ANTHROPIC_BASE_URL, STOWBOX_URL } = process.env;
const stowbox = new Stowbox();
const runs = () => Array.fromAsync(stowbox.listRuns());
const isInstaller = (record) => record.workspace.startsWith("harness-installs-");
/** A server's sandboxes have the server's Node, which on the test machine is not in /usr. */
const image = STOWBOX_URL ? { mounts: [`${resolve(process.execPath, "../..")}:/opt/node`] } : {};

async function node(...args) {
  return (await promisify(execFile)(process.execPath, args, { cwd: import.meta.dirname })).stdout;
}

async function sandbox(t, options) {
  const session = await createStowboxSandboxSession({ ...image, ...options });
  t.after(() => session.destroy());
  return session;
}

if (!STOWBOX_URL) {
  test("the example edits a folder, and leaves nothing else in it or in HOME", async () => {
    host("git clone -q remote.git checkout");
    assert.equal(
      await node("../examples/harness.mjs", resolve("checkout"), "Edit it"),
      "All done.\n",
    );
    assert.equal(readFileSync("checkout/README.md", "utf8"), "hello\nedited in /workspace\n");
    assert.deepEqual(readdirSync("checkout").sort(), [".git", "README.md"]);
    assert.deepEqual(readdirSync(process.env.HOME), []);
  });

  test("a key is added outside the sandbox over HTTPS too", async (t) => {
    host(`openssl req -x509 -newkey ed25519 -noenc -subj /CN=ca -keyout ca.key -out ca.pem 2>&1
      openssl req -x509 -newkey ed25519 -noenc -subj /CN=site -keyout site.key -out site.pem -CA ca.pem \\
        -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE 2>&1`);
    const site = createServer(
      { key: readFileSync("site.key"), cert: readFileSync("site.pem") },
      (request, response) =>
        response.end(String(request.headers["x-api-key"] === ANTHROPIC_API_KEY)),
    ).listen(0, "127.0.0.1");
    await once(site, "listening");
    const url = `https://127.0.0.1:${site.address().port}`;
    const server = spawn(process.env.STOWBOX_BIN, ["serve", "--private"], {
      env: { ...process.env, NODE_EXTRA_CA_CERTS: resolve("ca.pem") },
    });
    const endpoint = JSON.parse(await once(server.stdout, "data"));
    const session = await sandbox(t, { ...endpoint, env: { ANTHROPIC_BASE_URL: url } });
    t.after(() => [site.close(), server.stdin.end()]);

    const curl = 'curl -sS -H "x-api-key: $ANTHROPIC_API_KEY" $ANTHROPIC_BASE_URL/v1';
    const fetching = JSON.stringify({ mcp_servers: [{ url: "https://closed.test" }] });
    // The whole of a variable that looks secret would be masked.
    const command = `printf '%.19s\\n' $ANTHROPIC_API_KEY; ${curl}/models; ${curl}/messages -d '${fetching}'`;
    const bridge = await session.spawn({
      command,
      env: { BRIDGE_CHANNEL_TOKEN: "x", ANTHROPIC_API_KEY },
    });
    assert.match(await text(bridge.stdout), /^stowbox_placeholder\ntrue.*--allow closed.test/);
  });

  test("folders are made, and env.HOME wins", async (t) => {
    const first = await sandbox(t, { workingDirectory: "new/work", homeDirectory: "new/home" });
    await first.run({ command: 'touch a "$HOME/b"' });
    assert.ok(existsSync("new/work/a") && existsSync("new/home/b"));

    const HOME = resolve("new/winner");
    const second = await sandbox(t, { homeDirectory: "new/loser", env: { HOME } });
    assert.equal((await second.run({ command: 'touch ~/c; printf "%s" "$HOME"' })).stdout, HOME);
    assert.ok(existsSync("new/winner/c") && !existsSync("new/loser"));
    await assert.rejects(sandbox(t, { env: process.env }), /env.HOME would show the agent all of/);
  });
}

test("Claude Code edits a repository across a detach and a stop, with one install and no key inside", async () => {
  const options = { ...image, repo: resolve("remote.git") };
  // The process must end by itself, although its bridge lives on.
  const resumeFrom = JSON.parse(await node("detach.mjs", JSON.stringify(options), "my session"));

  const onSession = async ({ session }) => {
    const { stdout } = await session.run({
      command: "cat /proc/[0-9]*/environ; grep -rh sk-made-up ~ /data /workspace",
    });
    assert.ok(!stdout.includes(ANTHROPIC_API_KEY));
    const change = await session.run({ command: "touch /tmp/harness/claude-code/bridge.mjs" });
    assert.match(change.stderr, /Read-only/);
  };
  const sandbox = createStowboxSandboxProvider(options);
  const agent = new HarnessAgent({
    harness: createClaudeCode(),
    sandbox,
    sandboxConfig: { onSession },
  });
  const attached = await agent.createSession({ sessionId: "my session", resumeFrom });
  assert.equal((await agent.generate({ session: attached, prompt: "Again" })).text, "All done.");
  const stopped = await attached.stop();

  const resumed = await agent.createSession({ sessionId: "my session", resumeFrom: stopped });
  await agent.generate({ session: resumed, prompt: "Once more" });
  await resumed.destroy();

  const all = await runs();
  const own = all.filter((record) => record.repo);
  assert.equal(own.length, 2);
  assert.equal(own[0].branch, own[1].branch);
  const git = (command) => host(`git --git-dir remote.git ${command}`);
  assert.equal(
    git(`show ${own[0].branch}:README.md`),
    `hello${"\nedited in /workspace".repeat(3)}`,
  );
  assert.equal(git(`ls-tree --name-only ${own[0].branch}`), "README.md");
  assert.equal(all.filter(isInstaller).length, 1);
  assert.deepEqual(
    own[0].network.reached.map((place) => place.destination),
    [new URL(ANTHROPIC_BASE_URL).host],
  );
  await assert.rejects(sandbox.resumeSession({ sessionId: "my session" }), /was destroyed/);
});

test("files and processes behave as the harness expects", async (t) => {
  const session = await sandbox(t, { env: { A: "1", B: "1", C: undefined } });
  const tool = session.restricted();
  assert.ok(!("stop" in tool) && !("setNetworkPolicy" in tool));

  for (const read of [tool.readFile, tool.readBinaryFile, tool.readTextFile]) {
    assert.equal(await read({ path: "/tmp/missing/file" }), null);
  }
  await tool.writeTextFile({ path: "/tmp/a/b", content: "1\né\n3\n4", encoding: "latin1" });
  assert.equal(
    await tool.readTextFile({ path: "/tmp/a/b", encoding: "latin1", startLine: 2, endLine: 3 }),
    "é\n3",
  );
  await tool.writeBinaryFile({ path: "bytes", content: Uint8Array.of(0, 255) });
  await tool.writeFile({
    path: "copy",
    content: await tool.readFile({ path: "/workspace/bytes" }),
  });
  assert.deepEqual([...(await tool.readBinaryFile({ path: "copy" }))], [0, 255]);
  await assert.rejects(tool.writeTextFile({ path: "/usr/x", content: "" }), /Read-only/);

  const call = {
    command: '[[ -n $A ]] && echo "$A$B $PWD"; cat; echo no >&2; exit 2',
    workingDirectory: "/tmp/a",
    env: { B: "2" },
  };
  assert.deepEqual(await tool.run(call), { exitCode: 2, stdout: "12 /tmp/a\n", stderr: "no\n" });
  const controller = new AbortController();
  const aborted = await tool.spawn({
    command: "echo up; sleep 1000; :",
    abortSignal: controller.signal,
  });
  assert.equal(String(Buffer.from((await aborted.stdout.getReader().read()).value)), "up\n");
  controller.abort(new Error("enough"));
  await assert.rejects(aborted.wait(), /enough/);
  const killed = await tool.spawn({ command: "sleep 1000" });
  await Promise.all([killed.kill(), killed.kill()]);
  assert.deepEqual([await killed.wait(), await text(killed.stderr)], [{ exitCode: 137 }, ""]);

  const warned = new Promise((resolve) => process.once("warning", resolve));
  await tool.run({
    command: 'mkdir -p "$WORK_DIR"',
    env: { WORK_DIR: "/workspace/claude-code-mine" },
  });
  assert.match((await warned).message, /claude-code-mine, which is new and empty/);

  await session.stop();
  await session.stop();
  await assert.rejects(tool.readTextFile({ path: "copy" }), /not running|has ended/);
});

test("the network is closed until a policy or the model's address opens it", async (t) => {
  const session = await sandbox(t);
  const reaches = async () =>
    /^40[14]$/.test(
      (
        await session.run({
          command: `curl -so /dev/null -w '%{http_code}' ${ANTHROPIC_BASE_URL}/x`,
        })
      ).stdout,
    );
  assert.equal(await reaches(), false);
  await session.setNetworkPolicy({
    mode: "custom",
    allowedHosts: [new URL(ANTHROPIC_BASE_URL).host],
  });
  assert.equal(await reaches(), true);
  await session.setNetworkPolicy({ mode: "deny-all" });
  assert.equal(await reaches(), false);
  const byRange = session.setNetworkPolicy({ mode: "custom", allowedCIDRs: ["192.0.2.0/24"] });
  await assert.rejects(byRange, HarnessCapabilityUnsupportedError.isInstance);
  const env = { BRIDGE_CHANNEL_TOKEN: "x", ANTHROPIC_BASE_URL: "https://model.example.test" };
  await assert.rejects(
    session.spawn({ command: "true", env }),
    /model.example.test:443, which is not open/,
  );
});

test("two sessions at once run one recipe once, and a recipe that fails leaves no marker", async (t) => {
  const recipe = (command) => ({
    specificationVersion: "harness-v1",
    harnessId: "made-up",
    builtinTools: {},
    getBootstrap: async () => ({
      harnessId: "made-up",
      bootstrapDir: "/home/user/.ai-sdk-harness/.harness-bootstrap/made-up",
      files: [],
      commands: [{ command }],
    }),
    doStart: async () => {
      throw new Error("installed");
    },
  });
  const sessions = await Promise.all([sandbox(t), sandbox(t)]);
  const start = (command, sandboxSession) =>
    new HarnessAgent({ harness: recipe(command) }).createSession({ sandboxSession });
  await assert.rejects(start("echo broken; false", sessions[0]), /broken/);
  await Promise.all(
    sessions.map((session) => assert.rejects(start("echo ran >> log", session), /installed/)),
  );
  assert.equal(await sessions[1].readTextFile({ path: "/tmp/harness/made-up/log" }), "ran\n");
  assert.ok((await runs()).filter(isInstaller).every((record) => record.state === "done"));
});

if (STOWBOX_URL) {
  test("a wrong token is the harness's own error", async () => {
    await assert.rejects(
      createStowboxSandboxProvider({ token: "wrong" }).createSession(),
      HarnessSandboxAuthenticationError.isInstance,
    );
  });
}
