// Each device's charts: utilisation and memory over time, and its roofline.

class Chart {
  static plot = { left: 58, right: 408, top: 10, bottom: 160 };

  // The two functions take a value to its place along an axis, from 0 to 1.
  constructor(title, note, across, up) {
    const { left, right, top, bottom } = Chart.plot;
    this.x = (value) => left + across(value) * (right - left);
    this.y = (value) => bottom - up(value) * (bottom - top);
    this.drawing = svg("svg", { viewBox: "0 0 430 184", role: "img", "aria-label": title });
    this.element = html("div", {}, html("h3", {}, title), html("p", { class: "quiet" }, note), this.drawing);
  }

  add(tag, attributes, ...children) {
    return this.drawing.appendChild(svg(tag, attributes, ...children));
  }

  ticksUp(values, format) {
    const { left, right } = Chart.plot;
    for (const value of values) {
      const y = this.y(value);
      this.add("line", { class: "grid", x1: left, x2: right, y1: y, y2: y });
      this.add("text", { x: left - 6, y: y + 4, "text-anchor": "end" }, format(value));
    }
  }

  ticksAcross(values, format) {
    const { bottom } = Chart.plot;
    for (const value of values) {
      const x = this.x(value);
      this.add("line", { class: "grid", x1: x, x2: x, y1: bottom, y2: bottom + 4 });
      this.add("text", { x, y: bottom + 16, "text-anchor": "middle" }, format(value));
    }
  }
}

const multiples = (step, highest) =>
  Array.from({ length: Math.floor(highest / step) + 1 }, (_, index) => index * step);

// `layers` pairs a style with the values of equal parts of the window.
function chartOverTime(title, note, highest, format, layers) {
  const duration = Math.max(data.duration, 1) / 1e9;
  const chart = new Chart(title, note, (time) => time / duration, (value) => value / highest);
  chart.ticksUp(multiples(highest / 4, highest), format);
  chart.ticksAcross(multiples(roundStep(duration / 5), duration), formatTime);
  for (const [style, values] of layers) {
    const steps = values.map((value, index) =>
      `V${chart.y(value ?? 0)}H${chart.x(duration * (index + 1) / values.length)}`);
    chart.add("path", { class: style, d: `M${chart.x(0)},${chart.y(0)}${steps.join("")}V${chart.y(0)}Z` });
  }
  return chart.element;
}

function utilisationChart(device, series) {
  return chartOverTime(`Utilisation of ${device.device}`, "The share of the time with work running",
    1, formatShare, [["area", series.busy]]);
}

function memoryChart(device, series) {
  const highest = 2 ** Math.ceil(Math.log2(Math.max(1024, ...series.reserved, ...series.used)));
  return chartOverTime(`Memory of ${device.device}`, "Its pool: in use (solid) and reserved (pale)",
    highest, formatBytes, [["behind", series.reserved], ["area", series.used]]);
}

function rooflineChart(device) {
  const title = `Roofline of ${device.device}`;
  const points = report.operators
    .filter((each) => each.device === device.device && each.flops > 0 && each.bytes > 0 && each.total > 0)
    .map((each) => ({ ...each, intensity: each.flops / each.bytes, rate: each.flops / each.total / 1e9 }));
  if (points.length === 0) {
    return html("div", {}, html("h3", {}, title), html("p", { class: "quiet" }, "No work with known arithmetic and bytes ran here."));
  }
  const { peak_gigaflops: flops, peak_gigabytes_per_second: bytes } = device;
  const hasRoof = flops && bytes;
  const decades = (values) => {
    const low = Math.floor(Math.log10(Math.min(...values)));
    const high = Math.floor(Math.log10(Math.max(...values))) + 1;
    const ticks = multiples(Math.ceil((high - low) / 5), high - low).map((power) => 10 ** (low + power));
    return { low: 10 ** low, high: 10 ** high, ticks, place: (value) => (Math.log10(value) - low) / (high - low) };
  };
  const across = decades([...points.map((point) => point.intensity), ...(hasRoof ? [flops / bytes / 2, flops / bytes] : [])]);
  const up = decades([...points.map((point) => point.rate), ...(hasRoof ? [across.low * bytes, flops] : [])]);
  const chart = new Chart(title, `GFLOP/s against FLOPs per byte${hasRoof ? ", and its peak" : ""}`, across.place, up.place);
  chart.ticksUp(up.ticks, formatNumber);
  chart.ticksAcross(across.ticks, formatNumber);
  if (hasRoof) {
    const corners = [[across.low, across.low * bytes], [flops / bytes, flops], [across.high, flops]];
    chart.add("polyline", { class: "roof", points: corners.map(([x, y]) => [chart.x(x), chart.y(y)]).join(" ") });
  }
  for (const point of points) {
    const dot = chart.add("circle", {
      cx: chart.x(point.intensity), cy: chart.y(point.rate), fill: colourOf(point.type),
      r: 2.5 + 5 * Math.sqrt(point.total / points[0].total),
    });
    dot.onpointermove = (event) => showTip(event, [
      point.name, `${point.type}, ${formatTime(point.total)} in all`,
      `${formatNumber(point.rate)} GFLOP/s at ${formatNumber(point.intensity)} FLOPs per byte`]);
    dot.onpointerleave = (event) => showTip(event, null);
  }
  if (hasRoof && points.some((point) => point.rate > 1.1 * Math.min(flops, point.intensity * bytes))) {
    chart.element.append(html("p", { class: "quiet" },
      "Work passes the line if its data is in a cache, or its algorithm saves arithmetic."));
  }
  return chart.element;
}
