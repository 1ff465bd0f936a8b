// The canvas: data, curves, bands and squares above, and residuals below.

import { drawGaps, drawOverlays, drawSpan, overlaidValues } from "./overlays.js";
import { extent, makeScale } from "./scales.js";

const MOST_SQUARES = 2000;
const MOST_OUTLINES = 300;
const CROWD = 400; // More points would hide the curve, so it goes over them.
const NUMBER = { kind: "number" };

export const darkScheme = matchMedia("(prefers-color-scheme: dark)");
const palettes = new Map();

/** Read once for each scheme, since that makes the browser work out every style. */
export function palette() {
  if (!palettes.has(darkScheme.matches)) palettes.set(darkScheme.matches, readPalette());
  return palettes.get(darkScheme.matches);
}

function readPalette() {
  const style = getComputedStyle(document.documentElement);
  const read = (name) => style.getPropertyValue(`--${name}`).trim();
  const names = ["ink", "quiet", "line", "grid", "square", "card", "bad"];
  const series = read("series").split(" ");
  return { ...Object.fromEntries(names.map((n) => [n, read(n)])), series: (k) => series[k % series.length], font: getComputedStyle(document.body).fontFamily };
}

export class Chart {
  constructor(canvas) {
    this.canvas = canvas;
    this.pen = canvas.getContext("2d");
  }

  /** `view` has the picture, a trial's curves if any, the rows left out, the switches, and what the pointer marks. */
  draw(view) {
    const { canvas, pen } = this;
    const [width, height, ratio] = [canvas.clientWidth, canvas.clientHeight, devicePixelRatio];
    if (canvas.width !== Math.round(width * ratio) || canvas.height !== Math.round(height * ratio)) {
      [canvas.width, canvas.height] = [Math.round(width * ratio), Math.round(height * ratio)];
    }
    pen.setTransform(ratio, 0, 0, ratio, 0, 0);
    pen.clearRect(0, 0, width, height);
    this.view = view;
    if (!view.picture) return;
    this.colours = palette();
    pen.font = `12px ${this.colours.font}`;
    this.layOut(width, height);

    const { picture } = view;
    const model = view.trial ?? picture;
    this.ys = model.y ?? picture.y; // Points that are moved to the other predictors' medians follow a trial.
    this.axes(this.top, this.y, picture.yAxis.label, !picture.fitted);
    this.within(this.top, () => {
      const layers = [() => picture.fitted && this.curves(model), () => this.points(this.y, (i) => this.ys[i], picture.sigma)];
      if (view.span) drawSpan(this, this.top, view.span);
      if (picture.fitted) this.backdrop(model);
      if (view.others && model.overlays && !view.stale) drawOverlays(this, model.overlays, picture.grid);
      if (picture.gaps) drawGaps(this, picture.gaps);
      for (const { x, y } of model.outline ?? picture.outline ?? []) this.stroke(this.colours.series(0), 2.2, view.stale ? 0.3 : 1, () => this.trace(x, y));
      for (const paint of picture.x.length > CROWD ? layers.reverse() : layers) paint();
      for (const [x, y] of view.marks) this.stroke(this.colours.ink, 1.5, 1, () => pen.arc(this.x(x), this.y(y), 4, 0, 2 * Math.PI));
    });
    if (!picture.fitted) return;
    this.axes(this.bottom, this.residual, "origin" in picture.yAxis ? "residual, days" : "residual", true);
    this.within(this.bottom, () => {
      this.stroke(this.colours.quiet, 1, 1, () => this.segment(this.top.left, this.residual(0), this.top.right, this.residual(0)));
      if (view.span) drawSpan(this, this.bottom, view.span);
      this.points(this.residual, (i) => this.ys[i] - model.fitted[i]);
    });
  }

