// The run's data, and the small elements of which the page is built.

const data = JSON.parse(document.getElementById("data").textContent);
const every = data.sections.flatMap((section) => section.groups.flat());
const $ = (selector) => document.querySelector(selector);
const number = (count) => count.toLocaleString("en");
const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

// Children that are strings become text nodes, which is what keeps a kernel's words from being markup.
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}
const html = (tag, attributes = {}, ...children) =>
  build(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const block = (...content) => html("pre", { tabindex: 0 }, ...content);
const titled = (title, content) =>
  content?.length === 0 || !content ? [] : [html("h3", {}, title), content].flat();

// A sentence of ours, in which backticks quote names.
const prose = (text) =>
  text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? html("code", {}, part) : part));

function button(label, action) {
  const element = html("button", { type: "button" }, label);
  element.addEventListener("click", () => action(element));
  return element;
}

// The body is built when it is first opened, so that thousands of findings cost nothing.
function disclosure(attributes, summary, body) {
  const element = html("details", attributes, html("summary", {}, summary));
  element.addEventListener("toggle", () => element.append(body()), { once: true });
  return element;
}

function copyButton(name, text) {
  return button(`Copy ${name}`, async (element) => {
    try {
      await navigator.clipboard.writeText(text);
    } catch {
      // A page from a file, or over plain HTTP, may not be given the clipboard.
      const field = document.body.appendChild(html("textarea", {}, text));
      field.select();
      document.execCommand("copy");
      field.remove();
      element.focus();
    }
    element.textContent = "Copied";
    setTimeout(() => (element.textContent = `Copy ${name}`), 1500);
  });
}
