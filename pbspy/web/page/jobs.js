// The table of jobs. The server filters and pages, so its cost here does not grow with the queue.

import { get } from "./api.js";
import { $, address, h, link, meter, show, swatch, tabs } from "./dom.js";
import { colourOf, duration, extent, moment, number, short, stateOf } from "./words.js";

const PAGE = 50;
const LETTERS = { All: "", Running: "RSE", Queued: "QB", Held: "HW", Finished: "F" };

export function tally(queues, letters) {
  const counts = queues.flatMap(Object.entries).filter(([state]) => letters.includes(state));
  return counts.reduce((sum, [, count]) => sum + count, 0);
}

function timing(job, now) {
  if (job.ended) return job.started ? `${duration(job.ended - job.started)}, ended ${moment(job.ended)}` : moment(job.ended);
  if (job.started && job.subjobs) return `since ${moment(job.started)}`;
  if (job.started) {
    const used = now - job.started;
    return job.walltime ? [meter(used / job.walltime), `${duration(used)} of ${duration(job.walltime)}`] : duration(used);
  }
  if (job.estimated_start) return `starts about ${moment(job.estimated_start)}`;
  return h("span.dim", {}, `waited ${duration(now - job.submitted)}`);
}

function remark(job) {
  if (job.exit_status) return `Exit status ${job.exit_status}`;
  if (job.wait_reason) return job.wait_reason;
  if (!job.vnodes) return job.comment ?? "";
  const { count, first } = job.vnodes;
  return `On ${first.join(", ")}${count > first.length ? ` and ${number(count - first.length)} more` : ""}`;
}

function row(job, now, chosen) {
  const comment = remark(job);
  const cells = [
    link("job", job.id, short(job.id)),
    job.name,
    [swatch(colourOf(job.owner)), job.owner],
    job.queue,
    h(`span.pill.${stateOf(job)}`, {}, stateOf(job)),
    (job.subjobs ? `${number(job.subjobs)} × ` : "") + extent(job),
    timing(job, now),
    h("span", { title: job.comment ?? comment }, comment),
  ];
  return h(job.id === chosen ? "tr.chosen" : "tr", { "data-job": job.id }, cells.map((cell) => h("td", {}, cell)));
}

export function createJobTable() {
  let board, chosen, tab = "All", page = null, asked = 0;
  let trail = [{ after: "", before: 0 }]; // how each page up to this one was reached

  async function fetchPage() {
    const common = { limit: PAGE, after: trail.at(-1).after, queue: $("queue").value };
    const owner = $("mine").checked && board.user;
    if (tab === "Finished") return get("api/v1/history", { ...common, owner });
    const text = $("search").value.trim();
    return get("api/v1/jobs", { ...common, owner, text, state: LETTERS[tab], subjobs: tab !== "All" });
  }

  async function load() {
    const ticket = ++asked;
    const found = await fetchPage().catch((error) => ({ items: [], problem: error.message }));
    if (ticket !== asked) return;
    page = found;
    draw();
  }

  function draw() {
    if (!page) return;
    const rows = page.items.map((job) => row(job, board.now, chosen));
    const nothing = page.problem ?? (page.next ? "None so far; Next searches further." : "No jobs");
    show($("jobs"), rows.length ? rows : h("tr", {}, h("td.nothing", { colspan: 8 }, nothing)));
    const { before } = trail.at(-1);
    const total = page.total ? ` of ${number(page.total)}` : "";
    show($("count"), rows.length > 0 && `${number(before + 1)}–${number(before + rows.length)}${total}`);
    $("earlier").disabled = trail.length === 1;
    $("later").disabled = !page.next;
  }

  function go(newTrail) {
    trail = newTrail;
    $("earlier").disabled = $("later").disabled = true;
    load();
  }

  const restart = () => go(trail.slice(0, 1));
  const caption = tabs($("states"), Object.keys(LETTERS), (name) => {
    tab = name;
    $("search").disabled = tab === "Finished";
    restart();
  });
  let typing;
  $("search").oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(restart, 150);
  };
  $("mine").onchange = $("queue").onchange = restart;
  $("earlier").onclick = () => go(trail.slice(0, -1));
  $("later").onclick = () => go([...trail, { after: page.next, before: trail.at(-1).before + page.items.length }]);
  $("jobs").onclick = (event) => {
    const id = event.target.closest("tr")?.dataset.job;
    if (id && !event.target.closest("a") && getSelection().isCollapsed) location.hash = address("job", id);
  };

  function showChoices() {
    const queue = $("queue").value;
    const names = [...new Set([...Object.keys(board.queues), queue])].filter(Boolean);
    show($("queue"), h("option", { value: "" }, "All queues"), names.map((name) => h("option", {}, name)));
    $("queue").value = queue;
    const queues = Object.values(board.queues);
    caption((name) => (["All", "Finished"].includes(name) ? name : `${name} ${number(tally(queues, LETTERS[name]))}`));
  }

  return async (newBoard, chosenId) => {
    const fresh = newBoard !== board;
    [board, chosen] = [newBoard, chosenId];
    showChoices();
    if (fresh) await load();
    else draw();
  };
}
