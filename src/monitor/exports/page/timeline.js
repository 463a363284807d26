// The timeline. A frame costs a search for each pixel of each row in sight, however many spans
// there are. Times are nanoseconds into the window.

// As in html.cpp.
const Flag = { critical: 1, failed: 2, running: 4, waiting: 8 };

// Spans in order of start, none of which overlap.
class Lane {
  constructor(numbers) {
    this.count = numbers.length / 4;
    this.start = new Float64Array(this.count);
    this.end = new Float64Array(this.count);
    this.label = new Uint32Array(this.count);
    this.flags = new Uint8Array(this.count);
    // How many of the spans before each are on the critical path.
    this.criticalBefore = new Uint32Array(this.count + 1);
    for (let index = 0, time = 0; index < this.count; ++index) {
      this.start[index] = time += numbers[4 * index];
      this.end[index] = time + numbers[4 * index + 1];
      this.label[index] = numbers[4 * index + 2];
      this.flags[index] = numbers[4 * index + 3];
      this.criticalBefore[index + 1] = this.criticalBefore[index] + (this.flags[index] & Flag.critical);
    }
  }

  // The first span, from `low` on, that ends after the time.
  after(time, low = 0) {
    for (let high = this.count; low < high;) {
      const middle = (low + high) >> 1;
      if (this.end[middle] > time) high = middle;
      else low = middle + 1;
    }
    return low;
  }
}

class Timeline {
  static rowHeight = 22;
  static axisHeight = 22;
  static shortestView = 100;

  constructor(box) {
    this.box = box;
    this.canvas = box.querySelector("canvas");
    this.rows = report.devices.flatMap((device, index) => [
      { name: `${device.device}  ${device.name}` },
      ...data.rows.filter((row) => row.device === index).flatMap((row) => [
        { name: row.name, lane: new Lane(row.spans) },
        ...(row.steps.length ? [{ name: "kernels", lane: new Lane(row.steps), nested: true }] : []),
      ]),
    ]);
    byId("timeline-height").style.height = `${Timeline.axisHeight + this.rows.length * Timeline.rowHeight}px`;
    this.listen();
    this.show(0, data.duration);
  }

  get gutter() { return Math.min(150, this.box.clientWidth / 4); }
  get pixelsPerTime() { return (this.box.clientWidth - this.gutter) / this.length; }
  timeAt(x) { return this.from + (x - this.gutter) / this.pixelsPerTime; }

  show(from, length) {
    this.length = Math.max(Math.min(length, data.duration), Timeline.shortestView);
    this.from = clamp(from, 0, data.duration - this.length);
    byId("view").textContent = `Showing ${formatTime(this.length / 1e9)} of ${formatTime(data.duration / 1e9)}.`;
    this.redraw();
  }

  zoom(factor, around = this.from + this.length / 2) {
    const length = Math.max(this.length * factor, Timeline.shortestView);
    this.show(around - (around - this.from) * length / this.length, length);
  }

  redraw() {
    this.frame ||= requestAnimationFrame(() => {
      this.frame = 0;
      this.draw();
    });
  }

