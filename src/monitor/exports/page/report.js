// The verdict and the tables, and the putting together of the page.

class SortableTable {
  // A column is [title, value of an item, format]. One with no format is text.
  constructor(table, columns, items, sortedBy) {
    Object.assign(this, { columns, items, sortedBy, descending: true, filter: "" });
    this.heads = columns.map(([title, , format], index) => {
      const button = html("button", {}, title);
      button.onclick = () => {
        this.descending = index === this.sortedBy ? !this.descending : Boolean(format);
        this.sortedBy = index;
        this.draw();
      };
      return html("th", { class: format ? "" : "text" }, button);
    });
    this.body = html("tbody", {});
    table.append(html("thead", {}, html("tr", {}, ...this.heads)), this.body);
    this.draw();
  }

  draw() {
    const { columns, sortedBy, descending, filter } = this;
    this.heads.forEach((head, index) =>
      head.setAttribute("aria-sort", index !== sortedBy ? "none" : descending ? "descending" : "ascending"));
    const rows = this.items.map((item) => columns.map(([, value]) => value(item)))
      .filter((row) => row.some((cell) => typeof cell === "string" && cell.toLowerCase().includes(filter)));
    const compare = columns[sortedBy]?.[2] ? (a, b) => (a ?? -1) - (b ?? -1)
      : new Intl.Collator("en", { numeric: true }).compare;
    if (sortedBy !== undefined) rows.sort((a, b) => (descending ? -1 : 1) * compare(a[sortedBy], b[sortedBy]));
    this.body.replaceChildren(...rows.map((row) => html("tr", {}, ...row.map((cell, index) => {
      const format = columns[index][2];
      return format ? html("td", {}, cell === undefined ? "\u2013" : format(cell))
        : html("td", { class: "text", title: cell }, cell);
    }))));
  }
}

function showVerdict() {
  byId("verdict").textContent = report.verdict;
  const dropped = report.dropped_events ? `, after ${formatCount(report.dropped_events)} that were dropped` : "";
  byId("record").textContent = `of ${formatTime(report.window)}: ${formatCount(report.events)} events${dropped}`;
  const words = (name) => name.replaceAll("_", " ");
  for (const finding of report.findings) {
    const evidence = Object.entries(finding.evidence).map(([name, value]) =>
      `${words(name)} ${Number.isInteger(value) ? formatCount(value) : formatNumber(value ?? NaN)}`);
    byId("findings").append(html("div", { class: `finding ${finding.severity}` },
      html("h3", {}, `${finding.severity}: ${words(finding.kind)}` +
        (finding.saving ? `, saves at most ${formatTime(finding.saving)} (${formatShare(finding.gain)})` : "")),
      html("p", {}, `${finding.message} ${finding.advice}`),
      html("p", { class: "quiet" }, evidence.join(" \u00b7 "))));
  }
  const path = report.critical_path;
  if (path.operations) {
    byId("path").textContent = `Critical path: ${formatCount(path.operations)} operations over ` +
      `${formatTime(path.duration)}, of which ${formatTime(path.duration - path.busy)} is gaps`;
  }
}

function showRuns() {
  const device = report.devices.length > 1 ? [["Device", (each) => each.device]] : [];
  const timed = ({ counts }) => counts.succeeded + counts.missed_deadline > 0;
  const columns = [
    ...device,
    ["Runs", (each) => Object.values(each.counts).reduce((sum, count) => sum + count), formatCount],
    ["Late", (each) => each.counts.missed_deadline, formatCount],
    ["Failed", (each) => each.counts.failed, formatCount],
    ["Cancelled", (each) => each.counts.cancelled, formatCount],
    ...["p50", "p95", "p99", "max"].map((key) =>
      [key, (each) => (timed(each) ? each.latency[key] : undefined), formatTime]),
  ];
  byId("runs").hidden = report.runs_by_name.length === 0;
  new SortableTable(byId("runs-by-name"), [["Name", (each) => each.name], ...columns], report.runs_by_name);
  new SortableTable(byId("runs-by-stream"), [["Stream", (each) => each.name], ...columns], report.runs_by_stream);

  byId("late").hidden = report.missed_deadlines.length === 0;
  new SortableTable(byId("misses"), [
    ["Name", (each) => each.name],
    ["Stream", (each) => each.stream],
    ...device,
    ["Allowed", (each) => each.allowed, formatTime],
    ["Ended after", (each) => each.latency, formatTime],
    ["Lost", (each) => each.delay, formatTime],
    ["To", (each) => each.words],
  ], report.missed_deadlines.map((miss, index) => ({ ...miss, words: data.delays[index] })));
}

