import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

import { cli, host, until } from "./support.mjs";

async function connect(t, ...options) {
  const { env } = process;
  const transport = new StdioClientTransport({
    command: env.STOWBOX_BIN,
    args: ["mcp", ...options],
    env,
  });
  const client = new Client({ name: "test", version: "1" });
  await client.connect(transport);
  t.after(() => client.close());
  const attempt = async (name, args, mustFail, options) => {
    const { content, isError } = await client.callTool({ name, arguments: args }, undefined, {
      timeout: 600_000,
      ...options,
    });
    assert.equal(isError, mustFail, content[0].text);
    return content[0].text;
  };
  const call = (name, args = {}, options) => attempt(name, args, false, options);
  return {
    client,
    transport,
    call,
    json: async (name, args) => JSON.parse(await call(name, args)),
    fail: (name, args = {}) => attempt(name, args, true),
  };
}

test("every tool does its part of a change to a repository", async (t) => {
  const { client, call, json } = await connect(t, "--repo", "remote.git");
  const { tools } = await client.listTools();
  assert.equal(
    tools.map((tool) => tool.name).join(" "),
    "create exec read write checkpoint diff rewind stop",
  );
  assert.match(client.getInstructions(), /a clone of the user's repository/);

  const { sandbox, branch } = await json("create", { task: "Greet" });
  assert.match(branch, /^stowbox\/greet-/);
  assert.equal(await call("diff"), "No changes");
  await call("write", { path: "src/é.txt", content: "good\n" });
  const { checkpoint } = await json("checkpoint", { message: "good" });
  assert.equal(
    await call("exec", { sandbox, command: "echo bad > src/é.txt; echo oh >&2; exit 3" }),
    "oh\n[exit code 3]",
  );
  assert.match(await call("diff", { from: checkpoint }), /^-good\n\+bad$/m);
  assert.equal(await call("diff", { path: "README.md" }), "No changes");

  const { undo } = await json("rewind", { checkpoint });
  assert.equal(await call("read", { path: "/workspace/src/é.txt" }), "good\n");
  await call("rewind", { checkpoint: undo });
  assert.equal(await call("read", { path: "src/é.txt" }), "bad\n");
  assert.equal(await call("read", { path: "." }), ".git/\nREADME.md\nsrc/\n");
  assert.equal((await json("stop")).pushed, true);
  assert.equal(host(`git --git-dir remote.git show ${branch}:src/é.txt`), "bad");

  assert.equal((await json("create", { replaces: sandbox })).branch, branch);
  assert.equal(await call("read", { path: "src/é.txt" }), "bad\n");
});

test("the model gets what the server was started with, and no more", async (t) => {
  const [open, closed] = await Promise.all(
    [0, 1].map(async () => {
      const site = createServer((_, response) => response.end("reached")).listen(0, "127.0.0.1");
      t.after(() => site.close());
      await once(site, "listening");
      return `127.0.0.1:${site.address().port}`;
    }),
  );
  host(
    `for name in GIVEN OTHER; do echo made-up-value | "$STOWBOX_BIN" secret set $name --host api.example.test; done`,
  );
  const theirs = cli("create", "-w", "theirs").id;
  t.after(() => cli("stop", theirs));
  const { call, fail } = await connect(t, "--allow", open, "--secret", "GIVEN");

  const wishes = {
    allow: [closed],
    mounts: [".:/mnt"],
    secrets: ["OTHER"],
    dir: ".",
    workspace: "theirs",
  };
  for (const [key, value] of Object.entries(wishes)) {
    assert.match(await fail("create", { [key]: value }), /unknown field/);
  }
  await call("create");
  assert.match(await call("exec", { command: `curl -sf ${open}` }), /^reached/);
  assert.match(await call("exec", { command: `curl -sf ${closed}` }), /^\[exit code [1-9]/);
  assert.match(
    await call("exec", { command: 'echo "$GIVEN,$OTHER"' }),
    /^stowbox_placeholder_\w+,\n/,
  );
  assert.match(await fail("read", { path: `${process.cwd()}/remote.git/HEAD` }), /No such file/);
  for (const sandbox of [theirs, "theirs"]) {
    assert.match(await fail("exec", { sandbox, command: "true" }), /you made no sandbox/);
    assert.match(await fail("stop", { sandbox }), /you made no sandbox/);
    assert.match(await fail("create", { replaces: sandbox }), /you made no sandbox/);
  }
});

test("what one sandbox wrote gives the next no more", async (t) => {
  host(`mkdir -p own/shown unshown; echo 'setup = ["echo ran >> setups"]' > own.toml`);
  const { call, fail } = await connect(
    t,
    "--config",
    "own.toml",
    "--dir",
    "own",
    "--mount",
    "own/shown:/mnt",
  );
  await call("create");
  await call("stop");
  await call("create");
  assert.equal(await call("read", { path: "setups" }), "ran\n");
  await call("exec", { command: "rmdir shown; ln -s ../unshown shown" });
  await call("stop");
  assert.match(await fail("create"), /shown has been removed, or replaced by a link/);
});

test("long output is clipped, and bad calls say what is wrong", async (t) => {
  const { client, call, fail } = await connect(t);
  assert.match(await fail("exec", { command: "true" }), /call `create`/);
  await call("create");
  const output = await call("exec", { command: "seq 300000" });
  assert.match(output, /^1\n.*\[\d+ bytes left out\].*300000\n\[exit code 0\]$/s);
  assert.ok(output.length < 31_000);

  const content = `a${"€".repeat(15_000)}`;
  await call("write", { path: "/tmp/long", content });
  const [, start, offset] = /^(.*)\n\[.*offset (\d+)\]$/.exec(
    await call("read", { path: "/tmp/long" }),
  );
  assert.equal(
    start + (await call("read", { path: "/tmp/long", offset: Number(offset) })),
    content,
  );

  assert.equal(
    await call("exec", { command: "sleep 1000", timeout_seconds: 1 }),
    "[timed out after 1 s]",
  );
  assert.match(await fail("read", { path: "/bin/sh" }), /is not text/);
  assert.match(await fail("write", { path: "/usr/x", content: "" }), /Read-only/);
  assert.match(await fail("write", { path: "x" }), /missing field `content`/);
  assert.match(await fail("exec", { command: "a\0" }), /NUL/);
  assert.match(await fail("rewind", { checkpoint: "beef" }), /no checkpoint beef/);
  await assert.rejects(client.callTool({ name: "allow" }), /there is no tool allow/);
});

test("a cancelled command ends, and so does the sandbox of a killed server", async (t) => {
  const { transport, call, json } = await connect(t);
  const { sandbox } = await json("create");
  const isSleeping = async () => /^\d/.test(await call("exec", { command: "pgrep -x sleep" }));
  const controller = new AbortController();
  const sleeping = call(
    "exec",
    { command: "echo kept > work; sleep 1000" },
    { signal: controller.signal },
  );
  await until(isSleeping);
  controller.abort();
  await assert.rejects(sleeping);
  await until(async () => !(await isSleeping()));

  process.kill(transport.pid, "SIGKILL");
  await until(() => cli("show", sandbox).state === "done");
  assert.equal(host(`"$STOWBOX_BIN" files get ${sandbox} work`), "kept");
});

test("a client that leaves has its sandboxes stopped", async (t) => {
  const { client, json } = await connect(t);
  const ids = [(await json("create")).sandbox, (await json("create")).sandbox];
  await client.close();
  await until(() => ids.every((id) => cli("show", id).state === "done"));
});
