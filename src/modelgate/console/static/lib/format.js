// Money, numbers and times for the eye, each with its exact value at hand.

import { h } from "./dom.js";

export const NONE = "—";

// Intl reads a decimal string exactly, so an amount never passes through a float on its way to the page.
const usd = (options) => new Intl.NumberFormat("en-US", { style: "currency", currency: "USD", ...options }).format;
const toCents = usd({});
const toDigits = usd({ maximumSignificantDigits: 2 });
const toAllPlaces = usd({ minimumFractionDigits: 10 });
/** A price is not rounded. */
export const price = usd({ maximumFractionDigits: 12 });
const short = new Intl.NumberFormat("en-US", { notation: "compact", maximumFractionDigits: 1 }).format;

/** Cents from ten cents up. Below that two digits, so that a small cost never reads as nothing. */
export function rounded(amount) {
  const fine = toDigits(amount);
  return /\.\d{3}/.test(fine) ? fine : toCents(amount);
}

export function money(amount, otherwise = NONE) {
  if (amount === null || amount === undefined) return otherwise;
  if (localStorage.amounts === "exact") return h("data.money.exact", { value: amount }, toAllPlaces(amount));
  return h("data.money", { value: amount, title: `${amount} USD` }, rounded(amount));
}

/** An amount as a person would type it. */
export const typed = (amount) => amount?.replace(/(\.\d*?)0*$/, "$1").replace(/\.$/, "");

export const count = (number) => number.toLocaleString("en-US");
export const compact = (number) => h("data", { value: number, title: count(number) }, short(number));
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share) => share.toLocaleString("en-US", { style: "percent", maximumFractionDigits: 1 });
export const words = (name) => name[0].toUpperCase() + name.slice(1).replaceAll(/[_.]/g, " ");

export function time(moment) {
  if (!moment) return NONE;
  const date = new Date(moment);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  const style = { year, month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  return h("time", { datetime: moment, title: moment }, date.toLocaleString("en-US", style));
}

export const day = (date) =>
  new Date(date).toLocaleDateString("en-US", { month: "short", day: "numeric", timeZone: "UTC" });

export function duration(seconds) {
  if (seconds === null) return NONE;
  const [size, unit] = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
  ].find(([size]) => seconds >= size) ?? [1, "s"];
  return `${Number((seconds / size).toFixed(1))} ${unit}`;
}
