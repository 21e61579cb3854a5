// Numbers, times and names as people read them.

export const NONE = "–";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const number = (value) => Number(value).toLocaleString("en");

export const brief = (value) => (value < 10000 ? number(value) : compact.format(value));

export const counted = (count, noun) => `${brief(count)} ${noun}${count === 1 ? "" : "s"}`;

const digits = (value) => String(Number(value.toPrecision(3)));

export function bytes(value) {
  if (!value) return NONE;
  const power = Math.min(Math.floor(Math.log2(value) / 10), 4);
  return `${digits(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(micros) {
  if (micros < 1e3) return `${Math.max(Math.round(micros), 0)} µs`;
  if (micros < 1e6) return `${digits(micros / 1e3)} ms`;
  const seconds = Math.floor(micros / 1e6);
  if (seconds < 60) return `${digits(micros / 1e6)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
}

/** Today's moments have no date. */
export function moment(millis) {
  if (!millis) return NONE;
  const date = new Date(millis);
  const day = date.toDateString() === new Date().toDateString() ? {} : { dateStyle: "medium" };
  return date.toLocaleString(undefined, { ...day, timeStyle: "medium", hourCycle: "h23" });
}

/** CANCEL_PENDING becomes "Cancel pending". */
export const sentence = (name) => name.charAt(0).toUpperCase() + name.slice(1).toLowerCase().replaceAll("_", " ");

export const clipped = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