  /** The upper panel's scales follow the optimum and not the trial, so that only the curve moves with a slider. */
  layOut(width, height) {
    const { picture, trial, logX, logY, bands, others } = this.view;
    const floor = height - 42;
    const split = picture.fitted ? floor - Math.max(height < 330 ? 48 : 70, 0.21 * height) : floor + 14;
    const range = extent(picture.y, ...(others ? overlaidValues(picture) : []));
    const room = 0.3 * (range.high - range.low);
    const around = extent(picture.y, [range.low, range.high], ...[picture.curve, bands && picture.prediction].filter(Boolean));
    const hasZero = range.low === 0;
    Object.assign(range, { low: Math.max(around.low, range.low - room), high: Math.min(around.high, range.high + room) });
    if (logY) range.low = hasZero ? 0 : range.least;
    const xRange = extent(picture.x, picture.gaps ?? []);
    if (picture.isotropic && !logX && !logY) equalise(xRange, width - 60, range, split - 20);
    this.y = makeScale(range, picture.yAxis, logY, split - 14, 6, Math.max(3, split / 60));

    const misses = (model) => model?.fitted?.map((value, i) => (this.isOut(i) ? 0 : (model.y ?? picture.y)[i] - value)) ?? [];
    const { low, high } = extent(misses(picture), misses(trial));
    const reach = 1.15 * Math.max(-low, high, 1e-9 * (range.high - range.low));
    this.residual = makeScale({ low: -reach, high: reach }, NUMBER, false, floor, split, 4.2);

    const labels = [...this.y.ticks, ...this.residual.ticks].map(({ label }) => this.pen.measureText(label).width);
    const [left, right] = [trial ? this.top.left : Math.max(...labels, 26) + 28, width - 6];
    const xAxis = { ...picture.xAxis, padded: Boolean(picture.xAxis.levels) };
    const digits = Math.log10(Math.max(-xRange.low, xRange.high) / (xRange.high - xRange.low));
    this.x = makeScale(xRange, xAxis, logX, left, right, Math.max(3, width / (digits > 4 ? 150 : 90)));
    this.top = { left, right, top: 6, bottom: split - 14 };
    this.bottom = { left, right, top: split, bottom: floor };
  }

  /** Whether a point has no part in the fit, by choice or otherwise. */
  isOut(i) {
    const { picture, excluded } = this.view;
    return Boolean(picture.unfitted?.[i]) || excluded.has(picture.rows[i]);
  }

  axes(box, scale, title, labelled) {
    const { pen, colours, x } = this;
    this.stroke(colours.grid, 1, 1, () => {
      for (const { value } of scale.ticks) this.segment(box.left, crisp(scale(value)), box.right, crisp(scale(value)));
      for (const { value } of x.ticks) this.segment(crisp(x(value)), box.top, crisp(x(value)), box.bottom);
    });
    this.stroke(colours.line, 1, 1, () => pen.rect(crisp(box.left), crisp(box.top), Math.round(box.right - box.left), Math.round(box.bottom - box.top)));
    this.stroke(colours.quiet, 1.2, 1, () => {
      for (const shift of [-2, 2]) { // The break between zero and the logarithmic part.
        if (x.gap) this.segment(x.gap + shift - 2, box.bottom + 5, x.gap + shift + 2, box.bottom - 5);
        if (scale.gap) this.segment(box.left - 5, scale.gap + shift + 2, box.left + 5, scale.gap + shift - 2);
      }
    });
    Object.assign(pen, { fillStyle: colours.quiet, textAlign: "right", textBaseline: "middle" });
    for (const { value, label } of scale.ticks) pen.fillText(label, box.left - 7, scale(value));
    pen.textAlign = "center";
    for (const { value, label } of labelled ? x.ticks : []) {
      pen.fillText(label, Math.min(x(value), box.right + 6 - pen.measureText(label).width / 2), box.bottom + 13);
    }
    pen.save();
    Object.assign(pen, { fillStyle: colours.ink, font: `13px ${colours.font}` });
    if (labelled) pen.fillText(this.view.picture.xAxis.label, (box.left + box.right) / 2, box.bottom + 33, box.right - box.left);
    pen.rotate(-Math.PI / 2);
    pen.fillText(title, -(box.top + box.bottom) / 2, 8, box.bottom - box.top);
    pen.restore();
  }

  /** How many curves there are, a way to cut one's part from an array, and how strongly to draw them. */
  groups() {
    const { picture, stale } = this.view;
    const count = picture.groups?.length ?? 1;
    const length = (picture.grid?.length ?? 0) / count;
    return { count, part: (values, k) => values.subarray(k * length, (k + 1) * length), fade: stale ? 0.3 : 1 };
  }

