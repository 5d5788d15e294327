// Nodes down, time across: running jobs, planned starts and reservations.

import { $, address, h, picture, show, swatch, tabs } from "./dom.js";
import { layOut } from "./layout.js";
import { colourOf, counted, day, duration, moment, number, short, timeOfDay } from "./words.js";

const HOUR = 3600;
const SPANS = { Fit: 0, "1h": HOUR, "6h": 6 * HOUR, "1d": 24 * HOUR, "7d": 168 * HOUR };
const TICKS = [60, 120, 300, 600, 900, 1800, ...[1, 2, 3, 6, 12, 24, 48, 96].map((hours) => hours * HOUR)];
const AXIS = 20;
const NAMED_OWNERS = 10;

const cpusOf = (bar) => bar.seats.reduce((sum, [, cpus]) => sum + cpus, 0);

// From a little of the past to where most of the work ends, in steps, so that the scale holds still.
function fittedWindow({ bars, now }, span) {
  const ahead = (kinds) => bars.filter((bar) => bar.end && kinds.includes(bar.kind)).map((bar) => bar.end - now);
  const ends = ahead(["running", "planned"]).sort((a, b) => a - b);
  const usual = ends[Math.floor(ends.length * 0.97)] ?? Math.min(168 * HOUR, ...ahead(["reserved"]));
  const wanted = Math.min(Math.max(bars.length ? usual : HOUR, 300), 168 * HOUR);
  const future = span || 2 ** (Math.ceil(4 * Math.log2(wanted)) / 4);
  const longest = bars.reduce((most, bar) => Math.max(most, now - bar.start), 0);
  return [now - Math.min(Math.max(longest, future / 20), future / 3), now + future];
}

function paintAxis(pen, { x, from, to, left, width, height }, theme) {
  const step = TICKS.find((seconds) => x(from + seconds) - left > 64) ?? TICKS.at(-1);
  const shift = new Date().getTimezoneOffset() * 60;
  pen.textAlign = "center";
  for (let time = Math.ceil((from - shift) / step) * step + shift; time < to; time += step) {
    pen.fillStyle = theme.line;
    pen.fillRect(Math.round(x(time)), AXIS - 3, 1, height);
    pen.fillStyle = theme.dim;
    if (x(time) < width - 18) pen.fillText((time - shift) % 86400 ? timeOfDay(time) : day(time), x(time), 7);
  }
}

function paintLanes(pen, lanes, { y, left, width }, theme) {
  const every = Math.ceil(18 / (y(1) - y(0)));
  pen.textAlign = "right";
  lanes.forEach((node, lane) => {
    const colour = { down: theme.bad, offline: theme.warn }[node.condition];
    if (colour) {
      pen.fillStyle = colour;
      pen.globalAlpha = 0.16;
      pen.fillRect(left, y(lane), width, y(1) - y(0));
      pen.globalAlpha = 1;
    }
    pen.fillStyle = theme.dim;
    if (lane % every === 0) pen.fillText(node.name, left - 7, Math.min(y(lane + 0.5), y(lanes.length) - 5), left - 7);
  });
}

function hatching(pen, colour) {
  const tile = new OffscreenCanvas(7, 7).getContext("2d");
  tile.fillStyle = colour;
  tile.globalAlpha = 0.1;
  tile.fillRect(0, 0, 7, 7);
  tile.globalAlpha = 0.35;
  for (let at = 0; at < 7; at++) tile.fillRect(at, 6 - at, 1, 1);
  return pen.createPattern(tile.canvas, "repeat");
}

function paintBox(pen, { bar, x, y, width, height }, chosen, theme) {
  const gap = height > 3 ? 0.5 : 0;
  const colour = bar.kind === "reserved" ? theme.reserved : colourOf(bar.owner);
  const outlined = bar.kind !== "running" && height > 3;
  const inset = outlined ? 1 : gap;
  pen.beginPath();
  pen.roundRect(x + inset, y + inset, Math.max(1, width - 2 * inset), height - 2 * inset, height > 8 ? 3 : 0);
  pen.fillStyle = bar.kind === "reserved" ? theme.hatching : colour;
  pen.globalAlpha = bar.kind !== "planned" ? 1 : outlined ? 0.2 : 0.35;
  pen.fill();
  pen.globalAlpha = 1;
  if (outlined || chosen) {
    pen.setLineDash(bar.kind === "planned" && !chosen ? [4, 2] : []);
    pen.strokeStyle = chosen ? theme.text : colour;
    pen.lineWidth = chosen ? 2 : 1;
    pen.stroke();
  }
}

