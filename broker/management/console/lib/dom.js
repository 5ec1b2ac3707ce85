// Pages describe what they want with `h`, and `render` changes only what differs. So focus, selection, scrolling and
// half-typed fields outlive an update. A string can only ever become text or an attribute's value: nothing parses HTML.

const SVG = "http://www.w3.org/2000/svg";
const TEXT = "#text";
const described = new WeakMap();

/** `h("a.quiet", {href}, "text")`. The properties may be left out. Children may be nested lists, null or false. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const props = rest[0]?.constructor === Object ? { ...rest.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return new Description(tag, props, rest);
}

class Description {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

export function render(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, children);
  // An element loses the focus when its row moves.
  if (focused?.isConnected && document.activeElement === document.body) focused.focus({ preventScroll: true });
}

/** A child is known by its key, or else by its place, which absent siblings do not change. */
function identify(children, prefix, found) {
  children.forEach((child, place) => {
    if (Array.isArray(child)) return identify(child, `${prefix}${place}.`, found);
    if (child == null || child === false || child === "") return;
    const wanted = child instanceof Description ? child : new Description(TEXT, { data: String(child) }, []);
    const id = `${prefix}${wanted.tag}:${wanted.props.key ?? place}`;
    found.set(found.has(id) ? `${id}:${place}` : id, wanted);
  });
  return found;
}

function patchChildren(parent, children) {
  const wanted = identify(children, "", new Map());
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const id = described.get(node)?.id;
    if (wanted.has(id)) kept.set(id, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [id, description] of wanted) {
    const node = kept.get(id) ?? create(parent, description.tag);
    patch(node, id, description);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function create(parent, tag) {
  if (tag === TEXT) return document.createTextNode("");
  return tag === "svg" || parent.namespaceURI === SVG
    ? document.createElementNS(SVG, tag)
    : document.createElement(tag);
}

function patch(node, id, { tag, props, children }) {
  const before = described.get(node)?.props ?? {};
  described.set(node, { id, props });
  if (tag === TEXT) {
    if (props.data !== before.data) node.data = props.data;
    return;
  }
  patchChildren(node, children); // First, as a select needs its options before its value.
  for (const name of Object.keys({ ...before, ...props })) {
    if (props[name] !== before[name]) setProperty(node, name, props[name]);
  }
}

function setProperty(node, name, value) {
  if (name === "key") return;
  if (name.startsWith("on")) node[name] = value;
  else if (name.startsWith("--"))
    node.style.setProperty(name, value); // The security policy forbids a style attribute.
  else if (name === "value" && node.matches("select, textarea, input:not([type=radio])")) {
    if (node !== document.activeElement) node.value = value ?? "";
  } else if (value == null || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : value);
}
