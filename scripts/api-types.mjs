// Generates the API types that the SDK and the dashboard share, and the dashboard's list of agents,
// from docs/openapi.json. With --check it writes nothing, and fails if a generated file is stale.
import { readFile, writeFile } from "node:fs/promises";

import { compile } from "json-schema-to-typescript";
import { format } from "prettier";

const BANNER = "// Generated from docs/openapi.json by `npm run types`. Do not edit.\n";
const STYLE = { printWidth: 100 };

/** These schemas' names would hide a global type, or one of the SDK's own. */
const RENAMED = {
  Command: "ExecRequest",
  Error: "RunError",
  Record: "RunRecord",
  Workspace: "WorkspaceSummary",
};

process.chdir(`${import.meta.dirname}/..`);
const readJson = async (path) => JSON.parse(await readFile(path, "utf8"));
const { paths, components } = await readJson("docs/openapi.json");
const { schemas } = components;
const operations = Object.values(paths).flatMap(Object.values);

/** Calls `visit` for each object in `value`, children first. */
function walk(value, visit) {
  if (typeof value !== "object" || value === null) return;
  for (const child of Object.values(value)) walk(child, visit);
  visit(value);
}

/** Returns the names of the schemas that `value` refers to, directly or not. */
function referenced(value, names = new Set()) {
  walk(value, ({ $ref }) => {
    const name = $ref?.split("/").pop();
    if (name && !names.has(name)) referenced(schemas[name], names.add(name));
  });
  return names;
}

// The server writes every field of a response, if only as `null`, except a record's `fork`
// and a trace's optional fields.
const requests = referenced(operations.map((operation) => operation.requestBody));
const responses = referenced(operations.map((operation) => operation.responses));
for (const [name, schema] of Object.entries(schemas)) {
  if (name === "TraceEntry" || (requests.has(name) && !responses.has(name))) continue;
  walk(schema, (one) => {
    if (one.type === "object" && one.properties) one.required = Object.keys(one.properties);
  });
}
schemas.Record.required = schemas.Record.required.filter((field) => field !== "fork");

// The document has a copy of the page for each type of item. One generic type replaces them.
schemas.Page = schemas.Page_Token;
schemas.Page.properties.items = { description: "The items of this page.", tsType: "T[]" };
for (const name of Object.keys(schemas)) if (name.startsWith("Page_")) delete schemas[name];

// A span is two routes' query, so the document has no schema for it.
const query = operations
  .find((operation) => operation.operationId === "download_patch")
  .parameters.filter((parameter) => parameter.in === "query");
schemas.Span = {
  description: "Two states of a workspace to compare.",
  type: "object",
  properties: Object.fromEntries(
    query.map(({ name, description, schema }) => [name, { ...schema, description }]),
  ),
};

// The document leaves a project's settings open, since they have a schema of their own.
schemas.Settings = await readJson("docs/stowbox.schema.json");
schemas.ProjectDefinition.properties.settings = { $ref: "#/$defs/Settings" };

for (const [name, schema] of Object.entries(schemas)) schema.title = RENAMED[name] ?? name;
walk(schemas, (one) => {
  if (one.$ref) {
    // A reference with a description of its own would otherwise become a copy of the type.
    one.tsType = schemas[one.$ref.split("/").pop()].title;
    delete one.$ref;
  }
  if ([one.type].flat().includes("object") && !one.properties) one.additionalProperties ??= true;
  if (one.description && Object.keys(one).length === 1) one.tsType = "unknown";
});

const options = { additionalProperties: false, bannerComment: "", ignoreMinAndMaxItems: true };
const declarations = await Promise.all(
  Object.values(schemas).map((schema) => compile(schema, schema.title, options)),
);
const types = declarations.join("\n").replace("interface Page {", "interface Page<T> {");

const { enum: agents, "x-enum-descriptions": titles } = schemas.AgentKind;
const byAgent = Object.fromEntries(agents.map((agent, index) => [agent, titles[index]]));
const agentList = `/** Each agent's display name. @type {Record<string, string>} */
export const AGENTS = ${JSON.stringify(byAgent)};`;

for (const [filepath, source] of [
  ["sdk/typescript/src/schema.ts", types],
  ["crates/stowbox-server/dashboard/api/agents.js", agentList],
]) {
  const text = await format(`${BANNER}\n${source}`, { ...STYLE, filepath });
  if (text === (await readFile(filepath, "utf8"))) continue;
  if (process.argv.includes("--check")) {
    console.error(`${filepath} is stale: run \`npm run types\``);
    process.exitCode = 1;
  } else {
    await writeFile(filepath, text);
  }
}
