/** A call that stowbox refused or could not finish. */
export class StowboxError extends Error {
  override readonly name = "StowboxError";
  /**
   * The kind of error, such as `not_found`, `conflict` or `stale`; `unreachable` if there was no
   * response.
   */
  readonly kind: string;
  /** The HTTP status, if there was one. */
  readonly status: number | undefined;
  /** What to do next. The message ends with it. */
  readonly hint: string | undefined;

  constructor(
    kind: string,
    message: string,
    details: { status?: number; hint?: string | null; cause?: unknown } = {},
  ) {
    super(details.hint ? `${message}. ${details.hint}` : message, details);
    this.kind = kind;
    this.status = details.status;
    this.hint = details.hint ?? undefined;
  }
}

export function hasKind(error: unknown, kind: string): error is StowboxError {
  return error instanceof StowboxError && error.kind === kind;
}

/** Returns a handler for `catch` that turns one kind of failure into `null`. */
export function nullIf(kind: string): (error: unknown) => null {
  return (error) => {
    if (hasKind(error, kind)) return null;
    throw error;
  };
}

/** Reads an `application/problem+json` body, or whatever a proxy sent in its place. */
export function fromProblem(body: string, status?: number): StowboxError {
  try {
    const { kind, message, hint, status: own } = JSON.parse(body);
    if (typeof message === "string") {
      return new StowboxError(kind ?? "failed", message, { status: status ?? own, hint });
    }
  } catch {
    // The body is not stowbox's JSON, so the status decides.
  }
  const isGateway = status !== undefined && status >= 502 && status <= 504;
  const message = `the server answered ${status}: ${body.trim().slice(0, 200)}`;
  return new StowboxError(isGateway ? "unreachable" : "failed", message, { status });
}
