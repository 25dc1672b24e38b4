// One frame of the animation: workers filling batches, their slots, the order of delivery and the trainer.

const STAGE = { top: 22, trainerWidth: 138, trainerHeight: 84, gap: 30, lineHeight: 50, flight_s: 0.22 };
const ON_LIGHT = "#14181f";

// Few workers get a row each with words in it; many share the room in columns.
function layOutStage(data, width) {
  const count = Math.max(data.lanes.length, 1);
  const columns = count <= 16 ? 1 : Math.min(Math.ceil(count / 16), count <= 128 ? 4 : 6);
  const rows = Math.ceil(count / columns);
  const rowHeight = clamp(Math.floor(210 / rows), rows > 16 ? 12 : 16, 44);
  const roomHeight = Math.max(rows * rowHeight, STAGE.trainerHeight + 30);
  const trainerWidth = columns > 2 || width < 480 ? 104 : STAGE.trainerWidth;
  const columnWidth = (width - trainerWidth - (columns > 1 ? 8 : STAGE.gap)) / columns;
  const labelWidth = columns > 1 ? 24 : 72;
  const slotsWidth = Math.min(data.slots * (columns > 1 ? 13 : 40), columnWidth * 0.34);
  const top = STAGE.top + (roomHeight - rows * rowHeight) / 2;
  const inset = rowHeight > 24 ? 5 : 1.5;
  const cell = (lane) => {
    const x = Math.floor(lane / rows) * columnWidth;
    const slotsX = x + columnWidth - slotsWidth - 4;
    const y = top + (lane % rows) * rowHeight + inset;
    return { x, y, height: rowHeight - 2 * inset, barX: x + labelWidth, barWidth: slotsX - x - labelWidth - (columns > 1 ? 3 : 10), slotsX };
  };
  const trainer = { x: width - trainerWidth, y: STAGE.top + (roomHeight - STAGE.trainerHeight) / 2, width: trainerWidth - 1 };
  const height = STAGE.top + roomHeight + (data.slots ? STAGE.lineHeight : 4);
  return { columns, slotsWidth, cell, trainer, height, lineY: STAGE.top + roomHeight + 22 };
}

function drawStage(canvas, data, scene, time_s, pace) {
  const layout = layOutStage(data, canvas.clientWidth);
  const pen = new Pen(canvas, layout.height);
  const frame = { pen, data, scene, layout, time_s, pending: scene.pendingAt(time_s), row: scene.rowAt(time_s) };
  frame.isWaiting = time_s < scene.batches.delivered_s[frame.row];
  frame.isStalled = frame.isWaiting && frame.row in scene.stalls;

  if (!data.lanes.length) pen.label("The workers were not observed.", 0, layout.trainer.y + 42);
  else if (!data.slots) pen.label("No workers: the loop loads each batch itself", 0, 8);
  else if (layout.columns > 1) pen.label(`${data.lanes.length} workers, each with its batch and its prefetch slots`, 0, 8);
  else {
    pen.label("Loading", layout.cell(0).barX, 8);
    pen.label("Prefetch slots", layout.cell(0).slotsX, 8);
  }
  pen.label(data.kind, pen.width, 8, "right");
  const pendingByLane = data.lanes.map(() => []);
  frame.pending.forEach((batch) => pendingByLane[scene.batches.lane[batch.row]]?.push(batch));
  pendingByLane.forEach((batches, lane) => drawWorker(frame, lane, batches));
  drawTrainer(frame);
  if (data.slots) drawLine(frame);
  drawFlight(frame, pace);
}

function drawWorker(frame, lane, batches) {
  const { pen, data, scene, layout, time_s } = frame;
  const { x, y, height, barX, barWidth, slotsX } = layout.cell(lane);
  const [isRoomy, middle, radius] = [layout.columns === 1, y + height / 2, Math.min(5, height / 4)];
  const isAwaited = frame.isStalled && scene.batches.lane[frame.row] === lane;
  const alarm = data.looks.starving.colour;
  const name = isAwaited ? { colour: alarm, weight: 700 } : { alpha: 0.8 };
  if (isRoomy) pen.text(data.lanes[lane], x, middle, name);
  else pen.text(lane, barX - 4, middle, { ...name, size: 10, align: "right" });

  pen.box(barX, y, barWidth, height, { alpha: 0.07, radius });
  const span = scene.spanAt(lane, time_s);
  // With room for words, the fill is a tint behind them and a solid strip below.
  const fill = (from, to, state) => {
    const [left, width, colour] = [barX + from * barWidth, (to - from) * barWidth, data.looks[state].colour];
    pen.box(left, y, width, height, { colour, alpha: isRoomy || state === "slots_full" ? 0.4 : 1 });
    if (isRoomy) pen.box(left, y + height * 0.82, width, height * 0.18, { colour });
  };
  if (span && span.row >= 0) {
    const began_s = scene.batches.started_s[span.row];
    const share = (moment_s) => (Math.min(moment_s, time_s) - began_s) / (scene.batches.ready_s[span.row] - began_s);
    scene.spansByRow[span.row].forEach((part) => fill(share(part.start_s), share(part.end_s), part.state));
  } else if (span) fill(0, 1, span.state);
  if (span && isRoomy) {
    const words = (span.row >= 0 ? `batch ${scene.batches.batch[span.row]}: ` : "") + data.looks[span.state].label;
    pen.text(words, barX + 8, middle - 1, { size: height > 16 ? 13 : 10, width: Math.max(barWidth - 12, 1) });
  }
  if (isAwaited) pen.box(barX, y, barWidth, height, { colour: alarm, outline: 2, radius: 2 });

  // More slots than there are pixels for are drawn to scale.
  const slots = Math.max(data.slots, batches.length);
  const drawn = Math.min(slots, Math.ceil(layout.slotsWidth / 3));
  const pitch = layout.slotsWidth / drawn;
  for (let slot = 0; slot < drawn; slot++) {
    const batch = batches[Math.floor((slot * slots) / drawn)];
    drawBatch(frame, batch, slotsX + slot * pitch, y, pitch - (pitch > 16 ? 4 : 1.5), height);
  }
  if (isAwaited && isRoomy) pen.line(slotsX + layout.slotsWidth, middle, layout.trainer.x, layout.trainer.y + 42, alarm);
}