  backdrop(model) {
    const { picture, trial, stale, bands, squares } = this.view;
    const { count, part, fade } = this.groups();
    for (let k = 0; k < count && bands && !trial; k++) {
      for (const [ends, alpha] of [[picture.prediction, 0.08], [picture.confidence, 0.18]]) {
        if (ends) this.band(part(picture.grid, k), part(ends, k), part(ends, count + k), this.colours.series(k), alpha * fade);
      }
    }
    if (squares && !stale && picture.x.length <= MOST_SQUARES) this.squares(model.fitted);
  }

  curves(model) {
    const { picture, trial } = this.view;
    const { count, part, fade } = this.groups();
    for (let k = 0; k < count; k++) {
      const colour = this.colours.series(k);
      if (picture.curve && model.curve) {
        if (trial) this.stroke(colour, 1.2, 0.6, () => this.trace(part(picture.grid, k), part(picture.curve, k)), [4, 4]);
        this.stroke(colour, 2.2, fade, () => this.trace(part(model.grid ?? picture.grid, k), part(model.curve, k)));
      } else if (picture.traced) { // A value depends on the rows before it, so the curve is known only at the rows.
        const order = [...picture.x.keys()].filter((i) => (picture.group?.[i] ?? 0) === k).sort((i, j) => picture.x[i] - picture.x[j]);
        this.stroke(colour, 2.2, fade, () => this.trace(order.map((i) => picture.x[i]), order.map((i) => model.fitted[i])));
      } else if (picture.joined && !(trial && !picture.xAxis.whole)) {
        const [across, up] = [extent(picture.x), extent(model.fitted)];
        if (k === 0) this.stroke(colour, 2.2, fade, () => this.trace([across.low, across.high], [up.low, up.high]));
      } else {
        const half = picture.xAxis.levels ? 22 : 4;
        this.stroke(colour, 2.2, fade, () => picture.x.forEach((x, i) => {
          if ((picture.group?.[i] ?? 0) === k) this.segment(this.x(x) - half, this.y(model.fitted[i]), this.x(x) + half, this.y(model.fitted[i]));
        }));
      }
    }
  }

  /** Each residual, and the square on it where their areas are what the fit adds up. */
  squares(fitted) {
    const { pen, colours, view: { picture, logY } } = this;
    const whole = picture.squares && !logY;
    const faint = Math.min(1, 10 / Math.sqrt(picture.x.length));
    Object.assign(pen, { fillStyle: colours.square, strokeStyle: colours.square, lineWidth: 1 });
    picture.x.forEach((value, i) => {
      if (this.isOut(i)) return;
      const [x, from, to] = [this.x(value), this.y(this.ys[i]), this.y(fitted[i])];
      const side = Math.abs(to - from);
      const across = !whole ? 0 : x + side > this.top.right ? -side : side;
      pen.globalAlpha = (whole ? 0.2 : 0.85) * faint;
      pen.fillRect(x, from, across || 1, to - from);
      pen.globalAlpha = 0.85 * faint;
      if (whole && picture.x.length <= MOST_OUTLINES) pen.strokeRect(x, from, across, to - from);
    });
    pen.globalAlpha = 1;
  }

  points(scale, valueOf, sigma) {
    const { pen, colours, view: { picture, excluded, hovered } } = this;
    const count = picture.x.length;
    const radius = count > 3000 ? 1.1 : count > CROWD ? 1.8 : count > 60 ? 2.6 : 3.6;
    const at = (i) => this.place(i, scale, valueOf(i));
    if (sigma && count <= MOST_SQUARES) {
      this.stroke(colours.quiet, 1, 0.7, () => sigma.forEach((s, i) => this.segment(at(i)[0], scale(valueOf(i) - s), at(i)[0], scale(valueOf(i) + s))));
    }
    const [crosses, rings] = [[], []];
    pen.globalAlpha = count > CROWD ? 0.55 : 0.9;
    for (let i = 0, colour = null; i < count; i++) {
      const [x, y] = at(i);
      const own = picture.group ? colours.series(picture.group[i]) : colours.ink;
      if (own !== colour) pen.fillStyle = colour = own;
      if (excluded.has(picture.rows[i])) crosses.push([x, y]);
      else if (picture.unfitted?.[i]) rings.push([x, y]);
      else this.dot(x, y, radius);
    }
    this.stroke(colours.quiet, 1.1, count > CROWD ? 0.4 : 0.9, () => rings.forEach(([x, y]) => {
      pen.moveTo(x + radius, y);
      pen.arc(x, y, radius, 0, 2 * Math.PI);
    }));
    this.stroke(colours.bad, 1.8, 1, () => crosses.forEach(([x, y]) => {
      this.segment(x - 4, y - 4, x + 4, y + 4);
      this.segment(x - 4, y + 4, x + 4, y - 4);
    }));
    if (hovered >= 0) this.stroke(colours.ink, 1.5, 1, () => pen.arc(...at(hovered), 7.5, 0, 2 * Math.PI));
  }

