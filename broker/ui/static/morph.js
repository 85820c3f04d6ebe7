// Makes the page match a newer rendering of it, and leaves alone what the user is doing: focus, typed text,
// a selection, an opened section, or output that they have scrolled back in.

const hasSelection = (node) => !getSelection().isCollapsed && getSelection().containsNode(node, true);
const followedTo = new WeakMap();
const isScrolledBack = (pane) =>
  pane.scrollTop < Math.min(followedTo.get(pane), pane.scrollHeight - pane.clientHeight) - 8;
const keyOf = (element) => element.id || `${element.nodeName}.${element.classList[0]}`;
const isBeingRead = (list) =>
  list.querySelector("details[open], :focus-visible") || hasSelection(list) || list.getBoundingClientRect().top < 0;

export const isFollowed = (pane) => followedTo.has(pane);

export function follow(pane) {
  pane.scrollTop = pane.scrollHeight;
  followedTo.set(pane, pane.scrollTop);
}

// Returns whether a list that the user is reading has newer rows. With `force`, it gets them.
export function morph(element, wanted, force = false) {
  if (element.matches("input, .newer")) return false;
  if (element.matches("[data-holds]") && !force && isBeingRead(element)) {
    return element.firstElementChild.id !== wanted.firstElementChild.id;
  }
  if (element.matches(".output") && (isScrolledBack(element) || hasSelection(element))) {
    element.classList.toggle("behind", element.textContent !== wanted.textContent);
    return false;
  }
  if (element.matches(".lazy")) {
    if (element.dataset.src !== wanted.dataset.src && !hasSelection(element)) {
      element.dataset.src = wanted.dataset.src;
      delete element.dataset.filled;
    }
    return false;
  }
  for (const name of new Set([...element.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === "open" || name === "aria-disabled" || value === element.getAttribute(name)) continue;
    if (value === null) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
  const isHeld = morphChildren(element, wanted, force);
  if (element.matches(".output")) follow(element);
  return isHeld;
}

function morphChildren(element, wanted, force) {
  const unused = new Map();
  for (const child of element.children) unused.set(keyOf(child), [...(unused.get(keyOf(child)) ?? []), child]);
  const pairs = [...wanted.childNodes].map((node) => [node, node instanceof Element && unused.get(keyOf(node))?.shift()]);
  for (const child of [...unused.values()].flat()) child.remove();
  let [at, isHeld] = [element.firstChild, false];
  const dropText = () => {
    while (at instanceof Text) {
      const text = at;
      at = at.nextSibling;
      text.remove();
    }
  };
  for (const [node, match] of pairs) {
    if (match) {
      dropText();
      if (match === at) at = at.nextSibling;
      else element.insertBefore(match, at);
      isHeld = morph(match, node, force) || isHeld;
    } else if (node instanceof Text && at instanceof Text) {
      if (at.data !== node.data && !hasSelection(at)) at.data = node.data;
      at = at.nextSibling;
    } else {
      element.insertBefore(node, at);
    }
  }
  dropText();
  return isHeld;
}
