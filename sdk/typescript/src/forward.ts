import { once } from "node:events";
import { type AddressInfo, type Server, type Socket, createServer } from "node:net";
import type { Duplex } from "node:stream";
import { pipeline } from "node:stream/promises";

/** A port on 127.0.0.1 that is forwarded into a sandbox. It does not keep this process alive. */
export class Forward implements AsyncDisposable {
  /** The port on this machine. */
  readonly port: number;
  /** `http://127.0.0.1:PORT`. */
  readonly url: string;
  readonly #server: Server;
  readonly #sockets = new Set<Socket>();

  /** Passes each connection to `handle`, and closes the connection if that fails. */
  static async open(handle: (socket: Socket) => Promise<void>): Promise<Forward> {
    const server = createServer({ allowHalfOpen: true, noDelay: true }).listen(0, "127.0.0.1");
    await once(server, "listening");
    return new Forward(server.unref(), handle);
  }

  private constructor(server: Server, handle: (socket: Socket) => Promise<void>) {
    this.port = (server.address() as AddressInfo).port;
    this.url = `http://127.0.0.1:${this.port}`;
    this.#server = server;
    server.on("connection", (socket) => {
      this.#sockets.add(socket);
      socket.on("close", () => this.#sockets.delete(socket));
      socket.on("error", () => {});
      handle(socket).catch(() => socket.destroy());
    });
  }

  /** Closes the port and its connections. */
  close(): void {
    this.#server.close();
    for (const socket of this.#sockets) socket.destroy();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.close();
  }
}

/** Copies both ways until both have ended. `answer` replaces the data read from `inside`. */
export async function join(
  socket: Socket,
  inside: Duplex,
  answer: AsyncIterable<Buffer> = inside,
): Promise<void> {
  inside.allowHalfOpen = true;
  try {
    await Promise.all([pipeline(socket, inside), pipeline(answer, socket)]);
  } finally {
    inside.destroy();
  }
}
