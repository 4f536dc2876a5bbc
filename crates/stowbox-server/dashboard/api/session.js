// The sign-in state. The token is never a cookie, which a sandbox's published port would receive.

/** @import { Me } from "./types.js" */

const KEY = "stowbox.token";

export const session = {
  token: localStorage.getItem(KEY),
  /** @type {Me | null} */
  me: null,
};

/** @param {string} token @param {Me} me */
export function remember(token, me) {
  localStorage.setItem(KEY, token);
  Object.assign(session, { token, me });
}

export function signOut() {
  localStorage.removeItem(KEY);
  location.reload();
}

export function isReadOnly() {
  return session.me?.read_only ?? true;
}

// Signing in or out in one tab does so in all.
addEventListener("storage", (event) => {
  if (event.key === KEY) location.reload();
});
