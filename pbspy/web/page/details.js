// The panel for one job, node or reservation.

import { act, get, jobPath } from "./api.js";
import { $, h, link, show } from "./dom.js";
import { counted, duration, extent, moment, nodesIn, number, short, size, stateOf } from "./words.js";

const LISTED = 8;

const facts = (pairs) => h("dl", {}, pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
const part = (title, ...content) => [h("h3", {}, title), ...content];
const close = () => h("a.close", { href: "#", "aria-label": "Close" }, "×");
const title = (text, state) => h("div.title", {}, h("h2", {}, text), state && h(`span.pill.${state}`, {}, state), close());
const subject = (kind, id) => link(kind.includes("reserv") ? "reservation" : "job", id, short(id));

function allAttributes(attributes) {
  const pairs = Object.entries(attributes).flatMap(([name, value]) =>
    value.constructor === Object ? Object.entries(value).map(([key, each]) => [`${name}.${key}`, each]) : [[name, value]],
  );
  return h("details", {}, h("summary", {}, "All attributes"), facts(pairs.map(([name, value]) => [name, String(value)])));
}

function nodeLinks(placement) {
  const names = nodesIn(placement);
  const links = names.slice(0, LISTED).map((name) => [link("node", name, name), " "]);
  return names.length > 0 && [links, names.length > LISTED && `and ${number(names.length - LISTED)} more`];
}

function explanation(why) {
  if (!why) return h("p.dim", {}, "Asking the scheduler…");
  if (why.problem) return h("p.problem", {}, why.problem);
  const start = why.start ? `about ${moment(why.start)}` : why.start_after && `not before ${moment(why.start_after)}`;
  const obstacle = ({ kind, id, user, start, end }) => [
    id ? subject(kind, id) : "hidden",
    [kind, user && ` of ${user}`, kind === "running job" ? end && `, until ${moment(end)}` : start && `, from ${moment(start)}`],
  ];
  const remedy = ({ commands, role }) => [
    role !== "user" && h("p.dim", {}, `As ${role === "operator" ? "an" : "a"} ${role}:`),
    h("code", {}, commands.map((line) => h("div", {}, line))),
  ];
  return [
    why.causes.map(({ text }) => h("p.cause", {}, text)),
    facts([["Place", why.position && `${number(why.position)} of ${number(why.waiting)}`], ["Starts", start]]),
    why.nodes.length > 0 && part("Nodes", facts(why.nodes.map(({ count, reason }) => [number(count), reason]))),
    why.obstacles.length > 0 && part("In its way", facts(why.obstacles.slice(0, 4).map(obstacle))),
    why.remedies.length > 0 && part("To start it now", why.remedies.map(remedy)),
  ];
}

const waits = (job) => "QHWSB".includes(job.state);

function actions(job, board) {
  if (job.ended || (board.role === "user" && board.user !== job.owner)) return null;
  const button = (kind, action, text) => h(kind, { "data-action": action }, text);
  const held = job.attributes.Hold_Types?.includes("u");
  return h(
    "div.actions",
    {},
    held ? button("button", "release", "Release") : "QHWB".includes(job.state) && button("button", "hold", "Hold"),
    job.state === "R" && board.role !== "user" && button("button", "requeue", "Requeue"),
    button("button.danger", "delete", "Delete"),
  );
}

function jobPanel(job, why, board) {
  const { Resource_List: asked = {}, resources_used: used = {}, exec_vnode, array_state_count } = job.attributes;
  const again = why && h("button", { "data-action": "why" }, "Ask again");
  return [
    title(job.name, stateOf(job)),
    h("p.dim", {}, `${job.id}, ${job.owner}, in ${job.queue}`),
    waits(job) && h("section", { id: "why" }, part("Why it waits", explanation(why), again)),
    part("Request", facts([
      ["Size", extent(job) + (job.mem ? `, ${size(job.mem)}` : "")],
      ["Select", asked.select],
      ["Walltime", job.walltime && duration(job.walltime)],
      ["Project", job.project !== "_pbs_project_default" && job.project],
      ["Depends on", job.attributes.depend],
      ["Subjobs", array_state_count],
      ["Submitted", moment(job.submitted)],
    ])),
    (job.started || job.ended) && part("Run", facts([
      ["Started", job.started && moment(job.started)],
      ["Ended", job.ended && moment(job.ended)],
      ["Exit status", job.exit_status?.toString()],
      ["Nodes", nodeLinks(exec_vnode)],
      ["Cpu time", used.cput && duration(used.cput)],
      ["Memory", used.mem && size(used.mem)],
      ["Comment", !exec_vnode && job.comment],
    ])),
    actions(job, board),
    allAttributes(job.attributes),
  ];
}

function nodePanel({ name, attributes }, board) {
  const { resources_available: has = {}, resources_assigned: used = {} } = attributes;
  const lane = board.lanes.findIndex((node) => node.name === name);
  const bars = board.bars.filter((bar) => bar.seats.some(([each]) => each === lane));
  const listed = (kind) => bars.filter((bar) => bar.kind === kind).slice(0, 50).map((bar) => [
    subject(kind, bar.id),
    `${bar.name} (${bar.owner}), ${kind === "running" ? "since" : "from"} ${moment(bar.start)}`,
  ]);
  return [
    title(name),
    facts([
      ["State", String(attributes.state)],
      ["Comment", attributes.comment],
      ["Cpus", `${used.ncpus ?? 0} of ${has.ncpus ?? 0}`],
      ["GPUs", has.ngpus && `${used.ngpus ?? 0} of ${has.ngpus}`],
      ["Memory", has.mem && `${size(used.mem ?? 0)} of ${size(has.mem)}`],
    ]),
    ["running", "planned", "reserved"].map((kind) => listed(kind).length > 0 && part(kind, facts(listed(kind)))),
    allAttributes(attributes),
  ];
}

function reservationPanel({ name, attributes }) {
  return [
    title(`Reservation ${short(name)}`),
    facts([
      ["Name", attributes.Reserve_Name !== "NULL" && attributes.Reserve_Name],
      ["Owner", attributes.Reserve_Owner],
      ["From", attributes.reserve_start && moment(attributes.reserve_start)],
      ["To", attributes.reserve_end && moment(attributes.reserve_end)],
      ["Repeats", attributes.reserve_rrule],
      ["Size", counted(attributes.Resource_List?.ncpus ?? 0, "cpu")],
      ["Nodes", nodeLinks(attributes.resv_nodes)],
    ]),
    allAttributes(attributes),
  ];
}

export function createDetails(refresh) {
  let board, view = null; // of the object shown: its kind, name, what was found, why it waits, and any problem

  function draw() {
    $("details").hidden = !view;
    if (!view) return;
    const { kind, name, found, why, problem } = view;
    const panel = { job: (job) => jobPanel(job, why, board), node: nodePanel, reservation: reservationPanel }[kind];
    show($("details"), found ? panel(found, board) : title(name), problem && h("p.problem", { role: "alert" }, problem));
  }

  // It costs the scheduler a trial run, so it is asked when the job's state changes, and not at each refresh.
  async function askWhy(current) {
    const state = (current.explained = current.found.state);
    current.why = null;
    draw();
    const why = await get(`${jobPath(current.name)}/why`).catch((error) => ({ problem: error.message }));
    if (current.explained === state) current.why = why;
    draw();
  }

  $("details").onclick = async ({ target: { dataset: { action } } }) => {
    const current = view;
    if (action === "why") return askWhy(current);
    if (!action || (["delete", "requeue"].includes(action) && !confirm(`Really ${action} job ${current.name}?`))) return;
    const path = jobPath(current.name);
    const done = action === "delete" ? act("DELETE", path) : act("POST", `${path}/${action}`);
    current.problem = await done.then(() => null, (error) => error.message);
    refresh();
  };

  return async (newBoard, kind, name) => {
    board = newBoard;
    if (view?.kind !== kind || view?.name !== name) view = name ? { kind, name } : null;
    const current = view;
    draw();
    if (!current) return;
    try {
      const found = await get(`api/v1/${kind}s/${encodeURIComponent(name)}`);
      if (!current.found) current.problem = null;
      current.found = found;
    } catch (error) {
      Object.assign(current, { found: null, problem: error.message });
    }
    if (kind === "job" && current.found && waits(current.found) && current.explained !== current.found.state) askWhy(current);
    draw();
  };
}
