// Runs twice: with a server, and with none.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { resolve } from "node:path";
import { buffer, text } from "node:stream/consumers";
import { test } from "node:test";
import { gunzipSync } from "node:zlib";

import { Stowbox, StowboxError } from "stowbox";

import { host, until } from "./support.mjs";

const stowbox = new Stowbox();

async function container(t, options) {
  const made = await stowbox.createContainer(options);
  t.after(() => made[Symbol.asyncDispose]());
  return made;
}

test("files keep their bytes and their names", async (t) => {
  const box = await container(t);
  const bytes = Buffer.from(Array.from({ length: 70_000 }, (_, index) => index % 256));
  const name = "a b+c&d=%41#?é.bin";
  const pieces = async function* () {
    yield bytes.subarray(0, 10);
    yield bytes.subarray(10);
  };
  for (const content of [bytes, new Blob([bytes]), pieces(), new Blob([bytes]).stream()]) {
    assert.equal((await box.uploadFile(`in/${name}`, content)).size, bytes.length);
    assert.deepEqual(await box.downloadFile(`/workspace/in/${name}`), bytes);
  }
  assert.deepEqual(await buffer(await box.streamFile(`in/${name}`)), bytes);
  await box.uploadFiles({ "in/empty": "", "in/sub/two": Uint8Array.of(255) });
  const { files } = await box.listFiles("in");
  assert.deepEqual(
    files.map((file) => `${file.name} ${file.type}`),
    [`${name} file`, "empty file", "sub directory"],
  );
  assert.ok(gunzipSync(await buffer(await box.streamFolder("in"))).includes("sub/two"));

  const { etag } = await box.uploadFile("note", "first");
  await box.uploadFile("note", "second", { ifMatch: etag });
  await assert.rejects(box.uploadFile("note", "third", { ifMatch: etag }), {
    kind: "stale",
    status: 412,
  });
  const broken = async function* () {
    yield "half";
    throw new Error("the source broke");
  };
  await assert.rejects(box.uploadFile("note", broken()), { message: "the source broke" });
  assert.equal(String(await box.downloadFile("note")), "second");
  await assert.rejects(box.deleteFile("in"), { kind: "conflict" });
  await box.deleteFile("in", { recursive: true });
  await assert.rejects(box.downloadFile("in/empty"), { kind: "not_found" });
});

test("commands run to their end, or in the background behind a port", async (t) => {
  const box = await container(t, { env: { A: "1" } });
  const done = await box.exec('cat; echo "$A$B" >&2; exit 3', { stdin: "é", env: { B: "2" } });
  assert.deepEqual([done.exit_code, done.stdout, done.stderr], [3, "é", "12\n"]);
  assert.equal((await box.exec(["sleep", "1000"], { timeout: "100ms" })).timed_out, true);

  await box.uploadFile("/data/page", "served");
  const site = await box.spawn("exec python3 -um http.server 8000", { workdir: "/data" });
  await once(site.stdout, "data");
  const forward = await box.forward(8000);
  assert.equal(await (await fetch(`${forward.url}/page`)).text(), "served");
  await site.kill();
  assert.equal((await site.wait()).signal, "SIGKILL");
  assert.match(await text(site.stderr), /GET \/page/);
  await site.kill();
  await assert.rejects(fetch(forward.url));
  forward.close();

  const before = Date.parse(box.record.deadline);
  assert.equal(Date.parse((await box.extend("1m")).deadline), before + 60_000);
  await box[Symbol.asyncDispose]();
  assert.equal((await stowbox.getContainer(box.id)).record.state, "done");
  await assert.rejects(box.exec("true"), { kind: "conflict" });
});

test("a workspace is checkpointed, compared, rewound, forked and shown to another sandbox", async (t) => {
  const box = await container(t);
  const { workspace } = box;
  await box.exec("echo one > file");
  const { id } = await workspace.checkpoint("one");
  await box.exec("echo two > file");
  const changes = await workspace.diff({ from: id, path: "project" });
  assert.deepEqual(
    changes.map((change) => `${change.status} ${change.path}`),
    ["modified project/file"],
  );
  assert.match(await workspace.patch({ from: id }), /^-one\n\+two$/m);
  const fork = await workspace.fork("forked");
  await workspace.rewind(id);
  assert.equal((await box.exec("cat file")).stdout, "one\n");
  assert.ok((await workspace.checkpoints()).some((checkpoint) => checkpoint.message === "one"));

  const reader = await container(t, { mounts: ["@forked:/mnt"] });
  const seen = await reader.exec("cat /mnt/file; touch /mnt/new");
  assert.equal(seen.stdout, "two\n");
  assert.match(seen.stderr, /Read-only/);
  await assert.rejects(stowbox.createContainer({ mounts: ["@forked:/mnt:rw"] }), /only to read/);
  await assert.rejects(
    stowbox.createContainer({ mounts: ["@absent:/mnt"] }),
    /no workspace absent/,
  );
  await reader.stop();
  await fork.delete();
  await assert.rejects(fork.listFiles(), { kind: "not_found" });
});

