// Gives an agent some files and a task, and fetches its work after the container has gone.
// It needs a model's key where the sandboxes run, such as ANTHROPIC_API_KEY.

import { Stowbox } from "stowbox";

const stowbox = new Stowbox();

await using container = await stowbox.createContainer({ timeout: "15m" });
await stowbox.uploadFile(container.id, "sales.csv", "city,sum\nOslo,3\nLima,4\n");
await stowbox.uploadFile(container.id, "docs/brief.md", "Add up the sums.\n");

await using agent = await stowbox.createCloudAgent({ agent: "claude", container });
const result = await agent.run("Follow docs/brief.md, and write the answer to out/total.txt", {
  onEvent(event) {
    if (event.type === "tool_call") console.log(`tool: ${event.name}`);
  },
});
console.log(`agent: ${result.last_words}`);
await container.stop();

const { files } = await stowbox.listFiles(container.id, "out");
for (const { name } of files) {
  const content: Buffer = await stowbox.downloadFile(container.id, `out/${name}`);
  console.log(`${name}: ${content.toString().trim()}`);
}
await stowbox.deleteFile(container.id, "docs/brief.md");

await using replacement = await stowbox.createContainer({ workspace: container.id });
const { stdout } = await replacement.exec("find * -type f | sort");
console.log(`the replacement sees:\n${stdout.trim()}`);
