// A square for each node, filled with the colours of those who use its cpus.

import { $, address, h, picture, show } from "./dom.js";
import { colourOf, counted, number, size } from "./words.js";

const LARGEST = 72;

export function nodeOf([name, condition, reserved, jobs, usedCpus, ncpus, usedMem, mem, usedGpus, ngpus]) {
  return { name, condition, reserved, jobs, usedCpus, ncpus, usedMem, mem, usedGpus, ngpus };
}

function describe({ node }) {
  return [
    node.name,
    [node.condition, node.reserved && "reserved", node.jobs && counted(node.jobs, "job")].filter(Boolean).join(", "),
    `${node.usedCpus} of ${counted(node.ncpus, "cpu")}`,
    node.ngpus > 0 && `${node.usedGpus} of ${counted(node.ngpus, "GPU")}`,
    node.mem > 0 && `${size(node.usedMem)} of ${size(node.mem)}`,
  ];
}

// The cpus in use on each node, by the colour of their user.
function sharesOf({ bars, lanes }) {
  const shares = lanes.map(() => new Map());
  for (const { owner, seats } of bars.filter((bar) => bar.kind === "running")) {
    const colour = colourOf(owner);
    for (const [lane, cpus] of seats) shares[lane].set(colour, (shares[lane].get(colour) ?? 0) + cpus);
  }
  return shares;
}

function paintNode(pen, { node, x, y, width: side }, shares, chosen, theme) {
  const trouble = { down: theme.bad, offline: theme.warn }[node.condition];
  const roomy = side > 8;
  const square = (inset) => {
    pen.beginPath();
    pen.roundRect(x + inset, y + inset, side - 2 * inset, side - 2 * inset, side / 7);
  };
  const fill = (colour, from, to) => {
    pen.fillStyle = colour;
    pen.fillRect(x, y + side * (1 - Math.min(1, to)), side, side * (Math.min(1, to) - Math.min(1, from)));
  };
  if (roomy) {
    pen.save();
    square(0);
    pen.clip();
  }
  pen.globalAlpha = trouble && roomy ? 0.18 : 1;
  fill(trouble ?? (node.reserved && !roomy ? theme.reserved : theme.line), 0, 1);
  pen.globalAlpha = 1;
  // Grey stays for the jobs that are hidden from this user, or too small for the timeline.
  const used = node.usedCpus / (node.ncpus || 1);
  let level = 0;
  fill(theme.dim, 0, used);
  for (const [colour, cpus] of shares) fill(colour, level, (level += cpus / (node.ncpus || 1)));
  if (roomy) pen.restore();
  const outline = chosen ? theme.text : roomy && (trouble ?? (node.reserved && theme.reserved));
  if (outline) {
    pen.strokeStyle = outline;
    pen.lineWidth = Math.min(2, side / 5);
    square(pen.lineWidth / 2);
    pen.stroke();
  }
  if (side < 24) return;
  const caption = side < 48 ? node.name.replace(/^(.)\D+(?=\d)/, "$1") : node.name;
  pen.fillStyle = Math.max(level, used) > 0.7 ? "#fff" : (trouble ?? theme.dim);
  if (pen.measureText(caption).width < side - 5) pen.fillText(caption, x + side / 2, y + Math.min(11, side / 3));
}

export function createNodeMap() {
  let nodes = [], shares = [], chosen = new Set();

  function paint(pen, width, height, theme) {
    let columns = Math.ceil(width / LARGEST);
    while (Math.ceil(nodes.length / columns) * (width / columns) > height + 1) columns++;
    const pitch = width / columns;
    const side = pitch - Math.min(4, pitch / 7);
    const boxes = nodes.map((node, at) => ({
      node,
      address: address("node", node.name),
      x: (at % columns) * pitch,
      y: Math.floor(at / columns) * pitch,
      width: side,
      height: side,
    }));
    pen.textAlign = "center";
    pen.font = pen.font.replace("11px", "10px");
    boxes.forEach((box, at) => paintNode(pen, box, shares[at], chosen.has(at), theme));
    return boxes;
  }

  const draw = picture($("nodes"), paint, describe);
  return (board, chosenId) => {
    nodes = board.lanes;
    shares = sharesOf(board);
    const seats = board.bars.find((bar) => bar.id === chosenId)?.seats ?? [];
    chosen = new Set([nodes.findIndex(({ name }) => name === chosenId), ...seats.map(([lane]) => lane)]);
    const counts = { reserved: nodes.filter((node) => node.reserved).length };
    for (const { condition } of nodes) counts[condition] = (counts[condition] ?? 0) + 1;
    const kinds = ["busy", "idle", "reserved", "offline", "down"].filter((kind) => counts[kind]);
    const captions = kinds.map((kind) => `${number(counts[kind])} ${kind}`);
    show($("node-legend"), kinds.map((kind, at) => h("span", {}, h(`i.key.${kind}`, {}), captions[at])));
    $("nodes").ariaLabel = captions.join(", ");
    draw();
  };
}