function showLegend() {
  const entry = (colour, text, shape = "") => html("li", { title: text },
    html("span", { class: `swatch ${shape}`, style: `background: ${colour}` }), text);
  const own = [...typeColours].filter(([, colour]) => colour !== otherColour);
  byId("legend").append(
    ...own.map(([type, colour]) => entry(colour, type)),
    ...(own.length < typeColours.size ? [entry(otherColour, "other types")] : []),
    entry("var(--line)", "waiting"),
    entry("var(--critical)", "failed or stopped"),
    entry("var(--path)", "critical path", "line"));
}

function showDevices() {
  const { devices } = report;
  new SortableTable(byId("devices"), [
    ["Device", (each) => each.device],
    ["Busy", (each) => each.utilization, formatShare],
    ["Operations", (each) => each.operations, formatCount],
    ["Failed", (each) => each.failed || undefined, formatCount],
    ["Median queue wait", (each) => each.queue_wait.p50, formatTime],
    ["Copying", (each) => each.transfer_share, formatShare],
    ["GFLOP/s", (each) => each.gigaflops, formatNumber],
    ["Peak GFLOP/s", (each) => each.peak_gigaflops, formatNumber],
    ["GB/s", (each) => each.gigabytes_per_second, formatNumber],
    ["Peak GB/s", (each) => each.peak_gigabytes_per_second, formatNumber],
    ["Pool peak", (each) => each.peak_bytes_in_use, formatBytes],
    ["\u00b0C", (each) => each.temperature_celsius, formatNumber],
    ["Watts", (each) => each.power_watts, formatNumber],
  ].filter(([, value]) => devices.some((each) => value(each) !== undefined)), devices);
  if (devices.length > 1) {
    byId("across").textContent = `Balance ${formatShare(report.balance)}. Scaling efficiency ` +
      `${formatShare(report.scaling_efficiency)}. Time spent waiting on each other: ${formatTime(report.waiting_on_each_other)}.`;
  }
  for (const { device } of devices.filter((each) => each.peaks_contended)) {
    byId("across").append(` The peaks of ${device} were measured while it was busy, so they may be too low.`);
  }
  data.series.forEach((series, index) => byId("charts").append(
    utilisationChart(devices[index], series), rooflineChart(devices[index]), memoryChart(devices[index], series)));
}

function showOperators() {
  const rate = (amount, seconds) => (amount && seconds ? amount / seconds / 1e9 : undefined);
  const table = new SortableTable(byId("operators"), [
    ["Name", (each) => each.name],
    ["Type", (each) => each.type],
    ["Total", (each) => each.total, formatTime],
    ["Share", (each) => each.share || undefined, formatShare],
    ["Count", (each) => each.count, formatCount],
    ["Mean", (each) => each.total / each.count, formatTime],
    ["Longest", (each) => each.max, formatTime],
    ["GFLOP/s", (each) => rate(each.flops, each.total), formatNumber],
    ["GB/s", (each) => rate(each.bytes, each.total), formatNumber],
    ["Device", (each) => each.device],
    ["Kernel", (each) => each.kernel],
  ], report.operators, 2);
  byId("filter").oninput = (event) => {
    table.filter = event.target.value.toLowerCase();
    table.draw();
  };
}

function showTypes() {
  const mostTypes = 1000;
  new SortableTable(byId("types"), [
    ["Type", (each) => each.type],
    ["Device", (each) => each.device],
    ["Total", (each) => each.total, formatTime],
    ["Count", (each) => each.count, formatCount],
    ...["p50", "p95", "p99", "max"].map((key) => [key, (each) => each.latency[key], formatTime]),
  ], report.devices.flatMap(({ device, types }) => types.slice(0, mostTypes).map((type) => ({ device, ...type }))), 2);
}

showVerdict();
showRuns();
const timeline = new Timeline(byId("timeline"));
showLegend();
showDevices();
showOperators();
showTypes();