  /** A point beyond its panel is drawn on the edge, and can be clicked there. */
  place(i, scale, value) {
    const box = scale === this.y ? this.top : this.bottom;
    return [this.x(this.view.picture.x[i]), Math.min(Math.max(scale(value), box.top), box.bottom)];
  }

  dot(x, y, radius) {
    const { pen } = this;
    if (radius < 2) return pen.fillRect(x - radius, y - radius, 2 * radius, 2 * radius); // Far quicker, and too small to tell.
    pen.beginPath();
    pen.arc(x, y, radius, 0, 2 * Math.PI);
    pen.fill();
  }

  band(xs, low, high, colour, alpha) {
    const { pen } = this;
    const known = Array.from(xs.keys()).filter((i) => !Number.isNaN(low[i] + high[i]) && Number.isFinite(this.x(xs[i])));
    pen.beginPath();
    for (const i of known) pen.lineTo(this.x(xs[i]), bounded(this.y(high[i])));
    for (const i of known.reverse()) pen.lineTo(this.x(xs[i]), bounded(this.y(low[i])));
    Object.assign(pen, { fillStyle: colour, globalAlpha: alpha });
    pen.fill();
    pen.globalAlpha = 1;
  }

  trace(xs, ys) {
    let broken = true;
    xs.forEach((value, i) => {
      const [x, y] = [this.x(value), this.y(ys[i])];
      const missing = !Number.isFinite(x + y);
      if (!missing) this.pen[broken ? "moveTo" : "lineTo"](x, bounded(y));
      broken = missing;
    });
  }

  segment(x0, y0, x1, y1) {
    this.pen.moveTo(x0, y0);
    this.pen.lineTo(x1, y1);
  }

  stroke(strokeStyle, lineWidth, globalAlpha, path, dashes = []) {
    const { pen } = this;
    Object.assign(pen, { strokeStyle, lineWidth, globalAlpha, lineJoin: "round" });
    pen.setLineDash(dashes);
    pen.beginPath();
    path();
    pen.stroke();
    pen.setLineDash([]);
    pen.globalAlpha = 1;
  }

  within(box, paint) {
    const { pen } = this;
    pen.save();
    pen.beginPath();
    pen.rect(box.left, box.top - 4, box.right - box.left, box.bottom - box.top + 8);
    pen.clip();
    paint();
    pen.restore();
  }

  /** The index of the point nearest to a place in either panel, or -1 if none is within reach. */
  pointAt(x, y, reach) {
    const { picture, trial } = this.view;
    const { fitted } = trial ?? picture;
    const below = fitted && y > this.top.bottom + 7;
    let nearest = -1;
    this.ys.forEach((value, i) => {
      const [across, up] = below ? this.place(i, this.residual, value - fitted[i]) : this.place(i, this.y, value);
      const distance = Math.hypot(across - x, up - y);
      if (distance < reach) [nearest, reach] = [i, distance];
    });
    return nearest;
  }
}

/** Widen one of two ranges so that a unit is as long on both axes, and a circle is round. */
function equalise(across, width, up, height) {
  const unit = Math.max((across.high - across.low) / width, (up.high - up.low) / height);
  for (const [range, pixels] of [[across, width], [up, height]]) {
    const middle = (range.low + range.high) / 2;
    Object.assign(range, { low: middle - (unit * pixels) / 2, high: middle + (unit * pixels) / 2 });
  }
}

const crisp = (pixel) => Math.round(pixel) + 0.5;
// A value at or below zero on a log axis lies far under the panel.
const bounded = (pixel) => (Number.isNaN(pixel) ? 1e4 : Math.min(Math.max(pixel, -1e4), 1e4));
