import { StowboxError } from "./error.js";
import { localServer } from "./local.js";
import { Transport } from "./transport.js";

export interface ConnectionOptions {
  /** The server. By default, `STOWBOX_URL`. With neither, sandboxes run on this machine. */
  url?: string;
  /** The server's token. By default, `STOWBOX_TOKEN`. */
  token?: string;
  /** The binary for local sandboxes. By default, `STOWBOX_BIN`, or `stowbox` on `PATH`. */
  program?: string;
}

export function isLocal({ url = process.env.STOWBOX_URL }: ConnectionOptions): boolean {
  return !url;
}

/** Makes no connection and starts nothing until the first call. */
export function connect(options: ConnectionOptions): Transport {
  const { STOWBOX_URL, STOWBOX_TOKEN, STOWBOX_BIN } = process.env;
  const { url = STOWBOX_URL, token = STOWBOX_TOKEN, program = STOWBOX_BIN || "stowbox" } = options;
  if (!url) return new Transport(() => localServer(program));
  if (!/^https?:\/\//i.test(url) || !URL.canParse(url)) {
    const hint = "Write it like http://127.0.0.1:7700.";
    throw new StowboxError("invalid", `${JSON.stringify(url)} is not a server's URL`, { hint });
  }
  return new Transport(async () => ({ url, token: token?.trim() }));
}
