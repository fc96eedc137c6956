// Text reaches the page only as text nodes, so a name can never become markup.

export const data = JSON.parse(document.getElementById("data").textContent);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function all(selector, root = document) {
  return [...root.querySelectorAll(selector)];
}

export function swatch(colour) {
  const node = element("i", { className: "swatch" });
  node.style.background = `var(${colour})`;
  return node;
}

export function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

export function onActions(root, actions) {
  for (const button of all("[data-action]", root)) {
    button.addEventListener("click", () => actions[button.dataset.action](button));
  }
}
