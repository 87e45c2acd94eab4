"use strict";
// Text from the model goes into the page through text nodes only. Only what is open or selected is drawn.
const {title, summary, calls, kernels} = JSON.parse(document.getElementById("data").textContent);
const part = id => document.getElementById(id);
const totalMs = kernels.reduce((sum, kernel) => sum + kernel.ms, 0);
const MOST_BOXES = 300, MOST_ENTRIES = 100;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat());
  return element;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// The model

const modules = new Map();
function moduleAt(path) {
  if (!modules.has(path)) {
    const dot = path.lastIndexOf(".");
    const parent = path === "" ? null : moduleAt(path.slice(0, Math.max(dot, 0)));
    const name = path === "" ? "model" : path.slice(dot + 1);
    modules.set(path, {path, name, parent, children: [], calls: [], kernels: [], ms: 0, isOpen: path === ""});
    parent?.children.push(modules.get(path));
  }
  return modules.get(path);
}
const lineage = module => (module ? [...lineage(module.parent), module] : []);
const keyOf = origin => JSON.stringify([origin.operator, origin.module, origin.line]);
const root = moduleAt(""), kernelOf = new Map(), obstacleOf = new Map();

for (const call of calls) {
  for (const module of lineage(moduleAt(call.module))) module.calls.push(call);
}
kernels.forEach((kernel, index) => {
  kernel.colour = `hsl(${(index * 137) % 360} 65% 55%)`;
  for (const origin of kernel.covers) kernelOf.set(keyOf(origin), kernel);
  for (const module of lineage(moduleAt(kernel.module))) module.ms += kernel.ms;
  const involved = [kernel, ...kernel.covers].flatMap(origin => lineage(moduleAt(origin.module)));
  for (const module of new Set(involved)) module.kernels.push(kernel);
});
for (const obstacle of summary.obstacles) {
  for (const place of obstacle.places) obstacleOf.set(keyOf(place), obstacle);
}

const labelOf = call => (call.operator ? call.operator.replace(/^aten\.|\.default$/g, "") : call.input ?? "constant");
const timeOf = ms => `${ms.toFixed(ms < 10 ? 2 : 0)} ms, ${((100 * ms) / totalMs).toFixed(0)}%`;
const shareOf = ms => `--share: ${totalMs ? (100 * ms) / totalMs : 0}%`;

// What is selected lives in the address, so that the browser's back button works.

const state = () => new URLSearchParams(location.hash.slice(1));
const select = (module, more = {}) => { location.hash = new URLSearchParams({module: module.path, ...more}); };
const selectCall = call => select(moduleAt(call.module), {call: calls.indexOf(call)});
const selected = () => modules.get(state().get("module")) ?? root;

// The tree

function branchOf(module) {
  const toggle = () => { module.isOpen = !module.isOpen; drawTree(); };
  const mark = module.children.length === 0 ? "" : module.isOpen ? "▾" : "▸";
  const row = html("div", {class: module === selected() ? "row selected" : "row", style: shareOf(module.ms)},
    html("button", {class: "fold", click: toggle, "aria-label": "Fold or unfold"}, mark),
    html("button", {class: "name", click: () => select(module)}, module.name),
    html("span", {class: "faint"}, totalMs ? timeOf(module.ms) : String(module.calls.length)));
  return html("div", {}, row, module.isOpen ? html("div", {class: "branch"}, module.children.map(branchOf)) : []);
}
const drawTree = () => part("tree").replaceChildren(branchOf(root));

// The graph of one module: a box for each child, for each operator of its own, and for what it reads from outside

function boxesOf(module) {
  const depth = lineage(module).length, boxes = new Map();
  const boxOf = call => {
    const ancestors = lineage(moduleAt(call.module)), isInside = ancestors[depth - 1] === module;
    const child = isInside ? ancestors[depth] : undefined;
    if (!boxes.has(child ?? call)) boxes.set(child ?? call, {child, call, isInside, reads: new Set(), order: boxes.size});
    return boxes.get(child ?? call);
  };
  for (const call of module.calls) {
    const sources = call.reads.map(index => boxOf(calls[index])), box = boxOf(call);
    box.call = call;
    for (const source of sources) if (source !== box) box.reads.add(source);
  }
  return [...boxes.values()];
}

