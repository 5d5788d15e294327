// Signing in, and keeping the page current.

import { follow, get, token } from "./api.js";
import { createDetails } from "./details.js";
import { $, h, meter, show } from "./dom.js";
import { createJobTable, tally } from "./jobs.js";
import { createNodeMap, nodeOf } from "./nodes.js";
import { createTimeline } from "./timeline.js";
import { counted, number, size } from "./words.js";

// Clocks, comments and estimates change without an event.
const QUIET_MS = 5000;
const RECONNECT_MS = 2000;

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const showTimeline = createTimeline();
const showNodes = createNodeMap();
const showJobs = createJobTable();
const showDetails = createDetails(showBoard);
let board, stale, wake, watching;

function markStale() {
  stale = true;
  wake?.();
}

function showTotals() {
  const queues = Object.values(board.queues);
  const card = (name, value, remark, last) => h("div.card", {}, h("h3", {}, name), h("b", {}, value), h("span.dim", {}, remark), last);
  const use = (name, keys, spell) => {
    const [used, total] = keys.map((key) => board.lanes.reduce((sum, node) => sum + node[key], 0));
    return total > 0 && card(name, `${Math.round((100 * used) / total)}%`, `${spell(used)} of ${spell(total)}`, meter(used / total));
  };
  const held = tally(queues, "HW");
  show(
    $("totals"),
    use("Cpus", ["usedCpus", "ncpus"], number),
    use("GPUs", ["usedGpus", "ngpus"], number),
    use("Memory", ["usedMem", "mem"], size),
    card("Running", number(tally(queues, "RSE")), `on ${counted(board.lanes.filter((node) => node.jobs).length, "node")}`),
    card("Queued", number(tally(queues, "QB")), held > 0 && `and ${number(held)} held`),
  );
}

function raise(text) {
  show($("alarm"), text);
  $("alarm").hidden = !text;
}

function showBoard() {
  const kinds = ["job", "node", "reservation"];
  const [kind, name] = [...new URLSearchParams(location.hash.slice(1))].find(([key]) => kinds.includes(key)) ?? [];
  showTotals();
  showTimeline(board, name);
  showNodes(board, name);
  return Promise.all([showJobs(board, name), showDetails(board, kind, name)]);
}

async function refresh() {
  try {
    const found = await get("board");
    board = { ...found, lanes: found.lanes.map(nodeOf) };
  } catch (error) {
    if (error.status === 401 || error.status === 403) return signOut(error.message);
    return raise(`What is shown may be out of date: ${error.message}`);
  }
  document.title = `${board.server} · pbspy`;
  show($("server"), board.server);
  show($("user"), board.role === "user" ? board.user : `${board.user} (${board.role})`);
  raise(!board.scheduler ? "The scheduler is not running, so no job starts." : !board.scheduling && "Scheduling is off, so no job starts.");
  await showBoard();
}

// A page rests four times as long as its refresh took, so that it stays a small load on a large server.
async function keepFresh(signal) {
  while (!signal.aborted) {
    const began = performance.now();
    stale = false;
    await refresh().catch(reportError);
    await sleep(Math.max(700, 4 * (performance.now() - began)));
    if (!stale && !signal.aborted) await Promise.race([sleep(QUIET_MS), new Promise((resolve) => (wake = resolve))]);
  }
}

async function listen(signal) {
  const say = (text) => {
    show($("link"), text);
    $("link").className = text;
    markStale();
  };
  while (!signal.aborted) {
    await follow(() => say("live"), signal).catch(() => {});
    if (!signal.aborted) say("reconnecting");
    await sleep(RECONNECT_MS);
  }
}

// A hidden tab asks for nothing.
function watch() {
  watching?.abort();
  const signedIn = Boolean(token.get());
  $("sign-in").hidden = signedIn;
  $("frame").hidden = $("sign-out").hidden = !signedIn;
  if (!signedIn) return $("token").focus();
  if (document.hidden) return;
  watching = new AbortController();
  keepFresh(watching.signal);
  listen(watching.signal);
}

// Loading the page anew leaves nothing of this user for the next.
function signOut(reason) {
  token.forget();
  watching.abort();
  sessionStorage.setItem("reason", reason);
  location.reload();
}

$("sign-in").onsubmit = async (event) => {
  event.preventDefault();
  token.set(encodeURI($("token").value.trim()));
  try {
    await get("api/v1/whoami");
    $("token").value = "";
    watch();
  } catch (error) {
    token.forget();
    show($("sign-in-problem"), error.message);
  }
};
$("sign-out").onclick = () => signOut("");
show($("sign-in-problem"), sessionStorage.getItem("reason"));
sessionStorage.removeItem("reason");
addEventListener("hashchange", () => board && showBoard());
addEventListener("keydown", (event) => event.key === "Escape" && location.hash && (location.hash = ""));
document.addEventListener("visibilitychange", watch);
watch();
