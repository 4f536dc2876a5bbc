import { Files } from "./files.js";
import type { Change, Checkpoint, Span } from "./schema.js";
import { type Transport, route } from "./transport.js";

/** The files that outlive a sandbox, and their history. */
export class Workspace extends Files {
  readonly name: string;
  readonly #transport: Transport;
  readonly #base: string;

  constructor(transport: Transport, name: string) {
    super(transport, name);
    this.name = name;
    this.#transport = transport;
    this.#base = route`/workspaces/${name}`;
  }

  /** Saves the workspace as it is now. Pruning keeps a checkpoint that has a message. */
  checkpoint(message?: string): Promise<Checkpoint> {
    return this.#transport.json("POST", `${this.#base}/checkpoints`, { json: { message } });
  }

  /** Lists the checkpoints, oldest first. */
  checkpoints(): Promise<Checkpoint[]> {
    return Array.fromAsync(this.#transport.items<Checkpoint>(`${this.#base}/checkpoints`));
  }

  /** Lists the paths that changed. */
  diff(span: Span): Promise<Change[]> {
    const query = { ...span };
    return Array.fromAsync(this.#transport.items<Change>(`${this.#base}/diff`, { query }));
  }

  /** Shows what changed, as a patch in git's form. */
  async patch(span: Span): Promise<string> {
    const query = { ...span };
    return (await this.#transport.bytes("GET", `${this.#base}/patch`, { query })).toString();
  }

  /** Goes back to a checkpoint, after saving the present. A host folder needs `force`. */
  rewind(checkpoint: string, { force }: { force?: boolean } = {}): Promise<Checkpoint> {
    return this.#transport.json("POST", `${this.#base}/rewind`, { json: { checkpoint, force } });
  }

  /** Starts another workspace from this one, as it is now or as it was `at` a checkpoint. */
  async fork(name: string, { at }: { at?: string } = {}): Promise<Workspace> {
    await this.#transport.json("POST", `${this.#base}/fork`, { json: { name, checkpoint: at } });
    return new Workspace(this.#transport, name);
  }

  /** Deletes the workspace and its history. One with unpushed work needs `force`. */
  async delete({ force }: { force?: boolean } = {}): Promise<void> {
    await this.#transport.bytes("DELETE", this.#base, { query: { force } });
  }
}
