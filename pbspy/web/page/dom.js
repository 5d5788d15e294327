// Building the page from nodes and text, never from markup.

export const $ = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

// `kind` is a tag and its classes, as in "span.pill.held".
export function h(kind, attributes, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

// Replaces only what differs, so that a refresh keeps the focus, the selection and a click under way.
export function show(parent, ...children) {
  const wanted = [...h("div", {}, ...children).childNodes];
  wanted.forEach((node, at) => {
    const old = parent.childNodes[at];
    if (!old) return parent.append(node);
    if (old.nodeName === "DETAILS" && node.nodeName === "DETAILS") node.open = old.open;
    if (!old.cloneNode().isEqualNode(node.cloneNode())) old.replaceWith(node);
    else if (old.nodeType === Node.ELEMENT_NODE) show(old, ...node.childNodes);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

export const meter = (share) => h("span.meter", {}, h("i", { style: { width: `${Math.round(Math.min(1, share) * 100)}%` } }));

export const swatch = (colour) => h("i.key", { style: { background: colour } });

export const link = (kind, name, text) => h("a", { href: address(kind, name) }, text);

export const address = (kind, name) => `#${new URLSearchParams({ [kind]: name })}`;

// Buttons of which one is pressed. Returns a function that sets their captions.
export function tabs(parent, names, onChoice) {
  const buttons = names.map((name, at) => h("button", { "aria-pressed": at === 0 }, name));
  buttons.forEach((button, at) => {
    button.onclick = () => {
      for (const each of buttons) each.setAttribute("aria-pressed", each === button);
      onChoice(names[at]);
    };
  });
  parent.append(...buttons);
  return (caption) => buttons.forEach((button, at) => show(button, caption(names[at])));
}

// A canvas with a tooltip. `paint` draws it and returns the boxes that can be pointed at, the topmost last.
export function picture(canvas, paint, describe) {
  let boxes = [];
  const boxAt = ({ offsetX: x, offsetY: y }) =>
    boxes.findLast((box) => x >= box.x && x <= box.x + box.width && y >= box.y && y <= box.y + box.height);

  function draw() {
    const { clientWidth: width, clientHeight: height } = canvas;
    if (!width) return;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext("2d");
    const style = getComputedStyle(canvas);
    const names = ["card", "line", "track", "text", "dim", "accent", "warn", "bad", "reserved"];
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `11px ${style.fontFamily}`;
    pen.textBaseline = "middle";
    boxes = paint(pen, width, height, Object.fromEntries(names.map((n) => [n, style.getPropertyValue(`--${n}`)])));
  }

  canvas.onmousemove = (event) => {
    const box = boxAt(event);
    const tip = $("tip");
    tip.hidden = !box;
    canvas.style.cursor = box ? "pointer" : "";
    if (!box) return;
    show(tip, present(describe(box)).map((line) => h("div", {}, line)));
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${event.clientY + 16}px`;
  };
  canvas.onmouseleave = () => ($("tip").hidden = true);
  canvas.onclick = (event) => (location.hash = boxAt(event)?.address ?? location.hash);
  new ResizeObserver(draw).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  return draw;
}
