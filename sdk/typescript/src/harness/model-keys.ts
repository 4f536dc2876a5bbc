// An adapter hands the model's key to its bridge as a variable. Here the bridge gets a placeholder,
// and the proxy outside adds the key to requests for the model's host.

import type { ContainerOptions } from "../container.js";
import { StowboxError } from "../error.js";
import { type SandboxApi, hostOf } from "./sandbox-api.js";

const MODEL_APIS = [
  {
    keys: ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"],
    variable: "ANTHROPIC_BASE_URL",
    url: "https://api.anthropic.com",
  },
  {
    keys: ["OPENAI_API_KEY", "CODEX_API_KEY"],
    variable: "OPENAI_BASE_URL",
    url: "https://api.openai.com",
  },
  {
    keys: ["AI_GATEWAY_API_KEY"],
    variable: "AI_GATEWAY_BASE_URL",
    url: "https://ai-gateway.vercel.sh",
  },
];
/** A shorter key is a dummy such as `ollama`, and hiding it would garble the model's answers. */
const MIN_KEY_LENGTH = 8;

export class ModelKeys {
  readonly #sandbox: SandboxApi;
  readonly #env: Record<string, string>;
  readonly #allowed: Set<string>;

  constructor(sandbox: SandboxApi, { env = {}, allow = [] }: ContainerOptions) {
    this.#sandbox = sandbox;
    this.#env = env;
    // The model may choose a command's variables, so those alone must not allow a host.
    const urls = MODEL_APIS.flatMap(({ variable, url }) => [
      url,
      process.env[variable],
      env[variable],
    ]);
    const hosts = urls.flatMap((url) => (url && URL.canParse(url) ? hostOf(url) : []));
    this.#allowed = new Set([...hosts, ...allow]);
  }

  /** Allows the model's host, and returns a bridge's variables with a placeholder for each key. */
  async withPlaceholders(given: Record<string, string>): Promise<Record<string, string>> {
    const env = { ...given };
    for (const { keys, variable, url: usual } of MODEL_APIS) {
      const names = keys.filter((name) => given[name]);
      if (names.length === 0 && !given[variable]) continue;
      const url = given[variable] || this.#env[variable] || usual;
      const host = this.#checked(url, variable);
      const proxied = names.filter((name) => given[name]!.length >= MIN_KEY_LENGTH);
      // Adding a key allows its host by itself, and only for inference.
      if (proxied.length === 0) await this.#sandbox.container.allow(host);
      for (const name of proxied)
        env[name] = await this.#sandbox.addModelKey(name, given[name]!, url);
    }
    return env;
  }

  #checked(url: string, variable: string): string {
    if (!URL.canParse(url)) throw new StowboxError("invalid", `${variable} is not a URL: ${url}`);
    const host = hostOf(url);
    if (this.#allowed.has(host) || this.#allowed.has(new URL(url).hostname)) return host;
    const hint = `Give the sandbox the option allow: ["${host}"].`;
    throw new StowboxError("forbidden", `the adapter's model is at ${host}, which is not open`, {
      hint,
    });
  }
}
