// Numbers, sizes and times as people read them.

import { h } from "./dom.js";

const compactNumber = new Intl.NumberFormat("en", { notation: "compact" });
const fullDate = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
/** @type {[string, number][]} */
const SECONDS_IN = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];

/** @param {number} number */
export function compact(number) {
  return compactNumber.format(number);
}

/** @param {number} number @param {string} noun */
export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  const amount = bytes / 1024 ** power;
  const unit = ["B", "KiB", "MiB", "GiB", "TiB"][power];
  return `${amount.toFixed(power && amount < 10 ? 1 : 0)} ${unit}`;
}

/** Gives the largest units only, such as `3m 20s`. @param {number} milliseconds */
export function duration(milliseconds, units = 2) {
  if (milliseconds < 1000) return `${(Math.max(0, milliseconds) / 1000).toFixed(1)}s`;
  let seconds = Math.floor(milliseconds / 1000);
  const first = SECONDS_IN.findIndex(([, length]) => seconds >= length);
  const parts = SECONDS_IN.slice(first, first + units).map(([unit, length]) => {
    const amount = Math.floor(seconds / length);
    seconds %= length;
    return amount ? amount + unit : "";
  });
  return parts.join(" ").trim();
}

/** @param {string} start @param {string} end */
export function between(start, end) {
  return duration(Date.parse(end) - Date.parse(start));
}

/** @param {string} time */
export function dateAndTime(time) {
  return fullDate.format(new Date(time));
}

/** @param {string} time */
function fromNow(time) {
  const past = Date.now() - Date.parse(time);
  if (Math.abs(past) < 10_000) return "just now";
  return past > 0 ? `${duration(past, 1)} ago` : `in ${duration(-past, 1)}`;
}

/** Shows a relative time, which updates itself. @param {string} time */
export function age(time) {
  return h("time", { datetime: time, title: dateAndTime(time) }, fromNow(time));
}

setInterval(() => {
  for (const element of document.hidden ? [] : document.querySelectorAll("time")) {
    const text = fromNow(element.dateTime);
    if (element.textContent !== text) element.textContent = text;
  }
}, 5000);

/** @param {string} text */
export function capitalized(text) {
  return text.replace(/^[a-z]+(?= |$)/, (word) => word[0].toUpperCase() + word.slice(1));
}

/** Splits a list that was typed with spaces or commas. @param {string} text */
export function words(text) {
  return text.split(/[\s,]+/).filter(Boolean);
}

/** Gives a text's first line, cut to fit a title. @param {string} text */
export function headline(text) {
  const letters = [...text.trim().split("\n", 1)[0].slice(0, 400)];
  return letters.length > 120 ? `${letters.slice(0, 119).join("")}…` : letters.join("");
}
