// The lanes over time, with queue depth and the use of cores and storage on the same axis.

const TIMELINE = { left: 92, right: 8, trainerHeight: 24, chartHeight: 46, axisHeight: 20 };

function timelineCharts(data, scene) {
  const { queue, usage } = scene;
  const most = (values) => values.reduce((high, value) => Math.max(high, value), 0);
  const charts = [];
  if (queue.time_s && data.slots) {
    const total = queue.ready.map((ready, index) => ready + queue.held[index]);
    const top = Math.max(1, Math.ceil(most(total)));
    const layers = [["held", total], ["ready", queue.ready]];
    charts.push({ name: "Queue depth", top, range: `0 to ${top}`, time_s: queue.time_s, layers });
  }
  if (usage.time_s) {
    const top = data.cores ?? Math.max(1, Math.ceil(most(usage.cores)));
    charts.push({ name: "Cores busy", top, range: `0 to ${top}`, time_s: usage.time_s, layers: [["computing", usage.cores]] });
    charts.push({ name: "Storage busy", top: 1, range: "0 to 100%", time_s: usage.time_s, layers: [["reading", usage.storage]] });
  }
  return charts;
}

function drawTimeline(canvas, data, scene, view, selectedRow) {
  const charts = timelineCharts(data, scene);
  const laneHeight = clamp(Math.floor(330 / Math.max(data.lanes.length, 1)), 3, 22);
  const trainerY = data.lanes.length * laneHeight + 4;
  const chartsY = trainerY + TIMELINE.trainerHeight + 8;
  const floor = chartsY + charts.length * TIMELINE.chartHeight;
  const pen = new Pen(canvas, floor + TIMELINE.axisHeight);
  const width = pen.width - TIMELINE.left - TIMELINE.right;
  const xOf = (time_s) => TIMELINE.left + clamp((time_s - view.start_s) / view.length_s, 0, 1) * width;

  for (const time_s of ticks(view.start_s, view.start_s + view.length_s, width / 90)) {
    pen.box(xOf(time_s), 0, 1, floor, { alpha: 0.1 });
    pen.label(formatSeconds(time_s, 9), xOf(time_s), floor + 11, xOf(time_s) > pen.width - 24 ? "right" : "center");
  }
  const drawLane = (lane, y, height) => {
    const { spans, starts_s } = scene.spansOf(lane);
    const shown = spans.slice(Math.max(0, lastAtMost(starts_s, view.start_s)), lastAtMost(starts_s, view.start_s + view.length_s) + 1);
    for (const span of shown) {
      const [x, length] = [xOf(span.start_s), xOf(span.end_s) - xOf(span.start_s)];
      const { colour } = data.looks[span.state];
      pen.box(x, y, length > 6 ? length - 1 : length, height, { colour, alpha: span.state === "slots_full" ? 0.5 : 1 });
      const isMainPart = lane === TRAINER ? span.state === "training" : span === longestPart(scene, span.row);
      if (height < 14 || length < 26 || !isMainPart) continue;
      const ink = ["training", "reading"].includes(span.state) ? "#fff" : ON_LIGHT;
      pen.text(scene.batches.batch[span.row], x + length / 2, y + height / 2 + 0.5, { colour: ink, size: 11, align: "center" });
    }
    if (selectedRow === null || (lane !== TRAINER && lane !== scene.batches.lane[selectedRow])) return;
    const [from, to] = (lane === TRAINER ? ["asked_s", "delivered_s"] : ["started_s", "ready_s"]).map((name) => xOf(scene.batches[name][selectedRow]));
    pen.box(from, y, to - from, height, { outline: 2 });
  };
  const labelEvery = 2 ** Math.ceil(Math.log2(Math.max(1, 12 / laneHeight)));
  data.lanes.forEach((name, lane) => {
    if (lane % labelEvery === 0) pen.label(name, 0, Math.max(6, (lane + 0.5) * laneHeight));
    drawLane(lane, lane * laneHeight + 1, laneHeight - (laneHeight > 8 ? 3 : 1));
  });
  pen.text("Trainer", 0, trainerY + TIMELINE.trainerHeight / 2, { weight: 600 });
  drawLane(TRAINER, trainerY, TIMELINE.trainerHeight);
  charts.forEach((chart, index) => drawSteps(pen, data, chart, xOf, chartsY + (index + 1) * TIMELINE.chartHeight - 2));
}

function longestPart(scene, row) {
  const length_s = (span) => span.end_s - span.start_s;
  return scene.spansByRow[row]?.reduce((best, span) => (length_s(span) > length_s(best) ? span : best));
}

function drawSteps(pen, data, chart, xOf, floor) {
  const [context, height] = [pen.context, TIMELINE.chartHeight - 10];
  pen.text(chart.name, 0, floor - 24, { size: 11 });
  pen.label(chart.range, 0, floor - 10);
  pen.box(TIMELINE.left, floor - height, pen.width - TIMELINE.left - TIMELINE.right, height, { alpha: 0.04 });
  if (!chart.layers[0][1].some((level) => level > 0)) pen.label("0 throughout", TIMELINE.left + 8, floor - height / 2);
  for (const [state, levels] of chart.layers) {
    Object.assign(context, { globalAlpha: 1, fillStyle: data.looks[state].colour });
    context.beginPath();
    context.moveTo(xOf(chart.time_s[0]), floor);
    for (let index = 0; index + 1 < levels.length; index++) {
      const y = floor - Math.min(1, levels[index] / chart.top) * height;
      context.lineTo(xOf(chart.time_s[index]), y);
      context.lineTo(xOf(chart.time_s[index + 1]), y);
    }
    context.lineTo(xOf(chart.time_s.at(-1)), floor);
    context.fill();
  }
}
