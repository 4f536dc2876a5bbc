import { once } from "node:events";
import { type AddressInfo, type Server, type Socket, createServer } from "node:net";
import type { Duplex } from "node:stream";
import { pipeline } from "node:stream/promises";

/** A port on 127.0.0.1 that leads to one in a sandbox. It does not keep this process alive. */
export class Forward implements AsyncDisposable {
  /** The port on this machine. */
  readonly port: number;
  /** `http://127.0.0.1:PORT`. */
  readonly url: string;
  readonly #server: Server;
  readonly #sockets = new Set<Socket>();

  /** Gives each connection to `carry`, and closes one for which that fails. */
  static async open(carry: (socket: Socket) => Promise<void>): Promise<Forward> {
    const server = createServer({ allowHalfOpen: true, noDelay: true }).listen(0, "127.0.0.1");
    await once(server, "listening");
    return new Forward(server.unref(), carry);
  }

  private constructor(server: Server, carry: (socket: Socket) => Promise<void>) {
    this.port = (server.address() as AddressInfo).port;
    this.url = `http://127.0.0.1:${this.port}`;
    this.#server = server;
    server.on("connection", (socket) => {
      this.#sockets.add(socket);
      socket.on("close", () => this.#sockets.delete(socket));
      socket.on("error", () => {});
      carry(socket).catch(() => socket.destroy());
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

/** Copies both ways until both have ended. What comes from `inside` may be given as `answer`. */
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
