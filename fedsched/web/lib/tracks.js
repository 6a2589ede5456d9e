// Bars on a shared time axis that can be zoomed and moved. Times are in milliseconds.
//
// A track is { label, note, first, lanes }, a lane is { height, bars }, and a bar is { id, start, end, kind,
// label, about, over, marked }. `over` holds bars that are drawn on top of it.
import { duration, ticks } from "./format.js";
import { html, useRef, useState, useWidth } from "./html.js";
import { Card } from "./parts.js";

const LABELS = 150;
const RIGHT = 16;
const AXIS = 28;
const PAD = 8;
const GAP = 3;
const LETTER = 6.6;
const SHORTEST_MS = 0.05;
const ARROWS_MAX = 40;
const LANES_MAX = 64;
const UNITS = [["h", 3_600_000], ["min", 60_000], ["s", 1000], ["ms", 1]];

// Bars that overlap go into different lanes, until there are so many that the last takes all the rest.
export function pack(bars, height) {
  const lanes = [];
  for (const bar of bars.toSorted((one, other) => one.start - other.start || other.end - one.end)) {
    const lane = lanes.find((each) => each.bars.at(-1).end <= bar.start + 0.001) ?? lanes[LANES_MAX - 1];
    if (lane) lane.bars.push(bar);
    else lanes.push({ height, bars: [bar] });
  }
  return lanes;
}

function place(tracks) {
  let y = AXIS;
  const placed = tracks.map((track) => {
    const top = y;
    y += track.first ? PAD : 0;
    const lanes = track.lanes.map((lane) => ({ ...lane, y: (y += lane.height + GAP) - lane.height - GAP }));
    const label = top + (track.first ? PAD : 0) + Math.min(22, lanes[0]?.height ?? 22) / 2 + 4;
    y = Math.max(y + PAD - GAP, label + (track.note ? 24 : 8));
    return { ...track, top, lanes, labelY: label };
  });
  return [placed, y + 2];
}

const cut = (text, room) => {
  const fits = Math.floor(room / LETTER);
  return text.length <= fits ? text : fits > 3 ? `${text.slice(0, fits - 1)}…` : "";
};

function timeMarks(start, length, wanted) {
  const [unit, size] = UNITS.find(([, each]) => length >= 5 * each || (each === 1000 && start + length >= each)) ?? UNITS.at(-1);
  return ticks(start / size, (start + length) / size, wanted).map((value) =>
    [value * size, `${value.toLocaleString("en", { maximumFractionDigits: 6 })} ${unit}`]);
}

// Leaves out what is outside the view, and what a bar before it already covers on the screen.
function visible(bars, X, left, right) {
  let covered = -Infinity;
  return bars.flatMap((bar) => {
    const [from, to] = [Math.max(left, X(bar.start)), Math.min(right, X(bar.end))];
    if (to < from || (to < covered + 1 && to - from < 1 && !bar.marked)) return [];
    covered = Math.max(covered, to);
    return [{ bar, x: from, width: Math.max(1, to - from) }];
  });
}

