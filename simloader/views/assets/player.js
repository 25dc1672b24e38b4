// The clock and the controls. Everything is drawn here in the browser; nothing is asked of a server.

const REST_AT_END_S = 1;
const PACE_FACTORS = [0.1, 0.25, 0.5, 1, 2, 5, 10, 50];

class Player {
  constructor(root, data) {
    Object.assign(this, { root, data, selectedRow: null, remark: null, rested_s: 0, drawn: {} });
    this.scenes = data.scenes.map((content) => new Scene(data, content));
    this.isPlaying = this.scenes.length > 0 && !matchMedia("(prefers-reduced-motion: reduce)").matches;
    this.describe();
    this.listen();
    if (this.scenes.length) this.enter(0);
    const tick = (now_ms) => {
      this.advance(clamp((now_ms - (this.then_ms ?? now_ms)) / 1000, 0, 0.25));
      this.then_ms = now_ms;
      this.draw();
      this.request = requestAnimationFrame(tick);
    };
    this.request = requestAnimationFrame(tick);
  }

  stop() {
    cancelAnimationFrame(this.request);
  }

  part(name) {
    return this.root.querySelector(`.${name}`);
  }

  describe() {
    const { data, scenes } = this;
    this.root.style.setProperty("--starving", data.looks.starving.colour);
    this.part("notes").textContent = data.notes.join(" ");
    for (const name of ["theatre", "history", "pick"]) this.part(name).hidden = !scenes.length;
    this.part("reach").hidden = !scenes.length || data.batchCount <= 2 * nearbyBatches(data);
    this.part("reach").value = this.part("reach").hidden ? "all" : "near";
    this.part("scenes").hidden = scenes.length < 2;
    this.part("scenes").replaceChildren(...scenes.map((scene, index) => new Option(scene.title, index)));
    const seen = new Set(scenes.flatMap((scene) => scene.activity.state));
    const states = [...data.states.filter((_, index) => seen.has(index)), ...(data.slots ? ["ready", "held"] : [])];
    this.part("legend").replaceChildren(...states.map((state) => {
      const [item, swatch] = [document.createElement("li"), document.createElement("i")];
      swatch.style.background = data.looks[state].colour;
      item.append(swatch, data.looks[state].label);
      return item;
    }));
  }

  enter(index) {
    const scene = (this.scene = this.scenes[index]);
    const paces = PACE_FACTORS.map((factor) => Number((scene.pace * factor).toPrecision(2)));
    this.part("pace").replaceChildren(...paces.map((pace) => new Option(`${pace}×`, pace, false, pace === scene.pace)));
    this.part("scenes").value = index;
    this.part("next").disabled = !scene.stallRows.length;
    this.view = { start_s: scene.start_s, length_s: scene.opening_s || scene.end_s - scene.start_s };
    this.seek(scene.start_s);
  }

