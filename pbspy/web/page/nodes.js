// A square for each node, filled as far as its cpus are in use.

import { $, address, h, picture, show } from "./dom.js";
import { counted, number, size } from "./words.js";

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

function paintNode(pen, { node, x, y, width: side }, chosen, theme) {
  const share = node.condition === "down" ? 0 : Math.min(1, node.usedCpus / (node.ncpus || 1));
  const ground = { down: theme.bad, offline: theme.warn }[node.condition] ?? theme.line;
  const square = (grown) => {
    pen.beginPath();
    pen.roundRect(x - grown, y - grown, side + 2 * grown, side + 2 * grown, side > 8 ? side / 7 : 0);
  };
  square(0);
  pen.fillStyle = ground;
  pen.fill();
  pen.fillStyle = theme.accent;
  if (side > 8) {
    pen.save();
    pen.clip();
    pen.fillRect(x, y + side * (1 - share), side, side * share);
    pen.restore();
  } else if (node.condition === "busy") {
    pen.globalAlpha = 0.25 + 0.75 * share;
    pen.fill();
    pen.globalAlpha = 1;
  }
  if (node.reserved || chosen || (node.condition === "offline" && share)) {
    pen.strokeStyle = chosen ? theme.text : node.condition === "offline" ? theme.warn : theme.reserved;
    pen.lineWidth = Math.min(2.5, side / 5);
    square(-pen.lineWidth / 2);
    pen.stroke();
  }
  if (side < 48) return;
  pen.fillStyle = share > 0.8 || ground !== theme.line ? theme.card : theme.text;
  pen.fillText(node.name, x + 6, y + 12, side - 12);
}

export function createNodeMap() {
  let nodes = [], chosen = new Set();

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
    boxes.forEach((box, at) => paintNode(pen, box, chosen.has(at), theme));
    return boxes;
  }

  const draw = picture($("nodes"), paint, describe);
  return (board, chosenId) => {
    nodes = board.lanes;
    const seats = board.bars.find((bar) => bar.id === chosenId)?.seats ?? [];
    chosen = new Set([nodes.findIndex(({ name }) => name === chosenId), ...seats.map(([lane]) => lane)]);
    const counts = { ...board.nodes, reserved: nodes.filter((node) => node.reserved).length };
    const kinds = ["busy", "idle", "reserved", "offline", "down"].filter((kind) => counts[kind]);
    const captions = kinds.map((kind) => `${number(counts[kind])} ${kind}`);
    show($("node-legend"), kinds.map((kind, at) => h("span", {}, h(`i.key.${kind}`, {}), captions[at])));
    $("nodes").ariaLabel = captions.join(", ");
    draw();
  };
}
