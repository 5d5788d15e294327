// Where each bar of the timeline goes. A node is a lane one unit high, which its bars share by their cpus.

const endOf = (bar, now) => Math.max(bar.end ?? Infinity, now + 1);

// Those that end last go on top, so that the room below them opens up in one piece.
function inOrder(bars, now) {
  const rank = (bar) => (bar.kind === "running" ? 1 : bar.kind === "reserved" && bar.start <= now ? 0 : 2);
  const within = (a, b) => (rank(a) === 1 ? endOf(b, now) - endOf(a, now) : a.start - b.start);
  return bars.toSorted((a, b) => rank(a) - rank(b) || within(a, b) || (a.id < b.id ? -1 : 1));
}

// The first gap in `room` that is free all through `slot`, or its bottom if the gaps are in pieces.
function occupy(room, slot) {
  let top = room.top;
  for (const other of room.slots) {
    if (other.end <= slot.start || other.start >= slot.end) continue;
    if (other.top >= top + slot.height - 1e-9) break;
    top = Math.max(top, other.top + other.height);
  }
  slot.top = Math.max(room.top, Math.min(top, room.top + room.height - slot.height));
  room.slots.splice(room.slots.findLastIndex((other) => other.top <= slot.top) + 1, 0, slot);
}

// Returns {bar, top, height} for each stretch of neighbouring lanes that a bar has.
export function layOut({ bars, lanes, now }) {
  const rooms = lanes.map((_, top) => ({ top, height: 1, slots: [] }));
  const pieces = [];
  for (const bar of inOrder(bars, now)) {
    const start = bar.kind === "planned" ? Math.max(bar.start, now) : bar.start;
    for (const [lane, cpus] of bar.seats) {
      const height = Math.min(1, Math.max(cpus, 0.5) / (lanes[lane].ncpus || 1));
      const slot = { start, end: endOf(bar, now), height, slots: [] };
      if (bar.kind === "reserved") slot.queue = bar.queue;
      const reservation = !slot.queue && rooms[lane].slots.find((other) => other.queue === bar.queue);
      occupy(reservation || rooms[lane], slot);
      const last = pieces.at(-1);
      if (last?.bar === bar && Math.abs(last.top + last.height - slot.top) < 1e-9) last.height += height;
      else pieces.push({ bar, top: slot.top, height });
    }
  }
  return pieces;
}
