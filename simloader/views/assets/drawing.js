// Canvas helpers that all of the player's pictures share.

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// The last index whose value is at most `value`, or -1.
function lastAtMost(sorted, value) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] <= value) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

function formatSeconds(seconds, digits = 3) {
  const [unit, size] = seconds === 0 || seconds >= 1 ? ["s", 1] : seconds >= 1e-3 ? ["ms", 1e-3] : ["µs", 1e-6];
  return `${(seconds / size).toLocaleString("en", { maximumSignificantDigits: digits })} ${unit}`;
}

// Round values from low to high, about `count` of them.
function ticks(low, high, count, smallestStep = 0) {
  const rough = (high - low) / Math.max(count, 1) || 1;
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(smallestStep, decade * [1, 2, 5, 10].find((factor) => decade * factor >= rough));
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.max(0, Math.floor(high / step + 1e-9) - first + 1);
  return Array.from({ length }, (_, index) => Math.abs((first + index) * step));
}

// A cleared canvas to draw on in CSS pixels. Without a height, the page's layout sets it.
class Pen {
  constructor(canvas, height) {
    if (height) canvas.style.height = `${height}px`;
    const [ratio, style] = [window.devicePixelRatio || 1, getComputedStyle(canvas)];
    [this.width, this.height] = [canvas.clientWidth, canvas.clientHeight];
    const [across, down] = [Math.round(this.width * ratio), Math.round(this.height * ratio)];
    if (canvas.width !== across || canvas.height !== down) [canvas.width, canvas.height] = [across, down];
    [this.ink, this.family] = [style.color, style.fontFamily];
    this.context = canvas.getContext("2d");
    this.context.setTransform(ratio, 0, 0, ratio, 0, 0);
    this.context.clearRect(0, 0, this.width, this.height);
  }

  box(x, y, width, height, { colour = this.ink, alpha = 1, radius = 0, outline = 0 } = {}) {
    if (width <= 0 || height <= 0) return;
    const context = this.context;
    Object.assign(context, { globalAlpha: alpha, fillStyle: colour, strokeStyle: colour, lineWidth: outline || 1 });
    context.beginPath();
    context.roundRect(x, y, width, height, radius);
    if (outline) context.stroke();
    else context.fill();
  }

  text(words, x, y, { colour = this.ink, alpha = 1, size = 12, weight = 400, align = "left", width } = {}) {
    Object.assign(this.context, {
      globalAlpha: alpha,
      fillStyle: colour,
      font: `${weight} ${size}px ${this.family}`,
      textAlign: align,
      textBaseline: "middle",
    });
    this.context.fillText(words, x, y, width);
  }

  label(words, x, y, align = "left") {
    this.text(words, x, y, { alpha: 0.7, size: 11, align });
  }

  line(fromX, fromY, toX, toY, colour) {
    Object.assign(this.context, { globalAlpha: 1, strokeStyle: colour, lineWidth: 2 });
    this.context.beginPath();
    this.context.moveTo(fromX, fromY);
    this.context.bezierCurveTo((fromX + toX) / 2, fromY, (fromX + toX) / 2, toY, toX, toY);
    this.context.stroke();
  }
}
