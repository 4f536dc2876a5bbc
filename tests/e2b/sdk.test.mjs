// The JavaScript SDK. The Rust CLI tests start the server.

import assert from "node:assert/strict";
import { randomBytes, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

// Without these the SDK would turn to its maker's hosts.
for (const name of ["E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"]) {
  assert.match(process.env[name], /^http:\/\/127\.0\.0\.1:/);
}
const e2b = createRequire(`${process.env.SDKS}/`)("e2b");
const TYPES = readFileSync(`${process.env.SDKS}/node_modules/e2b/dist/index.d.ts`, "utf8");
const { Sandbox, Volume } = e2b;
const { REPOSITORY, GITEA_TOKEN } = process.env;

const uncalled = new Set();
const watched = new Set();

/** Notes each method that the SDK's types call public, until it is called. */
function watch(owner, className) {
  if (watched.has(owner)) return;
  watched.add(owner);
  const [declared] = TYPES.match(new RegExp(`^declare class ${className}\\b.*?^}`, "ms"));
  for (const name of Object.getOwnPropertyNames(owner)) {
    if (name === "constructor" || !new RegExp(`^ +(static )?${name}[(<]`, "m").test(declared))
      continue;
    const [method, label] = [owner[name], `${className}${owner.prototype ? "." : "#"}${name}`];
    uncalled.add(label);
    owner[name] = function (...rest) {
      uncalled.delete(label);
      return method.apply(this, rest);
    };
  }
}

watch(Sandbox, "Sandbox");
watch(Sandbox.prototype, "Sandbox");
watch(Object.getPrototypeOf(Sandbox), "SandboxApi");

async function make(context, ...options) {
  const sandbox = await Sandbox.create(...options);
  context.after(() => sandbox.kill());
  for (const part of [sandbox.commands, sandbox.pty, sandbox.files, sandbox.git]) {
    watch(Object.getPrototypeOf(part), part.constructor.name);
  }
  return sandbox;
}

const output = async (sandbox, ...rest) => (await sandbox.commands.run(...rest)).stdout.trim();

async function until(condition) {
  const deadline = Date.now() + 90_000;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, "gave up waiting");
    await sleep(50);
  }
}

test("a sandbox is made, found, timed and killed", async (context) => {
  const metadata = { "a b&c": `d=é%+ ${randomUUID()}` };
  const older = await make(context, { metadata });
  const sandbox = await make(context, "base", { metadata, envs: { A: "b" }, timeoutMs: 900_000 });
  const id = sandbox.sandboxId;
  assert.equal(await output(await Sandbox.connect(id), "echo $A $PWD"), "b /home/user");
  assert.deepEqual((await Sandbox.getFullInfo(id)).metadata, metadata);
  const pages = Sandbox.list({ query: { metadata, state: ["running"] }, limit: 1 });
  const listed = [...(await pages.nextItems()), ...(await pages.nextItems())];
  assert.deepEqual(
    [listed.map((it) => it.sandboxId), pages.hasNext],
    [[id, older.sandboxId], false],
  );

  await sandbox.setTimeout(500_000);
  assert.ok((await sandbox.getInfo()).endAt - Date.now() <= 500_000);
  assert.ok((await sandbox.getMetrics()).at(-1).memTotal > 0);
  assert.match(sandbox.getMcpUrl(), new RegExp(`^https://50005-${id}.localhost:`));
  await assert.rejects(sandbox.getMcpToken(), e2b.FileNotFoundError);

  const waiting = await sandbox.commands.run("sleep 600", { background: true });
  assert.deepEqual([await sandbox.isRunning(), await sandbox.kill()], [true, true]);
  assert.deepEqual([await sandbox.isRunning(), await Sandbox.kill(id)], [false, false]);
  await assert.rejects(waiting.wait(), e2b.TimeoutError);
  await assert.rejects(sandbox.getInfo(), e2b.SandboxNotFoundError);
  await assert.rejects(Sandbox.create({ apiKey: "e2b_00" }), e2b.AuthenticationError);
  await assert.rejects(Sandbox.create({ mcp: { exa: { apiKey: "x" } } }), /does not support/);
});