test("a run is followed, waited for, listed and started once for each key", async () => {
  const options = { command: ["sh", "-c", "echo é > out; cat out; exit 7"] };
  const run = await stowbox.startRun(options, { idempotencyKey: "once" });
  assert.equal((await stowbox.startRun(options, { idempotencyKey: "once" })).id, run.id);
  assert.deepEqual(
    (await Array.fromAsync(run)).map((event) => [event.type, event.text]),
    [["stdout", "é\n"]],
  );
  assert.equal((await run.wait()).exit_code, 7);
  assert.equal(String(await run.workspace.downloadFile("out")), "é\n");
  assert.equal((await stowbox.listRuns({ states: ["done"] }).next()).value.id, run.id);

  const endless = await stowbox.startRun({ command: ["sleep", "1000"] });
  await assert.rejects(endless.wait({ signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });
  await endless[Symbol.asyncDispose]();
  assert.equal((await stowbox.getRun(endless.id)).record.ending, "stopped");
});

test("mistakes are named", async () => {
  await assert.rejects(stowbox.createContainer({ timout: "1h" }), /timout/);
  await assert.rejects(
    stowbox.getRun("beef"),
    (error) => error instanceof StowboxError && error.status === 404,
  );
  await assert.rejects(stowbox.listFiles(".."), /is not an id or a name/);
  assert.throws(() => new Stowbox({ url: "localhost:7700" }), /is not a server's URL/);
  await assert.rejects(
    new Stowbox({ url: "", program: "no-such-program" }).getRun("a"),
    /Put stowbox on PATH/,
  );
});

test("a bare container has nothing of its project's", async (t) => {
  host(
    `printf 'name = "shop"\nenv.A = "1"\n' > shop.toml; "$STOWBOX_BIN" project apply --config shop.toml`,
  );
  for (const [bare, value] of [
    [false, "1"],
    [true, ""],
  ]) {
    const box = await container(t, { project: "shop", bare });
    assert.equal((await box.exec('printf %s "$A"')).stdout, value);
  }
});

if (!process.env.STOWBOX_URL) {
  test("a private server takes only its own token, and ends with its stdin", async () => {
    const child = spawn(process.env.STOWBOX_BIN, ["serve", "--private"]);
    const { url, token } = JSON.parse(await once(child.stdout, "data"));
    const stored = host('"$STOWBOX_BIN" token create stored');
    await assert.rejects(new Stowbox({ url, token: stored }).getRun("beef"), { status: 401 });
    await assert.rejects(new Stowbox({ url, token }).getRun("beef"), { status: 404 });
    child.stdin.end();
    assert.deepEqual(await once(child, "exit"), [0, null]);
  });
}

if (process.env.STOWBOX_URL) {
  test("another project's workspace cannot be mounted", async (t) => {
    const box = await container(t);
    const token = host('"$STOWBOX_BIN" token create stranger --project other');
    const mounts = [`@${box.workspace.name}:/mnt`];
    await assert.rejects(new Stowbox({ token }).createContainer({ mounts }), ({ status }) =>
      [403, 404].includes(status),
    );
  });

  test("events come once each although connections drop", async (t) => {
    const sockets = new Set();
    const relay = createServer((near) => {
      const far = connect(Number(new URL(process.env.STOWBOX_URL).port), "127.0.0.1");
      for (const socket of [near, far]) sockets.add(socket.on("error", () => {}));
      near.pipe(far).pipe(near);
    }).listen(0, "127.0.0.1");
    await once(relay, "listening");
    const cut = () => sockets.forEach((socket) => socket.destroy());
    t.after(() => cut() ?? relay.close());

    const client = new Stowbox({ url: `http://127.0.0.1:${relay.address().port}/` });
    const script = "for n in 1 2 3; do echo $n; until [ -e go$n ]; do sleep 0.05; done; done";
    const run = await client.startRun({ command: ["sh", "-c", script] });
    const seen = [];
    for await (const event of run) {
      seen.push(event.text);
      cut();
      await stowbox.uploadFile(run.id, `go${seen.length}`, "");
    }
    assert.deepEqual(seen, ["1\n", "2\n", "3\n"]);
    await until(async () => (await run.refresh()).state === "done");

    relay.close();
    cut();
    await assert.rejects(run.refresh(), { kind: "unreachable" });
    await assert.rejects(new Stowbox({ token: "wrong" }).getRun(run.id), { status: 401 });
  });
}

// A server's callers may not name a folder as their repository.
if (!process.env.STOWBOX_URL) {
  test("a run has its thread's patch, to which a read-only run adds nothing", async () => {
    const write = (name) => ["sh", "-c", `echo line >${name}`];
    const first = await stowbox.startRun({ repo: resolve("remote.git"), command: write("a") });
    await first.wait();
    const next = { continue: first.id, read_only: true, command: write("b") };
    const question = await stowbox.startRun(next);
    assert.equal((await question.wait()).read_only, true);
    assert.deepEqual((await question.patch()).match(/^\+\+\+ .*/gm), ["+++ b/a"]);
  });
}