  listen() {
    const on = (name, event, action) => this.part(name).addEventListener(event, action, { passive: false });
    on("play", "click", () => {
      this.isPlaying = !this.isPlaying;
      this.seek(this.time_s);
    });
    on("next", "click", () => {
      const { stallRows, batches } = this.scene;
      this.select(stallRows.find((row) => batches.asked_s[row] >= this.time_s) ?? stallRows[0]);
    });
    on("scrub", "input", ({ target }) => {
      this.isPlaying = false;
      this.seek(this.scene.start_s + target.valueAsNumber * (this.scene.end_s - this.scene.start_s));
    });
    on("scenes", "change", ({ target }) => this.enter(Number(target.value)));
    on("waits", "click", (event) => this.scene && this.selectBar(this.barAt(event.offsetX)));
    on("zoom-in", "click", () => this.zoom(0.5, this.time_s));
    on("zoom-out", "click", () => this.zoom(2, this.time_s));
    on("zoom-all", "click", () => this.zoom(Infinity, this.time_s));
    on("timeline", "wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      this.zoom(Math.exp(clamp(event.deltaY, -50, 50) / 100), this.timeAt(event.offsetX));
    });
    on("timeline", "pointerdown", (event) => {
      event.target.setPointerCapture(event.pointerId);
      this.drag = { x: event.offsetX, time_s: this.timeAt(event.offsetX), hasMoved: false };
    });
    on("timeline", "pointermove", (event) => {
      if (!this.drag || !(this.drag.hasMoved ||= Math.abs(event.offsetX - this.drag.x) > 3)) return;
      this.isPlaying = false;
      this.pan(this.view.start_s + this.drag.time_s - this.timeAt(event.offsetX));
    });
    on("timeline", "pointercancel", () => (this.drag = null));
    on("timeline", "pointerup", () => {
      if (this.drag && !this.drag.hasMoved) this.selectMoment(this.drag.time_s);
      this.drag = null;
    });
  }

  get plotWidth() {
    return this.part("timeline").clientWidth - TIMELINE.left - TIMELINE.right;
  }

  timeAt(x) {
    return this.view.start_s + ((x - TIMELINE.left) / this.plotWidth) * this.view.length_s;
  }

  pan(start_s) {
    this.view.start_s = clamp(start_s, this.scene.start_s, this.scene.end_s - this.view.length_s);
  }

  zoom(factor, around_s) {
    const whole_s = this.scene.end_s - this.scene.start_s;
    const share = clamp((around_s - this.view.start_s) / this.view.length_s, 0, 1);
    this.view.length_s = clamp(this.view.length_s * factor, whole_s / 1e5, whole_s);
    this.pan(around_s - share * this.view.length_s);
  }

  seek(time_s) {
    const { scene, view } = this;
    Object.assign(this, { time_s: clamp(time_s, scene.start_s, scene.end_s), selectedRow: null, remark: null });
    if (this.time_s < view.start_s || this.time_s > view.start_s + view.length_s) this.pan(this.time_s - view.length_s / 5);
  }

  // Stops late in the wait, when the batches that it holds up have gathered.
  select(row) {
    const { asked_s, delivered_s, wait_s, batch } = this.scene.batches;
    this.isPlaying = false;
    this.seek(this.scene.stallMoments_s[row] ?? asked_s[row] + 0.9 * (delivered_s[row] - asked_s[row]));
    this.selectedRow = row;
    if (!(row in this.scene.stalls)) this.remark = `No stall: the loop waits ${formatSeconds(wait_s[row])} for batch ${batch[row]}.`;
  }

  selectMoment(time_s) {
    this.isPlaying = false;
    this.seek(time_s);
    const row = this.scene.rowAt(this.time_s);
    if (row in this.scene.stalls && this.time_s < this.scene.batches.delivered_s[row]) this.selectedRow = row;
  }

  selectBar(bar) {
    const holds = (scene) => scene.batches.asked_s[bar.row - scene.firstRow] < scene.end_s;
    const scene = [this.scene, ...this.scenes].find(holds);
    if (!scene) {
      this.isPlaying = false;
      this.remark = `The loop waits ${formatSeconds(bar.wait_s)} for batch ${bar.position}, which lies outside the animated part of the run.`;
      return;
    }
    if (scene !== this.scene) this.enter(this.scenes.indexOf(scene));
    this.select(bar.row - scene.firstRow);
  }

  advance(elapsed_s) {
    if (!this.isPlaying) return;
    this.rested_s = this.time_s < this.scene.end_s ? 0 : this.rested_s + elapsed_s;
    this.seek(this.rested_s > REST_AT_END_S ? this.scene.start_s : this.time_s + elapsed_s * this.part("pace").value);
  }

  // Each picture is drawn again only when something that it shows has changed.
  redraw(name, inputs, draw) {
    const canvas = this.part(name);
    const key = [...inputs, this.scene?.title, canvas.clientWidth, canvas.clientHeight, getComputedStyle(canvas).color, document.fonts.status].join();
    if (canvas.clientWidth > 0 && key !== this.drawn[name]) draw(canvas);
    this.drawn[name] = key;
  }

  draw() {
    const { data, scene, view, time_s, selectedRow } = this;
    const row = selectedRow ?? scene?.rowAt(time_s);
    const [reach, scale] = [this.part("reach").value, this.part("scale").value];
    this.redraw("waits", [row, reach, scale], (canvas) => {
      const bars = waitBars(data, scene, row, reach === "near");
      this.barAt = drawWaits(canvas, data, bars, scene ? scene.firstRow + row : -1, scale === "log");
    });
    if (!scene) return;
    this.redraw("stage", [time_s], (canvas) => drawStage(canvas, data, scene, time_s, Number(this.part("pace").value)));
    this.redraw("timeline", [view.start_s, view.length_s, selectedRow], (canvas) => drawTimeline(canvas, data, scene, view, selectedRow));

    const share = (time_s - view.start_s) / view.length_s;
    this.part("playhead").hidden = share < 0 || share > 1;
    this.part("playhead").style.transform = `translateX(${TIMELINE.left + share * this.plotWidth}px)`;
    this.part("scrub").value = (time_s - scene.start_s) / (scene.end_s - scene.start_s);
    this.write("clock", `${time_s.toFixed(clamp(Math.ceil(1 - Math.log10(scene.pace)), 0, 6))} s`);
    this.write("play", this.isPlaying ? "Pause" : "Play");
    this.narrate(row);
  }

  // A stall's account stays up after it, since most are over before it can be read.
  narrate(row) {
    const { stalls, stallRows, batches } = this.scene;
    const latest = stallRows[lastAtMost(stallRows, row)];
    const isStalled = !this.remark && latest === row && this.time_s < batches.delivered_s[row];
    let account = isStalled ? stalls[latest] : `Latest stall: ${stalls[latest]}`;
    if (!isStalled && stallRows.every((each) => batches.batch[each] === 0) && stallRows.length) {
      account = "No stall here but the wait for an epoch's first batch.";
    } else if (latest === undefined) account = "No stall so far.";
    const span = this.scene.spanAt(TRAINER, this.time_s);
    if (this.data.pauses.includes(span?.state)) {
      account = `The loop is ${this.data.looks[span.state].label} for ${formatSeconds(span.end_s - span.start_s)}. No loader setting shortens that.`;
    }
    this.write("caption", this.remark ?? account);
    this.part("caption").classList.toggle("stalled", isStalled);
  }

  write(name, text) {
    if (this.part(name).textContent !== text) this.part(name).textContent = text;
  }
}

// Returns a function that stops the player.
function mountPlayer(root, data) {
  const player = new Player(root, data);
  return () => player.stop();
}