// Each box lies below all that it reads, and as near to its readers as it can. An edge that closes a cycle is ignored.
function rowsOf(boxes) {
  const shown = new Set(boxes), sorted = [];
  const visit = box => {
    if (box.above) return;
    box.above = [];
    for (const source of box.reads) if (shown.has(source)) visit(source);
    box.above = [...box.reads].filter(source => source.row !== undefined);
    box.row = Math.max(-1, ...box.above.map(source => source.row)) + 1;
    sorted.push(box);
  };
  boxes.forEach(visit);
  for (const box of [...sorted].reverse()) {
    if (box.nearestReader !== undefined) box.row = box.nearestReader - 1;
    for (const source of box.above) source.nearestReader = Math.min(source.nearestReader ?? Infinity, box.row);
  }
  const rows = [];
  for (const box of sorted) (rows[box.row] ??= []).push(box);
  return rows.filter(Boolean);
}

const shortened = text => (text.length > 44 ? `${text.slice(0, 43)}…` : text);
const HEIGHT = 42, GAP = 18, PITCH = 70, MARGIN = 60;
const SMALLEST = 0.75; // a wide graph shrinks this far, and then scrolls

function place(rows) {
  for (const box of rows.flat()) {
    box.label = shortened(box.child ? box.child.name : labelOf(box.call));
    box.width = 24 + Math.max(7.5 * box.label.length, 6 * shortened(box.call.type).length);
  }
  const widthOf = row => row.reduce((sum, box) => sum + box.width + GAP, -GAP);
  const width = Math.max(0, ...rows.map(widthOf)) + 2 * MARGIN;
  rows.forEach((row, index) => {
    const pull = box => box.above.reduce((sum, source) => sum + source.x, 0) / box.above.length || width;
    let left = (width - widthOf(row)) / 2;
    for (const box of row.sort((a, b) => pull(a) - pull(b))) {
      Object.assign(box, {x: left + box.width / 2, y: GAP + index * PITCH});
      left += box.width + GAP;
    }
  });
  return {width, height: rows.length * PITCH + GAP};
}

// An edge that passes other rows swings out, so as not to hide behind their boxes.
function edge(from, to) {
  const top = from.y + HEIGHT, middle = (top + to.y) / 2, isLong = Math.abs(to.y - top) > PITCH;
  const swing = isLong ? (from.x > to.x ? 1 : -1) * (Math.max(from.width, to.width) * 0.7 + 40) : 0;
  const [first, second] = isLong ? [top + PITCH / 2, to.y - PITCH / 2] : [middle, middle];
  return svg("path", {class: "edge", d: `M${from.x},${top} C${from.x + swing},${first} ${to.x + swing},${second} ${to.x},${to.y}`});
}

function drawBox(box) {
  const {child, call, width} = box, kernel = child ? undefined : kernelOf.get(keyOf(call));
  const kinds = {
    module: child,
    outside: !box.isInside || (call.input !== null && !call.operator),
    obstacle: (child?.calls ?? [call]).some(each => obstacleOf.has(keyOf(each))),
    selected: !child && call === calls[state().get("call")],
  };
  const share = child && selected().ms ? child.ms / selected().ms : 0;
  return svg("g", {
      class: ["box", ...Object.keys(kinds).filter(kind => kinds[kind])].join(" "),
      transform: `translate(${box.x - width / 2},${box.y})`,
      click: () => (child ? select(child) : selectCall(call)),
    },
    svg("title", {}, `${child?.path ?? call.operator}\n${call.type}`),
    svg("rect", {width, height: HEIGHT, rx: 6}),
    kernel ? svg("rect", {class: "fused", x: 3, y: 5, width: 4, height: HEIGHT - 10, style: `fill: ${kernel.colour}`}) : [],
    svg("rect", {class: "heat", x: 4, y: HEIGHT - 5, width: share * (width - 8), height: 3}),
    svg("text", {x: width / 2, y: 17}, box.label),
    svg("text", {class: "type", x: width / 2, y: 32}, shortened(call.type)));
}

function drawGraph(module) {
  const all = boxesOf(module), wanted = all.findIndex(box => !box.child && box.call === calls[state().get("call")]);
  const page = Number(state().get("page") ?? Math.floor(Math.max(wanted, 0) / MOST_BOXES));
  const boxes = all.slice(page * MOST_BOXES, (page + 1) * MOST_BOXES), size = place(rowsOf(boxes));
  const edges = boxes.flatMap(box => [...box.reads].filter(from => from.x !== undefined).map(from => edge(from, box)));
  const frame = {viewBox: `0 0 ${size.width} ${size.height}`, width: size.width, style: `min-width: ${SMALLEST * size.width}px`};
  part("graph").replaceChildren(svg("svg", frame, edges, boxes.map(drawBox)));
  const chosen = part("graph").querySelector(".selected");
  if (chosen) chosen.scrollIntoView({block: "nearest", inline: "nearest"});
  else part("graph").scrollTo((part("graph").scrollWidth - part("graph").clientWidth) / 2, 0);

  const pages = Array.from({length: Math.ceil(all.length / MOST_BOXES)}, (_, index) => index);
  part("path").replaceChildren(
    ...lineage(module).flatMap(step => [step === root ? "" : " › ", html("button", {click: () => select(step)}, step.name)]),
    ...(pages.length < 2 ? [] : ["    Part", ...pages.flatMap(index =>
      [" ", html(index === page ? "b" : "button", {click: () => select(module, {page: index})}, String(index + 1))])]));
}

