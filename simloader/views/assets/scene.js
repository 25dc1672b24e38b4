// Answers what was going on at a moment of one scene.

const TRAINER = -1;

class Scene {
  constructor(data, content) {
    Object.assign(this, content);
    this.spansByLane = new Map();
    const { lane, state, start_s, end_s, row } = content.activity;
    this.spansByRow = content.batches.batch.map(() => []);
    lane.forEach((number, index) => {
      const span = { state: data.states[state[index]], start_s: start_s[index], end_s: end_s[index], row: row[index] };
      if (!this.spansByLane.has(number)) this.spansByLane.set(number, { spans: [], starts_s: [] });
      this.spansByLane.get(number).spans.push(span);
      this.spansByLane.get(number).starts_s.push(span.start_s);
      if (number !== TRAINER && span.row >= 0) this.spansByRow[span.row].push(span);
    });
    this.stallRows = Object.keys(content.stalls).map(Number);
  }

  spansOf(lane) {
    return this.spansByLane.get(lane) ?? { spans: [], starts_s: [] };
  }

  spanAt(lane, time_s) {
    const { spans, starts_s } = this.spansOf(lane);
    const span = spans[lastAtMost(starts_s, time_s)];
    return span && time_s < span.end_s ? span : null;
  }

  // The batch that the loop has asked for, or is training on.
  rowAt(time_s) {
    return Math.max(0, lastAtMost(this.batches.asked_s, time_s));
  }

  // Where a batch stands: null (not yet sent out), "queued", "loading", "held" or "ready".
  placeAt(row, time_s) {
    const { dispatched_s, started_s, ready_s, unblocked_s } = this.batches;
    if (started_s[row] === null || ready_s[row] === null) return null;
    if (time_s >= ready_s[row]) return time_s >= unblocked_s[row] ? "ready" : "held";
    if (time_s >= started_s[row]) return "loading";
    return dispatched_s[row] !== null && time_s >= dispatched_s[row] ? "queued" : null;
  }

  // The batches between dispatch and delivery, in the order in which the loop will get them.
  pendingAt(time_s) {
    const pending = [];
    for (let row = lastAtMost(this.batches.delivered_s, time_s) + 1; row < this.batches.batch.length; row++) {
      const place = this.placeAt(row, time_s);
      if (place) pending.push({ row, place });
    }
    return pending;
  }
}
