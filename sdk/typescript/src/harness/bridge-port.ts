// Port forwarding for an adapter's WebSocket, with workarounds for two races in the adapters.

import type { Duplex } from "node:stream";
import { setImmediate as nextTurn } from "node:timers/promises";

import { Forward, join } from "../forward.js";

/** Longer than an adapter's own retry delay. */
const RETRY_MS = 2500;

export async function openBridgePort(
  dial: () => Promise<Duplex>,
): Promise<Pick<Forward, "port" | "close">> {
  let linger: NodeJS.Timeout | undefined;
  let isOpen = true;
  const forward = await Forward.open(async (socket) => {
    try {
      const inside = await dial();
      await join(socket, inside, splitAfterHeaders(inside));
    } finally {
      // The adapter's retry timer does not keep the process alive, so this one does.
      clearTimeout(linger);
      if (isOpen) linger = setTimeout(() => {}, RETRY_MS);
    }
  });
  const close = () => {
    isOpen = false;
    clearTimeout(linger);
    forward.close();
  };
  return { port: forward.port, close };
}

/**
 * Splits the HTTP headers from what follows: an adapter misses a first message in the same read.
 */
async function* splitAfterHeaders(source: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let isFirst = true;
  for await (const chunk of source) {
    const end = isFirst ? chunk.indexOf("\r\n\r\n") : -1;
    isFirst = false;
    if (end < 0) {
      yield chunk;
      continue;
    }
    yield chunk.subarray(0, end + 4);
    // The adapter is in this process, and reads between two turns of the event loop.
    await nextTurn();
    await nextTurn();
    yield chunk.subarray(end + 4);
  }
}
