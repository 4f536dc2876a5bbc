// A shell in the sandbox that the address names.

import { openSocket, path, withQuery } from "../api/client.js";
import { FitAddon } from "../vendor/xterm-fit/addon-fit.mjs";
import { Terminal } from "../vendor/xterm/xterm.mjs";

const FONT_SIZE = 13;
const sandbox = new URLSearchParams(location.search).get("sandbox") ?? "";
const style = getComputedStyle(document.documentElement);
const fontFamily = style.getPropertyValue("--mono");

// xterm.js measures a character once, so the font must be there first.
await document.fonts.load(`${FONT_SIZE}px ${fontFamily}`);
const terminal = new Terminal({
  fontFamily,
  fontSize: FONT_SIZE,
  lineHeight: 1.25,
  cursorBlink: true,
  scrollback: 10_000,
  theme: { background: style.getPropertyValue("--console"), foreground: "#e7e5e4" },
});
const fit = new FitAddon();
terminal.loadAddon(fit);
terminal.open(document.body);
fit.fit();
new ResizeObserver(() => document.body.clientHeight && fit.fit()).observe(document.body);

let socket = connect();

function connect() {
  const { cols, rows } = terminal;
  const opened = openSocket(withQuery(path`/sandboxes/${sandbox}/terminal`, { cols, rows }));
  let closeReason = "The connection was lost";
  opened.binaryType = "arraybuffer";
  opened.addEventListener("open", () => {
    sendSize();
    terminal.focus();
  });
  opened.addEventListener("message", ({ data }) => {
    if (typeof data !== "string") return terminal.write(new Uint8Array(data));
    const { type, exit_code, message } = JSON.parse(data);
    closeReason = type === "exit" ? `The shell ended with code ${exit_code}` : message;
  });
  opened.addEventListener("close", () => {
    terminal.write(`\r\n\x1b[0;2m${closeReason}. Press Enter for a new shell.\x1b[0m\r\n`);
  });
  return opened;
}

/** @param {string | Uint8Array<ArrayBuffer>} data */
function send(data) {
  if (socket.readyState === WebSocket.OPEN) socket.send(data);
}

function sendSize() {
  send(JSON.stringify({ type: "resize", cols: terminal.cols, rows: terminal.rows }));
}

terminal.onResize(sendSize);
terminal.onBinary((bytes) => send(Uint8Array.from(bytes, (byte) => byte.charCodeAt(0))));
terminal.onData((text) => {
  if (socket.readyState === WebSocket.CLOSED && text === "\r") socket = connect();
  else send(new TextEncoder().encode(text));
});
// The shell takes Tab, so the keyboard needs another way out.
terminal.attachCustomKeyEventHandler(({ key, shiftKey }) => {
  const isLeaving = key === "Escape" && shiftKey;
  if (isLeaving) parent.document.querySelector("main")?.focus();
  return !isLeaving;
});