  listen() {
    const { box, canvas } = this;
    const pan = (pixels) => this.show(this.from + pixels / this.pixelsPerTime, this.length);
    const keys = {
      "+": () => this.zoom(0.5), "=": () => this.zoom(0.5), "-": () => this.zoom(2),
      ArrowLeft: () => pan(-100), ArrowRight: () => pan(100),
    };
    byId("zoom-in").onclick = () => this.zoom(0.25);
    byId("zoom-out").onclick = () => this.zoom(4);
    byId("zoom-all").onclick = () => this.show(0, data.duration);
    box.onkeydown = (event) => event.ctrlKey || event.metaKey || keys[event.key]?.();
    box.onscroll = () => this.redraw();
    new ResizeObserver(() => this.redraw()).observe(box);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.redraw();

    canvas.addEventListener("wheel", (event) => {
      if (event.ctrlKey || event.metaKey) this.zoom(Math.exp(clamp(event.deltaY, -50, 50) / 100), this.timeAt(event.offsetX));
      else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX);
      else return;
      event.preventDefault();
    }, { passive: false });
    let lastX = 0;
    canvas.onpointerdown = (event) => {
      lastX = event.clientX;
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      if (event.buttons) pan(lastX - event.clientX);
      lastX = event.clientX;
      showTip(event, !event.buttons && this.describe(this.find(event)));
    };
    canvas.onpointerleave = (event) => showTip(event, null);
    canvas.ondblclick = (event) => {
      const { lane, index } = this.find(event);
      if (!lane) return;
      const length = lane.end[index] - lane.start[index];
      this.show(lane.start[index] - length / 20, 1.1 * length);
    };
  }

  // The row under the pointer, and the span there or within two pixels.
  find({ offsetX, offsetY }) {
    if (offsetY < Timeline.axisHeight) return {};
    const row = this.rows[Math.floor((offsetY + this.box.scrollTop - Timeline.axisHeight) / Timeline.rowHeight)];
    if (!row?.lane) return {};
    if (offsetX < this.gutter) return { row };
    for (const reach of [0, 2]) {
      const index = row.lane.after(this.timeAt(offsetX - reach));
      if (row.lane.start[index] <= this.timeAt(offsetX + reach)) return { row, lane: row.lane, index };
    }
    return {};
  }

  describe({ row, lane, index }) {
    if (!lane) return row && [row.name];
    const label = data.labels[lane.label[index]];
    const length = lane.end[index] - lane.start[index];
    const flags = lane.flags[index];
    const done = length > 0 && !(flags & (Flag.running | Flag.failed));
    return [
      label.name,
      `${label.type}, ${formatTime(length / 1e9)}, from ${formatTime(lane.start[index] / 1e9)}`,
      done && label.flops && `${formatNumber(label.flops / length)} GFLOP/s`,
      done && label.bytes && `${formatBytes(label.bytes)} at ${formatNumber(label.bytes / length)} GB/s`,
      ...(label.details ?? []).map(({ key, value }) => `${key}: ${value}`),
      flags & Flag.critical && "On the critical path",
      flags & Flag.failed && "Failed",
      flags & Flag.running && "Not ended",
    ];
  }

  draw() {
    const { box, canvas } = this;
    const { rowHeight, axisHeight } = Timeline;
    const [width, height] = [box.clientWidth, box.clientHeight];
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    canvas.style.width = `${width}px`;
    canvas.style.height = `${height}px`;
    const style = getComputedStyle(box);
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "12px system-ui, sans-serif";
    pen.textBaseline = "middle";
    const theme = Object.fromEntries(["paper", "panel", "ink", "quiet", "line", "path", "critical"].map(
      (name) => [name, style.getPropertyValue(`--${name}`)]));
    const brush = {
      theme, width,
      box(colour, x, y, across, down) {
        pen.fillStyle = colour;
        pen.fillRect(x, y, across, down);
      },
      // Shortened to fit, from the front, where the names of a model's nodes are alike.
      text(colour, text, x, y, room = Infinity) {
        const needed = pen.measureText(text).width;
        const kept = Math.floor(text.length * room / needed) - 2;
        if (needed > room && kept < 3) return;
        pen.fillStyle = colour;
        pen.fillText(needed > room ? `\u2026${text.slice(-kept)}` : text, x, y + rowHeight / 2, Math.min(room, width));
      },
    };

    const first = Math.floor(box.scrollTop / rowHeight);
    this.rows.slice(first, first + Math.ceil(height / rowHeight) + 1).forEach((row, index) => {
      const y = axisHeight + (first + index) * rowHeight - box.scrollTop;
      if (!row.lane) {
        brush.box(theme.panel, 0, y, width, rowHeight);
        return brush.text(theme.ink, row.name, 6, y);
      }
      const indent = row.nested ? 26 : 14;
      brush.text(row.nested ? theme.quiet : theme.ink, row.name, indent, y, this.gutter - indent - 6);
      this.drawLane(brush, row.lane, y);
    });
    this.drawAxis(brush);
  }

  drawLane(brush, lane, y) {
    const { from, gutter, pixelsPerTime } = this;
    const { theme, width } = brush;
    const xOf = (time) => gutter + (time - from) * pixelsPerTime;
    let drawnTo = gutter;
    for (let index = lane.after(from); index < lane.count && drawnTo < width;) {
      const left = Math.max(Math.floor(xOf(lane.start[index])), drawnTo);
      if (left >= width) break;
      const right = clamp(Math.floor(xOf(lane.end[index])), left + 1, width);
      // Those that end within the pixels just drawn are passed over.
      const next = lane.after(from + (right - gutter) / pixelsPerTime, index + 1);
      const flags = lane.flags[index];
      const label = data.labels[lane.label[index]];
      const across = right - left - (right - left > 3 ? 1 : 0);
      const [face, ink] = flags & Flag.failed ? [theme.critical, theme.paper]
        : flags & Flag.waiting ? [theme.line, theme.ink] : [colourOf(label.type), "#1b2430"];
      brush.box(face, left, y + 2, across, Timeline.rowHeight - 4);
      if (lane.criticalBefore[next] > lane.criticalBefore[index]) {
        brush.box(theme.path, left, y + Timeline.rowHeight - 4, across, 3);
      }
      if (across > 30) brush.text(ink, label.name, left + 3, y, across - 6);
      [drawnTo, index] = [right, next];
    }
  }

  drawAxis(brush) {
    const { theme, width } = brush;
    brush.box(theme.paper, 0, 0, width, Timeline.axisHeight);
    const step = roundStep(Math.max(110 / this.pixelsPerTime, 1));
    const [size, unit] = timeUnit((this.from + this.length) / 1e9);
    const digits = Math.max(0, -Math.floor(Math.log10(step / 1e9 / size) + 1e-6));
    for (let time = Math.ceil(this.from / step) * step; time < this.from + this.length; time += step) {
      const x = Math.round(this.gutter + (time - this.from) * this.pixelsPerTime);
      brush.box(theme.line, x, 4, 1, Timeline.axisHeight - 4);
      brush.text(theme.quiet, `${(time / 1e9 / size).toFixed(digits)} ${unit}`, x + 4, 0);
    }
  }
}
