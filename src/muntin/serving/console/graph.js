// The plan as boxes in layers, left to right. Text reaches the page only through `element`, and so stays text.

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

const vector = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);

// Each node comes after its inputs in `nodes`.
export function drawGraph(container, nodes) {
  const depths = new Map();
  const boxes = new Map();
  const layers = [];
  for (const { id, kind, label, inputs } of nodes) {
    const depth = Math.max(0, ...inputs.map((input) => depths.get(input) + 1));
    depths.set(id, depth);
    boxes.set(id, element("div", `node ${kind}`, element("small", "", kind), element("code", "", label)));
    (layers[depth] ??= element("div", "layer")).append(boxes.get(id));
  }
  const wires = vector("svg");
  container.replaceChildren(wires, ...layers);
  const connect = () => nodes.flatMap(({ id, inputs }) => inputs.map((input) => wire(boxes.get(input), boxes.get(id))));
  new ResizeObserver(() => wires.replaceChildren(...connect())).observe(container);
}

function wire(from, to) {
  const [x1, y1] = [from.offsetLeft + from.offsetWidth, from.offsetTop + from.offsetHeight / 2];
  const [x2, y2] = [to.offsetLeft, to.offsetTop + to.offsetHeight / 2];
  const middle = (x1 + x2) / 2;
  const path = vector("path");
  path.setAttribute("d", `M${x1} ${y1} C${middle} ${y1} ${middle} ${y2} ${x2} ${y2}`);
  return path;
}
