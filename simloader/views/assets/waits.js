// The wait before each batch, as bars.

// Enough batches for a rhythm to show: a few rounds of all workers.
const nearbyBatches = (data) => Math.max(60, 4 * data.lanes.length);
const WAITS = { left: 48, right: 6, top: 16, bottom: 34 };

// The bars of the whole run, which may be thinned, or a page of the scene around a row.
function waitBars(data, scene, row, isNearby) {
  if (!isNearby) {
    const { row: rows, position, wait_s, is_stall, is_first } = data.waits;
    return rows.map((each, index) => ({
      row: each, position: position[index], wait_s: wait_s[index], isStall: is_stall[index], isFirst: is_first[index],
    }));
  }
  const { batch, wait_s } = scene.batches;
  const count = nearbyBatches(data);
  const first = Math.max(0, Math.min(row - (row % count), batch.length - count));
  return batch.slice(first, first + count).map((number, index) => ({
    row: scene.firstRow + first + index,
    position: data.hasEpochs ? scene.firstRow + first + index : number,
    wait_s: wait_s[first + index],
    isStall: first + index in scene.stalls,
    isFirst: number === 0,
  }));
}

// The share of the chart's height for a wait, and the waits to label.
function waitScale(bars, isLog) {
  const tallest = (some) => Math.max(0, ...some.map((bar) => bar.wait_s));
  const top_s = tallest(bars) || 1;
  if (isLog) {
    const high = Math.ceil(Math.log10(top_s) + 1e-9);
    const least_s = Math.min(top_s, ...bars.map((bar) => bar.wait_s).filter((wait_s) => wait_s > 0));
    const low = clamp(Math.ceil(Math.log10(least_s)) - 1, high - 6, high - 2);
    const marks_s = Array.from({ length: high - low + 1 }, (_, index) => 10 ** (low + index));
    return { share: (wait_s) => Math.max(0, (Math.log10(wait_s) - low) / (high - low)), marks_s };
  }
  // Start-up must not flatten the stalls: a far taller first bar is cut off, and marked.
  const stall_s = tallest(bars.filter((bar) => bar.isStall && !bar.isFirst));
  const limit_s = stall_s && top_s > 6 * stall_s ? 1.5 * stall_s : top_s;
  return { share: (wait_s) => wait_s / limit_s, marks_s: ticks(0, limit_s, 5) };
}

// Returns a function from a horizontal position to the bar there, or to a stall very near it.
function drawWaits(canvas, data, bars, currentRow, isLog) {
  const pen = new Pen(canvas);
  const [width, height] = [pen.width - WAITS.left - WAITS.right, pen.height - WAITS.top - WAITS.bottom];
  const [floor, pitch] = [WAITS.top + height, width / bars.length];
  const { share, marks_s } = waitScale(bars, isLog);
  for (const mark_s of marks_s) {
    pen.box(WAITS.left, floor - share(mark_s) * height, width, 1, { alpha: 0.12 });
    pen.label(formatSeconds(mark_s), WAITS.left - 6, floor - share(mark_s) * height, "right");
  }
  const current = lastAtMost(bars.map((bar) => bar.row), currentRow);
  if (current >= 0) pen.box(WAITS.left + current * pitch, WAITS.top, Math.max(pitch, 2), height, { alpha: 0.13 });
  let isCutMarked = false;
  bars.forEach((bar, index) => {
    if (bar.wait_s === null) return;
    const [x, tall] = [WAITS.left + (index + 0.14) * pitch, clamp(share(bar.wait_s) * height, 2, height)];
    pen.box(x, floor - tall, Math.max(pitch * 0.72, 1), tall, bar.isStall ? { colour: data.looks.starving.colour } : { alpha: 0.4 });
    if (share(bar.wait_s) <= 1.001) return;
    pen.label(isCutMarked ? "▲" : `▲ ${formatSeconds(bar.wait_s)}`, x - 3, WAITS.top - 8);
    isCutMarked = true;
  });
  const positions = bars.map((bar) => bar.position);
  for (const position of ticks(positions[0], positions.at(-1), width / (positions.at(-1) < 20 ? 30 : 70), 1)) {
    const x = WAITS.left + (Math.max(0, lastAtMost(positions, position)) + 0.5) * pitch;
    pen.label(position.toLocaleString("en"), x, floor + 11, x > pen.width - 14 && position > 99 ? "right" : "center");
  }
  pen.label(data.hasEpochs ? "batch, counted over all epochs" : "batch", WAITS.left + width / 2, floor + 26, "center");
  return (x) => {
    const at = (offset) => clamp(Math.floor((x + offset - WAITS.left) / pitch), 0, bars.length - 1);
    const near = bars.slice(at(-3), at(3) + 1).filter((bar) => bar.isStall);
    return pitch > 6 || !near.length ? bars[at(0)] : near.reduce((best, bar) => (bar.wait_s > best.wait_s ? bar : best));
  };
}
