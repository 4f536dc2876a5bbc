// Prints src/schema.ts, given the server's OpenAPI document on stdin.

import { json } from "node:stream/consumers";

/** What the SDK sends and receives. The types that these refer to come along. */
const ROOTS = [
  "RunOptions",
  "Record",
  "Completion",
  "ExecResult",
  "FileList",
  "StoredFile",
  "Checkpoint",
  "Change",
];
/** The fields of any other type are always there, if only as `null`. */
const REQUESTS = ["RunOptions"];
/** These would hide TypeScript's own. */
const RENAMED = { Record: "RunRecord", Error: "RunError", Report: "NetworkReport" };

const { schemas } = (await json(process.stdin)).components;
const wanted = new Set(ROOTS);

function typeOf(schema, isRequest) {
  const of = (inner) => typeOf(inner, isRequest);
  if (schema.$ref) {
    const name = schema.$ref.split("/").pop();
    wanted.add(name);
    return RENAMED[name] ?? name;
  }
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (schema.oneOf) return schema.oneOf.map(of).sort(nullLast).join(" | ");
  if (schema.allOf) return schema.allOf.map(of).join(" & ");
  if (Array.isArray(schema.type))
    return schema.type.map((type) => of({ ...schema, type })).join(" | ");
  if (schema.type === "array") return of(schema.items).replace(/.* \| .*/s, "($&)") + "[]";
  if (schema.type !== "object") return schema.type?.replace("integer", "number") ?? "unknown";
  if (!schema.properties) return `Record<string, ${of(schema.additionalProperties || {})}>`;
  const fields = Object.entries(schema.properties).map(
    ([name, field]) => `${comment(field, "  ")}  ${name}${isRequest ? "?" : ""}: ${of(field)};\n`,
  );
  return `{\n${fields.join("")}}`;
}

function nullLast(first, second) {
  return Number(first === "null") - Number(second === "null");
}

function comment(schema, indent) {
  const text = schema.description ?? schema.oneOf?.find((one) => one.description)?.description;
  return text ? `${indent}/** ${text.replaceAll("\n", " ").replaceAll("*/", "*\\/")} */\n` : "";
}

console.log(
  "// Written by scripts/write-schema.mjs from the server's OpenAPI document. Do not edit.",
);
for (const name of wanted) {
  const schema = schemas[name];
  if (!schema) throw new Error(`the document has no schema ${name}`);
  const [own, type] = [RENAMED[name] ?? name, typeOf(schema, REQUESTS.includes(name))];
  const declaration = schema.properties ? `interface ${own} ${type}` : `type ${own} = ${type};`;
  console.log(`\n${comment(schema, "")}export ${declaration}`);
}