export function Tracks({ title, tracks, arrows = [], whole, opening = whole, legend }) {
  const [ref, width] = useWidth();
  const [chosen, setView] = useState();
  const [pointed, point] = useState();
  const drag = useRef();
  const [start, end] = chosen ?? opening;
  const length = Math.max(SHORTEST_MS, end - start);
  const right = width - RIGHT;
  const X = (ms) => LABELS + ((ms - start) / length) * (right - LABELS);
  const show = (from, span) => {
    span = Math.min(Math.max(span, SHORTEST_MS), whole[1] - whole[0]);
    from = Math.min(Math.max(from, whole[0]), whole[1] - span);
    setView([from, from + span]);
  };
  const zoom = (factor, share = 0.5) => show(start + share * length * (1 - factor), length * factor);
  const frame = (bar) => show(bar.start - (bar.end - bar.start) * 0.05, (bar.end - bar.start) * 1.1);
  const onWheel = (event) => {
    if (!event.ctrlKey && !event.metaKey && Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
    event.preventDefault();
    const share = (event.clientX - ref.current.getBoundingClientRect().left - LABELS) / (right - LABELS);
    if (event.ctrlKey || event.metaKey) zoom(Math.exp(Math.max(-40, Math.min(40, event.deltaY)) / 100), Math.max(0, share));
    else show(start + (event.deltaX / width) * length, length);
  };
  const onKeyDown = (event) => {
    const act = {
      "+": () => zoom(0.5),
      "=": () => zoom(0.5),
      "-": () => zoom(2),
      0: () => setView(null),
      ArrowLeft: () => show(start - length / 5, length),
      ArrowRight: () => show(start + length / 5, length),
    }[event.key];
    if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    act();
  };
  const onPointerMove = (event) => {
    if (event.buttons !== 1 || !drag.current) return;
    show(drag.current.start - ((event.clientX - drag.current.x) / (right - LABELS)) * length, length);
  };

  const [placed, height] = place(tracks);
  const middles = new Map(
    placed.flatMap((track) => track.lanes.flatMap((lane) => lane.bars.map((bar) => [bar.id, lane.y + lane.height / 2]))),
  );
  const inView = arrows.filter((arrow) => arrow.sent >= start && arrow.received <= end);
  const marks = timeMarks(start, length, (right - LABELS) / 110);
  const rect = ({ bar, x, width: wide }, lane) => html`
    <rect class=${bar.kind} x=${x} y=${lane.y} width=${wide} height=${lane.height} onPointerEnter=${() => point(bar)} />`;
  const draw = (lane) => visible(lane.bars, X, LABELS, right).map((shown) => {
    const { bar, x, width: wide } = shown;
    return html`
      <g key=${bar.id} class="bar ${bar.marked ? "marked" : ""}" tabindex=${bar.over ? 0 : null} aria-label=${bar.about}
        onFocus=${() => point(bar)} onDblClick=${() => frame(bar)} onKeyDown=${(event) => event.key === "Enter" && frame(bar)}>
        ${rect(shown, lane)}
        ${visible((bar.over ?? []).filter((each) => X(each.end) - X(each.start) > 0.3), X, LABELS, right).map((each) => rect(each, lane))}
        ${bar.over && html`<rect class="outline ${wide > 6 ? "wide" : ""} ${bar.status ?? ""}" x=${x} y=${lane.y} width=${wide} height=${lane.height} />`}
        ${bar.label && html`<text x=${x + 5} y=${lane.y + lane.height / 2 + 4}>${cut(bar.label, wide - 8)}</text>`}
      </g>`;
  });
  return html`
    <${Card} title=${title} note="Drag to move. Double-click a bar, or hold Ctrl and scroll, to zoom." actions=${html`
      <button class="small" aria-label="Zoom out" onClick=${() => zoom(2)}>−</button>
      <button class="small" aria-label="Zoom in" onClick=${() => zoom(0.5)}>+</button>
      <button class="small" onClick=${() => setView(null)}>Reset</button>`}>
      <div class="tracks" ref=${ref} tabindex="0" role="group" aria-label="${title}. Plus and minus zoom, and arrows move."
        style=${{ height: `${height}px` }} onWheel=${onWheel} onKeyDown=${onKeyDown} onPointerMove=${onPointerMove}
        onPointerDown=${(event) => (drag.current = { x: event.clientX, start })}
        onPointerLeave=${() => point((drag.current = null))}>
        ${width > 0 && html`
          <svg width=${width} height=${height}>
            ${marks.map(([ms, text]) => html`
              <path class="grid" d="M${X(ms)} ${AXIS - 4}V${height}" />
              <text class="tick" x=${X(ms)} y="17" text-anchor=${X(ms) > right - 20 ? "end" : "middle"}>${text}</text>`)}
            ${placed.map((track) => html`
              <g key=${track.key ?? track.label} data-track=${track.label}>
                ${track.first && html`<path class="grid" d="M0 ${track.top}H${width}" />`}
                <text class=${track.first ? "name" : ""} x=${track.first ? 16 : 26} y=${track.labelY}>
                  ${cut(track.label, LABELS - 28)}
                </text>
                ${track.note && html`<text x="16" y=${track.labelY + 15}>${cut(track.note, LABELS - 10)}</text>`}
                ${track.lanes.map(draw)}
              </g>`)}
            ${inView.length <= ARROWS_MAX && inView.map(({ from, to, sent, received }) => middles.has(from) && middles.has(to) && html`
              <path class="arrow" d="M${X(sent)} ${middles.get(from)}L${X(received)} ${middles.get(to)}" />
              <circle class="arrow" cx=${X(received)} cy=${middles.get(to)} r="1.8" />`)}
          </svg>`}
      </div>
      <footer class="readout">
        <span class="grow clip" role="status">
          ${pointed && html`${pointed.about}${" "}<b>${duration(pointed.end - pointed.start)}</b>`}
        </span>
        ${legend.map(([kind, name]) => html`<span class="key ${kind}">${name}</span>`)}
      </footer>
    <//>`;
}
