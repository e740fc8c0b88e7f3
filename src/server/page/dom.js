// Builds and updates elements. Strings only ever become text nodes or attribute values, so text
// that came from an event cannot turn into markup.

/** @typedef {Node | string | false | null | undefined} Child Anything falsy is left out. */
/** @typedef {Record<string, string | number | null | undefined>} Attributes */

/** @type {(id: string) => HTMLElement} */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {(event: Event, selector: string) => HTMLElement | null} The element around an event's target. */
export const within = ({ target }, selector) => (target instanceof Element ? target.closest(selector) : null);

/** @type {() => void} Asks for the page to be drawn again, which main.js does. */
export const redraw = () => void dispatchEvent(new Event("redraw"));

/** @type {(tag: string, attributes?: Attributes, ...children: (Child | Child[])[]) => Element} */
export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children.flat());

/** @type {typeof html} */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children.flat());

/** @type {(element: Element, attributes: Attributes, children: Child[]) => Element} */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) element.setAttribute(name, String(value));
  }
  for (const child of children) if (child) element.append(child);
  return element;
}

/**
 * Makes `parent` show `children` while keeping the nodes that it already has, and with them the
 * reader's focus, selection and scroll position. Nodes pair up by tag and `data-key`, then by
 * order. New nodes may be thrown away, so listeners belong on the document.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function patch(parent, children) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of parent.childNodes) {
    const key = keyOf(node);
    if (!spare.get(key)?.push(node)) spare.set(key, [node]);
  }
  const nodes = children.filter(Boolean).map((child) => {
    const wanted = child instanceof Node ? child : new Text(String(child));
    const kept = spare.get(keyOf(wanted))?.shift();
    if (kept) update(kept, wanted);
    return kept ?? wanted;
  });
  for (const node of [...spare.values()].flat()) node.remove();

  let next = parent.firstChild;
  /** @type {Node | undefined} Read once and only for a move, because reading it forces a layout. */
  let pinned;
  for (const node of nodes) {
    // Moving a node drops the focus and the selection in it, so its siblings make way instead.
    if (node !== next && node.isConnected && node.contains((pinned ??= readersPlace(parent)))) {
      while (next && next !== node) {
        const sibling = next;
        next = next.nextSibling;
        parent.append(sibling);
      }
    }
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @type {(parent: Element) => Node} What has the focus below `parent`, or else where the selection starts. */
function readersPlace(parent) {
  const focused = document.activeElement;
  return focused && parent.contains(focused.parentNode) ? focused : (getSelection()?.anchorNode ?? parent);
}

/** @type {(node: Node) => string} */
const keyOf = (node) =>
  `${node.nodeName} ${node instanceof Element ? (node.getAttribute("data-key") ?? "") : ""}`;

/** @type {(node: Node, wanted: Node) => void} */
function update(node, wanted) {
  if (node.isEqualNode(wanted)) return;
  if (!(node instanceof Element && wanted instanceof Element)) {
    node.nodeValue = wanted.nodeValue;
    return;
  }
  const hasNewValue = node.getAttribute("value") !== wanted.getAttribute("value");
  const isLoading = wanted.ariaBusy === "true";
  const hasSameSubject = wanted.hasAttribute("data-subject") && node.getAttribute("data-subject") === wanted.getAttribute("data-subject");
  // What is being loaded keeps its height, so that the page does not jump.
  if (isLoading && node instanceof HTMLElement) node.style.minHeight ||= `${node.offsetHeight}px`;

  for (const name of node.getAttributeNames()) {
    // Whether a <details> is open is the reader's choice.
    const stays = name === "open" || (name === "style" && isLoading);
    if (!stays && !wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  // While more of the same subject is loaded, the old content stays, and with it the focus.
  if (!(isLoading && hasSameSubject)) patch(node, [...wanted.childNodes]);
  // What the reader has typed or picked stays, until the page itself has a new value for the field.
  if (hasNewValue && (node instanceof HTMLInputElement || node instanceof HTMLSelectElement)) {
    const value = wanted.getAttribute("value") ?? "";
    if (node.value !== value) node.value = value;
  }
}
