// Builds elements and patches them into the document. All text enters as text nodes.

const SVG = "http://www.w3.org/2000/svg";
// Control characters, and those that change the direction of the text after them.
const INVISIBLE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/g;

const spellOut = (character) =>
  `<U+${character.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}>`;

// So that `condition && child` can stand in a list of children.
const present = (value) => value !== null && value !== undefined && value !== false;

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (present(value)) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity).filter(present)) {
    node.append(child instanceof Node ? child : String(child).replace(INVISIBLE, spellOut));
  }
  return node;
}

export const html = (tag, attributes, ...children) =>
  build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  build(document.createElementNS(SVG, tag), attributes, children);

// Gives `parent` these children, but keeps the nodes that it has wherever it can, so that focus,
// selections and typing survive a refresh. A node with `data-key` is followed when it moves.
export function show(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, html("div", {}, children));
  if (focused === document.activeElement) return;
  // Moving a node takes its focus away.
  (focused.isConnected ? focused : parent).focus({ preventScroll: true });
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function patchChildren(parent, model) {
  const spare = new Map();
  for (const node of parent.childNodes) {
    if (!spare.has(identity(node))) spare.set(identity(node), []);
    spare.get(identity(node)).push(node);
  }
  const wanted = [...model.childNodes].map((next) => {
    const old = spare.get(identity(next))?.shift();
    return old ? patch(old, next) : next;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let position = parent.firstChild;
  for (const node of wanted) {
    if (node === position) position = node.nextSibling;
    else parent.insertBefore(node, position);
  }
}

function patch(old, next) {
  if (old.isEqualNode(next)) return old;
  if (old instanceof Text) {
    old.data = next.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, next);
  return old;
}
