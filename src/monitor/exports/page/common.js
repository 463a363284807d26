// What the parts of the page share. Recorded text only ever enters the page as text nodes.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const report = data.report;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const formatCount = (count) => count.toLocaleString("en");
const formatNumber = (value) => Number(value.toPrecision(3)).toLocaleString("en", { maximumFractionDigits: 9 });
const formatShare = (part) => `${(100 * part).toFixed(part > 0 && part < 0.0995 ? 1 : 0)}%`;

const timeUnit = (seconds) =>
  [[1, "s"], [1e-3, "ms"], [1e-6, "\u00b5s"]].find(([size]) => seconds >= size) ?? [1e-9, "ns"];

function formatTime(seconds) {
  const [size, unit] = timeUnit(seconds);
  return seconds === 0 ? "0" : `${formatNumber(seconds / size)} ${unit}`;
}

function formatBytes(bytes) {
  const power = clamp(Math.floor(Math.log2(bytes) / 10), 0, 4);
  return `${formatNumber(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

// The smallest of 1, 2 and 5 times a power of ten that is at least this.
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].find((factor) => factor * power >= least) * power;
}

// The types with the most time each get a colour, the easiest to tell apart first. The rest share one.
const otherColour = "#d9b39a";
const typeColours = (() => {
  const palette = ["#8fbce6", "#f5b971", "#8fd0a4", "#c7a6e0", "#e8d774", "#7fd3d6", "#eaaec4",
                   "#b5cf7a", "#a9b0ee"];
  const finished = report.devices.flatMap((device) => device.types).sort((a, b) => b.total - a.total);
  const types = new Set([...finished, ...data.labels].map(({ type }) => type));
  types.delete("wait");
  return new Map([...types].map((type, index) => [type, palette[index] ?? otherColour]));
})();
const colourOf = (type) => typeColours.get(type) ?? otherColour;

// Shows the lines beside the pointer, or hides the tip if there are none.
function showTip(event, lines) {
  const tip = byId("tip");
  tip.hidden = !lines;
  if (!lines) return;
  tip.textContent = lines.filter(Boolean).join("\n");
  tip.style.left = tip.style.top = "0";
  const above = event.clientY + tip.offsetHeight + 16 > innerHeight;
  tip.style.left = `${clamp(event.clientX + 12, 0, innerWidth - tip.offsetWidth - 24)}px`;
  tip.style.top = `${event.clientY + (above ? -tip.offsetHeight - 8 : 16)}px`;
}
