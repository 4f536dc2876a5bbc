// Parses the server-sent events. Each stream ends with an event named `end`.

import { StowboxError, fromProblem } from "./error.js";

export interface ServerEvent {
  id: string | undefined;
  data: string;
}

/** Yields each event before `end`, and returns what that one holds. */
export async function* parseEvents<End>(
  body: AsyncIterable<Buffer>,
): AsyncGenerator<ServerEvent, End> {
  const decoder = new TextDecoder();
  let rest = "";
  let fields = new Map<string, string>();
  for await (const chunk of body) {
    const lines = (rest + decoder.decode(chunk, { stream: true })).split("\n");
    rest = lines.pop()!;
    for (const line of lines) {
      const [, field, value] = /^(\w+): ?(.*)$/s.exec(line) ?? [];
      if (field !== undefined) fields.set(field, value!);
      if (line !== "") continue;
      const [name, id, data] = ["event", "id", "data"].map((key) => fields.get(key));
      fields = new Map();
      if (data === undefined) continue;
      if (name === "error") throw fromProblem(data);
      if (name === "end") return JSON.parse(data);
      yield { id, data };
    }
  }
  throw new StowboxError("unreachable", "the server closed the stream before its end");
}

/** Passes each event on, and returns what `end` holds. If `onEvent` throws, the stream is closed. */
export async function drain<End>(
  events: AsyncGenerator<ServerEvent, End>,
  onEvent: (event: ServerEvent) => void | Promise<void>,
): Promise<End> {
  let end!: End;
  const all = async function* () {
    end = yield* events;
  };
  for await (const event of all()) await onEvent(event);
  return end;
}