// On the wider side of the line that marks the present.
function paintCaption(pen, { bar, x, y, width, height }, present, theme) {
  const [before, after] = [present - x, x + width - present];
  if (before > 0 && after > 0) [x, width] = after > before ? [present, after] : [x, before];
  if (height < 12.5 || width < 18) return;
  const full = `${short(bar.id)} ${bar.name}`;
  const caption = [full, short(bar.id)].find((text) => pen.measureText(text).width < width - 8);
  pen.fillStyle = bar.kind === "running" ? "#fff" : theme.text;
  if (caption) pen.fillText(caption, x + 6, y + Math.min(height / 2, 11) + 0.5);
}

function describe({ bar }) {
  const end = bar.end ? `${moment(bar.end)} (${duration(bar.end - bar.start)})` : "no walltime";
  return [
    `${short(bar.id)} ${bar.name}`,
    `${bar.kind}, ${bar.owner}`,
    `${counted(cpusOf(bar), "cpu")} on ${counted(bar.seats.length, "node")}`,
    `${moment(bar.start)} to ${end}`,
  ];
}

function showOwners({ bars, left_out }) {
  const cpus = new Map();
  for (const bar of bars.filter(({ kind }) => kind !== "reserved")) {
    cpus.set(bar.owner, (cpus.get(bar.owner) ?? 0) + (bar.kind === "running" ? cpusOf(bar) : 0));
  }
  const owners = [...cpus.keys()].sort((a, b) => cpus.get(b) - cpus.get(a));
  show(
    $("owners"),
    owners.slice(0, NAMED_OWNERS).map((owner) => h("span", {}, swatch(colourOf(owner)), owner)),
    owners.length > NAMED_OWNERS && h("span", {}, `and ${number(owners.length - NAMED_OWNERS)} more`),
    left_out > 0 && h("span", {}, `${counted(left_out, "smaller job")} not drawn`),
    !owners.length && h("span", {}, "No job that you may see is running or planned."),
  );
}

export function createTimeline() {
  let board, pieces, chosen, span = 0;

  function paint(pen, width, height, theme) {
    if (!board?.lanes.length) return [];
    const [from, to] = fittedWindow(board, span);
    const longest = board.lanes.reduce((most, { name }) => (name.length > most.length ? name : most), "");
    const left = Math.min(110, Math.ceil(pen.measureText(longest).width) + 10);
    const x = (time) => left + ((Math.min(Math.max(time, from), to) - from) / (to - from)) * (width - left);
    const y = (lane) => AXIS + (lane / board.lanes.length) * (height - AXIS);
    const scale = { x, y, from, to, left, width, height };
    pen.fillStyle = theme.track;
    pen.fillRect(left, AXIS, width, height);
    paintAxis(pen, scale, theme);
    paintLanes(pen, board.lanes, scale, theme);
    const boxes = pieces.filter(({ bar }) => bar.start < to).map(({ bar, top, height }) => ({
      bar,
      address: address(bar.kind === "reserved" ? "reservation" : "job", bar.id),
      x: x(bar.start),
      y: y(top),
      width: x(Math.max(bar.end ?? to, board.now)) - x(bar.start),
      height: y(top + height) - y(top),
    }));
    pen.textAlign = "left";
    theme.hatching = hatching(pen, theme.reserved);
    for (const box of boxes) paintBox(pen, box, box.bar.id === chosen, theme);
    for (const box of boxes) paintCaption(pen, box, x(board.now), theme);
    pen.fillStyle = theme.text;
    pen.fillRect(Math.round(x(board.now)), AXIS - 5, 1.5, height);
    return boxes;
  }

  const draw = picture($("timeline"), paint, describe);
  tabs($("spans"), Object.keys(SPANS), (name) => {
    span = SPANS[name];
    draw();
  });
  return (newBoard, chosenId) => {
    if (newBoard !== board) pieces = layOut(newBoard);
    [board, chosen] = [newBoard, chosenId];
    const tally = (kind) => `${board.bars.filter((bar) => bar.kind === kind).length} ${kind}`;
    $("timeline").ariaLabel = ["running", "planned", "reserved"].map(tally).join(", ");
    showOwners(board);
    draw();
  };
}