test("a sandbox is paused, forked and kept as a snapshot", async (context) => {
  const sandbox = await make(context);
  await sandbox.commands.run("echo kept >file; touch /tmp/scratch");
  assert.deepEqual([await sandbox.pause(), await sandbox.betaPause()], [true, false]);
  assert.equal((await sandbox.getInfo()).state, "paused");
  assert.ok(await (await sandbox.connect()).files.exists("/tmp/scratch"));
  await sandbox.pause({ keepMemory: false });
  assert.equal(await output(await sandbox.connect(), "cat file; ls /tmp"), "kept");

  const forks = [
    ...(await sandbox.fork({ timeoutMs: 200_000 })),
    ...(await Sandbox.fork(sandbox.sandboxId, { timeoutMs: 200_000 })),
  ];
  for (const fork of forks) {
    assert.equal(await output(fork, "cat file"), "kept");
    await fork.kill();
  }
  const snapshot = await sandbox.createSnapshot({ name: `setup-${randomUUID()}` });
  assert.deepEqual(await sandbox.listSnapshots().nextItems(), [snapshot]);
  assert.deepEqual(await Sandbox.listSnapshots({ name: snapshot.snapshotId }).nextItems(), [
    snapshot,
  ]);
  assert.equal(await output(await make(context, snapshot.snapshotId), "cat file"), "kept");
  assert.ok(await Sandbox.deleteSnapshot(snapshot.snapshotId));
});

test("commands", async (context) => {
  const sandbox = await make(context);
  const { commands } = sandbox;
  const options = { envs: { A: "b" }, cwd: "/tmp", user: "root" };
  assert.equal(await output(sandbox, "echo $A $PWD $(whoami)", options), "b /tmp root");
  const failure = { name: "CommandExitError", exitCode: 3, stdout: "a\n", stderr: "b\n" };
  await assert.rejects(commands.run("echo a; echo b >&2; exit 3"), failure);
  await assert.rejects(commands.run("sleep 600", { timeoutMs: 500 }), e2b.TimeoutError);
  await assert.rejects(commands.run("true", { cwd: "/nonesuch" }), e2b.InvalidArgumentError);

  const cat = await commands.run("cat", { background: true, stdin: true });
  await cat.disconnect();
  await until(async () => (await commands.list()).map((it) => it.pid).join() === `${cat.pid}`);
  const again = await commands.connect(cat.pid);
  await again.sendStdin("é");
  await commands.sendStdin(cat.pid, new Uint8Array([33]));
  await again.closeStdin();
  assert.equal((await again.wait()).stdout, "é!");

  const sleeper = await commands.run("sleep 600", { background: true });
  assert.ok(await sleeper.kill());
  await assert.rejects(sleeper.wait(), e2b.CommandExitError);
  assert.equal(await commands.kill(sleeper.pid), false);
  await assert.rejects(commands.connect(sleeper.pid), e2b.NotFoundError);
});

test("terminals", async (context) => {
  const { pty } = await make(context);
  let shown = "";
  const onData = (bytes) => (shown += Buffer.from(bytes));
  const first = await pty.create({ cols: 80, rows: 24, onData });
  await first.disconnect();
  const again = await pty.connect(first.pid, { onData });
  await pty.resize(first.pid, { cols: 132, rows: 50 });
  await pty.sendInput(first.pid, Buffer.from("stty size\n"));
  await until(() => shown.includes("50 132"));
  assert.ok(await pty.kill(first.pid));
  await assert.rejects(again.wait(), e2b.CommandExitError);
  assert.equal(await pty.kill(first.pid), false);
});