// The details

const entry = (text, note = "", attributes = {}) =>
  html(attributes.click ? "button" : "div", {class: "entry", ...attributes}, text, html("span", {class: "faint"}, note));

function section(heading, items, describe) {
  const more = items.length > MOST_ENTRIES ? [entry("", `and ${items.length - MOST_ENTRIES} more`)] : [];
  return items.length === 0 ? [] : [html("h2", {}, heading), ...items.slice(0, MOST_ENTRIES).map(describe), ...more];
}

const kernelEntry = kernel =>
  entry([html("span", {style: `color: ${kernel.colour}`}, "▍"), kernel.name],
    [kernel.module || kernel.line, totalMs ? timeOf(kernel.ms) : ""].filter(Boolean).join(" · "),
    {style: shareOf(kernel.ms), click: () => select(moduleAt(kernel.module))});

const obstacleEntry = obstacle =>
  entry(`${obstacle.operator} × ${obstacle.count}: ${obstacle.reason}`,
    [...new Set(obstacle.places.map(each => each.line))].join(", "),
    {class: "entry fault", click: () => select(moduleAt(obstacle.places[0].module))});

function overview() {
  const typeOf = tensor => `${tensor.dtype}[${tensor.shape.join(", ")}]`;
  const costs = [["FLOPs", summary.flops], ["Peak bytes, less weights", summary.peak_bytes]].filter(cost => cost[1]);
  return [
    ...section("Obstacles", summary.obstacles, obstacleEntry),
    ...section("Inputs", summary.inputs, input => entry(input.name + (input.unused ? " (unused)" : ""), typeOf(input))),
    ...section("Sizes", [...summary.sizes, ...summary.relations], size => entry(size.condition ?? `${size.name}: ${size.words}`)),
    ...section("Outputs", summary.outputs, output => entry(`${output.name}: ${typeOf(output)}`)),
    ...section("Each call", costs, cost => entry(...cost)),
  ];
}

function drawDetails(module) {
  const call = calls[state().get("call")], ifAny = found => (found ? [found] : []);
  const slowestFirst = [...module.kernels].sort((a, b) => b.ms - a.ms);
  part("details").replaceChildren(...(call ? [
    ...section("Operator", [call], () => entry(call.operator || labelOf(call), call.line)),
    ...section("Result", [call.type], type => entry(type)),
    ...section("Weights", call.weights, weight => entry(weight)),
    ...section("Obstacle", ifAny(obstacleOf.get(keyOf(call))), obstacleEntry),
    ...section("Runs in", ifAny(kernelOf.get(keyOf(call))), kernelEntry),
  ] : [
    ...(module === root ? overview() : []),
    ...section(totalMs ? "Kernels, slowest first" : "Kernels", slowestFirst, kernelEntry),
    ...section("Weights", [...new Set(module.calls.flatMap(each => each.weights))], weight => entry(weight)),
  ]));
}

// Search

function search() {
  const words = part("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const has = (...texts) => words.length > 0 && words.every(word => texts.join(" ").toLowerCase().includes(word));
  const found = [
    ...section("Modules", [...modules.values()].filter(module => has(module.path)),
      module => entry(module.path, "", {click: () => select(module)})),
    ...section("Operators", calls.filter(call => has(call.operator, call.input, call.module, call.line, call.type)),
      call => entry(labelOf(call), `${call.module} ${call.line}`, {click: () => selectCall(call)})),
  ];
  part("matches").replaceChildren(...(words.length > 0 && found.length === 0 ? [entry("", "Nothing matches")] : found));
  part("tree").hidden = words.length > 0;
}

function draw() {
  const module = selected();
  for (const step of lineage(module)) step.isOpen = true;
  drawTree();
  drawGraph(module);
  drawDetails(module);
}

document.title = part("title").textContent = title;
part("search").value = state().get("search") ?? "";
part("search").addEventListener("input", search);
addEventListener("hashchange", draw);
draw();
search();
