// Values as people read them.

export const STATES = {
  Q: "queued", H: "held", W: "waiting", R: "running", S: "suspended", E: "exiting", B: "begun", F: "finished", X: "finished",
};

const numbers = new Intl.NumberFormat();
const clock = new Intl.DateTimeFormat([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const calendar = new Intl.DateTimeFormat([], { month: "short", day: "numeric" });

export const number = (value) => numbers.format(value);
export const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const short = (id) => id.split(".")[0];
export const nodesIn = (placement) => [...new Set(placement?.match(/(?<=[(+])[^(:+)]+/g))];
export const timeOfDay = (seconds) => clock.format(seconds * 1000);
export const day = (seconds) => calendar.format(seconds * 1000);

export function moment(seconds) {
  const today = new Date(seconds * 1000).toDateString() === new Date().toDateString();
  return today ? timeOfDay(seconds) : `${day(seconds)} ${timeOfDay(seconds)}`;
}

export function duration(seconds) {
  if (seconds < 60) return `${Math.max(0, seconds)}s`;
  const [days, hours, minutes] = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60].map(Math.floor);
  const parts = days ? [[days, "d"], [hours, "h"]] : [[hours, "h"], [minutes, "m"]];
  return parts.filter(([amount]) => amount).map((part) => part.join("")).join(" ");
}

export function size(bytes) {
  const power = Math.min(5, Math.floor(Math.log2(bytes || 1) / 10));
  const amount = bytes / 1024 ** power;
  return `${+amount.toFixed(amount < 10 ? 1 : 0)} ${["B", "KB", "MB", "GB", "TB", "PB"][power]}`;
}

export const extent = (job) => counted(job.ncpus, "cpu") + (job.ngpus ? `, ${counted(job.ngpus, "GPU")}` : "");

export function stateOf(job) {
  const state = STATES[job.state];
  if (job.outcome === "deleted") return "deleted";
  return state === "finished" && job.exit_status ? "failed" : state;
}

const PALETTE = ["#3f73dc", "#1f9d8b", "#dd7f2e", "#c9548c", "#5d9c3a", "#2f9bc4", "#b8932a", "#d05a4e", "#6a6fc9", "#8a7460"];
const colours = new Map();

// Users get the colours in turn, and keep them while the page is open.
export function colourOf(user) {
  if (!colours.has(user)) colours.set(user, PALETTE[colours.size % PALETTE.length]);
  return colours.get(user);
}