test("files", async (context) => {
  const sandbox = await make(context);
  const { files } = sandbox;
  const content = new Blob([randomBytes(3 << 20)]);
  const bytes = async (body) => Buffer.from(await new Response(body).arrayBuffer());
  for (const [data, options] of [[content], [content, { gzip: true }], [content.stream()]]) {
    assert.equal((await files.write("a/big", data, options)).path, "/home/user/a/big");
    for (const format of ["bytes", "blob", "stream"]) {
      assert.ok((await bytes(await files.read("a/big", { format }))).equals(await bytes(content)));
    }
  }
  await files.writeFiles(
    [
      { path: "a/é x", data: "" },
      { path: "/tmp/b", data: "text" },
    ],
    { metadata: {} },
  );
  assert.deepEqual([await files.read("a/é x"), await files.read("/tmp/b")], ["", "text"]);
  assert.deepEqual(
    (await files.list(".", { depth: 2 })).map((it) => it.name),
    ["a", "big", "é x"],
  );
  assert.deepEqual([await files.makeDir("c"), await files.makeDir("c")], [true, false]);

  const events = [];
  const watcher = await files.watchDir("c", (event) => events.push(`${event.type} ${event.name}`));
  assert.equal((await files.rename("a/big", "c/moved")).size, content.size);
  assert.equal((await files.getInfo("c/moved")).permissions, "-rw-r--r--");
  await files.remove("c/moved");
  await until(() => events.join() === "create moved,remove moved");
  await watcher.stop();
  await assert.rejects(files.read("c/moved"), e2b.FileNotFoundError);

  const form = new FormData();
  form.append("file", new Blob(["sent"]), "by name");
  assert.ok((await fetch(await sandbox.uploadUrl(), { method: "POST", body: form })).ok);
  const url = await sandbox.downloadUrl("by name", { useSignatureExpiration: 600 });
  assert.equal(await (await fetch(url)).text(), "sent");
});

test("git", async (context) => {
  const sandbox = await make(context);
  const { git, files } = sandbox;
  const [login, { host }] = [{ username: "stowbox", password: GITEA_TOKEN }, new URL(REPOSITORY)];
  await sandbox.updateNetwork({ allowOut: [host] });
  await assert.rejects(git.clone(REPOSITORY, { path: "one" }), e2b.GitAuthError);
  await git.clone(REPOSITORY, { path: "one", ...login });
  await git.configureUser("Ada", "ada@example.test");
  await git.setConfig("pull.ff", "only");
  assert.equal(await git.getConfig("user.name"), "Ada");

  await git.createBranch("one", "side");
  await files.write("one/README.md", "changed");
  await git.add("one");
  assert.equal((await git.status("one")).stagedCount, 1);
  await git.reset("one", { paths: ["README.md"] });
  await git.restore("one", { paths: ["README.md"] });
  assert.ok((await git.status("one")).isClean);
  await git.checkoutBranch("one", "main");
  await git.deleteBranch("one", "side");
  assert.deepEqual((await git.branches("one")).branches, ["main"]);
  await git.commit("one", "Say nothing", { allowEmpty: true });
  await git.push("one", { remote: "origin", branch: "main", ...login });

  await git.init("other", { initialBranch: "main" });
  await git.remoteAdd("other", "origin", REPOSITORY);
  assert.equal(await git.remoteGet("other", "origin"), REPOSITORY);
  await git.dangerouslyAuthenticate({ host, protocol: "http", ...login });
  await git.pull("other", { remote: "origin", branch: "main" });
  assert.equal(await output(sandbox, "git -C other log -1 --format=%s"), "Say nothing");
});

test("volumes", async (context) => {
  const volume = await Volume.create(`shared-${randomUUID()}`);
  await volume.writeFile("/a/note", "hello");
  const sandbox = await make(context, { volumeMounts: { "/mnt/shared": volume } });
  await sandbox.commands.run("cd /mnt/shared; cp a/note copy");
  assert.deepEqual(
    (await volume.list("/")).map((it) => it.path),
    ["/a", "/copy"],
  );
  assert.equal(await volume.readFile("/copy"), "hello");
  assert.ok(await Volume.destroy(volume.volumeId));
});

test("every public method was called", () => {
  assert.equal(watched.size, 7);
  assert.deepEqual([...uncalled], []);
});
