import type { RunEvent, RunRecord } from "./schema.js";
import { parseEvents } from "./sse.js";
import { type Abortable, Backoff, type Transport, route } from "./transport.js";
import { Workspace } from "./workspace.js";

/** A run outlives its server, so clients wait this long for the server to restart. */
const RESTART_MS = 60_000;

/** A sandbox with one job. It goes on if this process ends; `await using` stops it. */
export class Run implements AsyncDisposable, AsyncIterable<RunEvent> {
  readonly id: string;
  readonly workspace: Workspace;
  /** The record as it was last fetched. */
  record: RunRecord;
  readonly #transport: Transport;
  readonly #base: string;

  constructor(transport: Transport, record: RunRecord) {
    this.id = record.id;
    this.workspace = new Workspace(transport, record.workspace);
    this.record = record;
    this.#transport = transport;
    this.#base = route`/runs/${record.id}`;
  }

  /** Yields each event once, from the first to the last, across dropped connections. */
  async *events({ signal }: Abortable = {}): AsyncGenerator<RunEvent, void> {
    const backoff = new Backoff(RESTART_MS);
    let last: string | undefined;
    const connect = async function* (run: Run) {
      const call = { headers: { "Last-Event-ID": last }, signal };
      run.record = yield* parseEvents<RunRecord>(
        await run.#transport.stream("GET", `${run.#base}/events`, call),
      );
    };
    for (;;) {
      try {
        for await (const event of connect(this)) {
          backoff.reset();
          last = event.id ?? last;
          yield JSON.parse(event.data);
        }
        return;
      } catch (error) {
        await backoff.wait(error, signal);
      }
    }
  }

  [Symbol.asyncIterator](): AsyncGenerator<RunEvent, void> {
    return this.events();
  }

  /**
   * Waits until the run is `done` or `undelivered`. A failed job does not throw: see `exit_code`.
   */
  async wait({ signal }: Abortable = {}): Promise<RunRecord> {
    const backoff = new Backoff(RESTART_MS);
    while (this.record.state !== "done" && this.record.state !== "undelivered") {
      try {
        const call = { query: { wait: "30s" }, signal };
        this.record = await this.#transport.json("GET", this.#base, call);
        backoff.reset();
      } catch (error) {
        await backoff.wait(error, signal);
      }
    }
    return this.record;
  }

  async refresh(): Promise<RunRecord> {
    return (this.record = await this.#transport.json("GET", this.#base));
  }

  /** Stops the run, and waits for its work to be delivered. This is idempotent. */
  async stop(): Promise<RunRecord> {
    return (this.record = await this.#transport.json("POST", `${this.#base}/stop`));
  }

  /** Shows the whole change of this run's thread, as a patch in git's form. */
  async patch(): Promise<string> {
    return (await this.#transport.bytes("GET", `${this.#base}/patch`)).toString();
  }

  /** Tries again to deliver the work of an `undelivered` run. */
  async deliver(): Promise<RunRecord> {
    return (this.record = await this.#transport.json("POST", `${this.#base}/deliver`));
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (this.record.state !== "done") await this.stop();
  }
}
