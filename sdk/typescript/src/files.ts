import type { BatchResult, FileList, StoredFile } from "./schema.js";
import { type Abortable, type Content, type Transport, route } from "./transport.js";

export interface ReadOptions extends Abortable {
  /** Read from this checkpoint, and not from the present. */
  at?: string;
}

export interface UploadOptions extends Abortable {
  /** Fail with `stale` unless the file still has this `etag`. */
  ifMatch?: string;
}

export interface DeleteOptions extends UploadOptions {
  /** Delete a folder with all that it holds. */
  recursive?: boolean;
}

/**
 * The files under `/workspace`, `/home/user` and `/data`, whether or not a sandbox is running on
 * them. A relative path is under `/workspace`.
 */
export class Files {
  readonly #transport: Transport;
  readonly #base: string;

  constructor(transport: Transport, container: string) {
    this.#transport = transport;
    this.#base = route`/containers/${container}/files`;
  }

  /** Lists one level of a folder, by name. */
  listFiles(path = "/workspace", { at, signal }: ReadOptions = {}): Promise<FileList> {
    return this.#transport.json("GET", this.#base, { query: { path, at }, signal });
  }

  /** Writes a file atomically, and creates its parent folders. */
  uploadFile(path: string, content: Content, options: UploadOptions = {}): Promise<StoredFile> {
    const { ifMatch, signal } = options;
    const headers = { "If-Match": ifMatch };
    return this.#transport.json("PUT", this.#base, { query: { path }, headers, content, signal });
  }

  /** Writes many small files, by path, as one checkpoint. */
  async uploadFiles(
    files: Record<string, string | Uint8Array>,
    { signal }: Abortable = {},
  ): Promise<StoredFile[]> {
    const put = Object.entries(files).map(([path, content]) => ({
      path,
      content: Buffer.from(content).toString("base64"),
      encoding: "base64",
    }));
    const call = { json: { put }, signal };
    return (await this.#transport.json<BatchResult>("POST", `${this.#base}/batch`, call)).files;
  }

  downloadFile(path: string, { at, signal }: ReadOptions = {}): Promise<Buffer> {
    return this.#transport.bytes("GET", `${this.#base}/download`, { query: { path, at }, signal });
  }

  /** Downloads a file of any size, piece by piece. */
  streamFile(path: string, { at, signal }: ReadOptions = {}): Promise<AsyncIterable<Buffer>> {
    return this.#transport.stream("GET", `${this.#base}/download`, { query: { path, at }, signal });
  }

  /** Downloads a folder as a `.tar.gz`, piece by piece. */
  streamFolder(path: string, { at, signal }: ReadOptions = {}): Promise<AsyncIterable<Buffer>> {
    const query = { path, at, format: "tar.gz" };
    return this.#transport.stream("GET", `${this.#base}/archive`, { query, signal });
  }

  /** Deletes a file or a folder. A missing path is not an error. */
  async deleteFile(
    path: string,
    { recursive, ifMatch, signal }: DeleteOptions = {},
  ): Promise<void> {
    const call = { query: { path, recursive }, headers: { "If-Match": ifMatch }, signal };
    await this.#transport.bytes("DELETE", this.#base, call);
  }
}