function drawBatch({ pen, data, scene, row, isStalled }, batch, x, y, width, height) {
  const radius = Math.min(5, width / 4, height / 4);
  if (!batch) return pen.box(x, y, width, height, { alpha: 0.05, radius });
  const look = { ready: data.looks.ready, held: data.looks.held }[batch.place];
  const isAwaited = isStalled && batch.row === row;
  if (look) pen.box(x, y, width, height, { colour: look.colour, radius });
  else pen.box(x + 0.5, y + 0.5, width - 1, height - 1, { alpha: batch.place === "loading" ? 0.6 : 0.22, outline: 1, radius });
  if (isAwaited) pen.box(x, y, width, height, { colour: data.looks.starving.colour, outline: 2, radius });
  if (width < 18 || height < 12) return;
  const ink = look ? { colour: batch.place === "held" ? "#fff" : ON_LIGHT, weight: 600 } : { alpha: batch.place === "loading" ? 0.9 : 0.45 };
  const size = height > 16 ? 12 : 10;
  pen.text(scene.batches.batch[batch.row], x + width / 2, y + height / 2 + 0.5, { ...ink, size, align: "center", width: width - 4 });
}

function drawTrainer({ pen, data, scene, layout, time_s, row, isWaiting }) {
  const { x, y, width } = layout.trainer;
  const span = scene.spanAt(TRAINER, time_s);
  const look = data.looks[span?.state ?? "stopping"];
  const centred = { colour: "#fff", align: "center", width: width - 10 };
  pen.box(x, y, width, STAGE.trainerHeight, { colour: look.colour, radius: 10 });
  pen.text("Trainer", x + width / 2, y + 16, centred);
  pen.text(span ? look.label : "at rest", x + width / 2, y + 37, { ...centred, size: 16, weight: 700 });
  if (!span || span.row < 0) return;
  const epoch = data.hasEpochs ? `epoch ${scene.batches.epoch[row]}, ` : "";
  const waited = isWaiting ? `, ${formatSeconds(time_s - scene.batches.asked_s[row], 2)}` : "";
  pen.text(`${isWaiting ? "" : epoch}batch ${scene.batches.batch[row]}${waited}`, x + width / 2, y + 57, centred);
  const share = (time_s - span.start_s) / (span.end_s - span.start_s);
  pen.box(x + 12, y + 70, width - 24, 4, { colour: "#fff", alpha: 0.3, radius: 2 });
  pen.box(x + 12, y + 70, (width - 24) * share, 4, { colour: "#fff", radius: 2 });
}

// The pending batches once more, queueing towards the trainer: an unfinished one blocks all behind it.
function drawLine(frame) {
  const { pen, layout, pending } = frame;
  const count = (place) => pending.filter((batch) => batch.place === place).length;
  pen.label(`${count("ready")} ready, ${count("held")} held back for order`, 0, layout.lineY - 10);
  pen.label("Order of delivery →", pen.width, layout.lineY - 10, "right");
  const pitch = clamp(pen.width / (frame.data.lanes.length * frame.data.slots), 4, 40);
  pending.slice(0, Math.floor(pen.width / pitch)).forEach((batch, place) => {
    drawBatch(frame, batch, pen.width - (place + 1) * pitch, layout.lineY, pitch - (pitch > 16 ? 4 : 1.5), 24);
  });
}

// A delivered batch travels from its slot to the trainer.
function drawFlight(frame, pace) {
  const { data, scene, layout, time_s, row } = frame;
  const lane = scene.batches.lane[row];
  const share = (time_s - scene.batches.delivered_s[row]) / (STAGE.flight_s * pace);
  if (share < 0 || share >= 1 || !data.lanes[lane]) return;
  const from = layout.cell(lane);
  const along = (start, end) => start + (end - start) * share * (2 - share);
  drawBatch(frame, { row, place: "ready" }, along(from.slotsX, layout.trainer.x - 18), along(from.y, layout.trainer.y + 30), 34, 24);
}
