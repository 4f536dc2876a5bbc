// Signing in, by the link that the server prints or with a pasted token.

import { ApiError, api } from "../api/client.js";
import { remember } from "../api/session.js";
import { submitButton } from "../ui/buttons.js";
import { h } from "../ui/dom.js";
import { field, form, input } from "../ui/forms.js";
import { inline } from "../ui/prose.js";

/** Takes the token of a sign-in link out of the address, and so out of the tab's history. */
export function takeLinkToken() {
  const token = /^#token=(.+)/.exec(location.hash)?.[1] ?? null;
  if (token) history.replaceState(null, "", "#/runs");
  return token;
}

/** @param {string} token */
export async function signIn(token) {
  if (!/^[\w.-]+$/.test(token)) throw new ApiError(401, "that is not a stowbox token");
  remember(token, await api.get("/me", { token }));
}

/** @param {() => void} onSignedIn */
export function signInPage(onSignedIn) {
  document.title = "Sign in · stowbox";
  const help =
    "Open the link that the server printed at its first start, or paste a token from `stowbox token create NAME`.";
  const token = input("token", "", { type: "password", required: true, autofocus: true });
  const submit = submitButton("Sign in", { writes: false });
  return h(
    "main",
    "sign-in",
    h("img", { src: "/assets/logo.svg", alt: "" }),
    h("h1", "", "Sign in to stowbox"),
    h("p", "muted", inline(help)),
    form(field("Token", token), submit, async (values) => {
      await signIn(values.token.trim().replace(/^.*#token=/, ""));
      onSignedIn();
    }),
  );
}
