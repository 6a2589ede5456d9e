// A line chart, drawn as SVG.
import { number, ticks } from "../lib/format.js";
import { html, useState, useWidth } from "../lib/html.js";
import { Card } from "../lib/parts.js";

const HEIGHT = 220;
const MARGIN = { left: 58, right: 20, top: 14, bottom: 42 };
const COLOURS = 4;
const DOTS_MAX = 40;

function extent(values) {
  const low = values.reduce((one, other) => Math.min(one, other));
  const high = values.reduce((one, other) => Math.max(one, other));
  const pad = high - low > Math.abs(high) * 1e-9 ? 0 : Math.abs(high) / 10 || 1;
  return [low - pad, high + pad];
}

const nearest = (points, x) =>
  points.reduce((best, point) => (Math.abs(point[0] - x) <= Math.abs(best[0] - x) ? point : best));

// A series is { name, points: [[x, y], ...] }. With `square`, both axes run from 0 to 1.
export function Chart({ title, note, series, xLabel, yLabel, square }) {
  const [ref, width] = useWidth();
  const [cursor, setCursor] = useState(null);
  const all = series.flatMap((each) => each.points);
  const [x0, x1] = square ? [0, 1] : extent(all.map(([x]) => x));
  const [low, high] = square ? [0, 1] : extent(all.map(([, y]) => y));
  const pad = square ? 0 : (high - low) * 0.08;
  const [y0, y1] = [low - pad, high + pad];
  const [right, bottom] = [width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const X = (x) => MARGIN.left + ((x - x0) / (x1 - x0)) * (right - MARGIN.left);
  const Y = (y) => bottom - ((y - y0) / (y1 - y0)) * (bottom - MARGIN.top);
  const line = (points) => `M${points.map(([x, y]) => `${X(x).toFixed(1)} ${Y(y).toFixed(1)}`).join("L")}`;
  const point = (event) => {
    const share = (event.clientX - ref.current.getBoundingClientRect().left - MARGIN.left) / (right - MARGIN.left);
    setCursor(nearest(all, x0 + share * (x1 - x0))[0]);
  };
  const step = (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!by) return;
    const xs = [...new Set(all.map(([x]) => x))].sort((one, other) => one - other);
    setCursor(xs[xs.indexOf(cursor) + by] ?? cursor ?? xs[0]);
  };
  const legend = series.map(({ name, points }, index) => html`
    <span class="key series-${index % COLOURS}">
      ${name}${(cursor !== null || !square) && html`
        <b>${number((cursor === null ? points.at(-1) : nearest(points, cursor))[1])}</b>`}
    </span>`);
  return html`
    <${Card} title=${title} note=${note} actions=${legend}>
      <div class="chart" ref=${ref} tabindex="0" role="img" aria-label="${title}: ${yLabel} by ${xLabel}"
        onPointerMove=${point} onPointerLeave=${() => setCursor(null)} onKeyDown=${step} onBlur=${() => setCursor(null)}>
        ${width > 0 && html`
          <svg width=${width} height=${HEIGHT}>
            ${ticks(y0, y1, 5).map((y) => html`
              <path class="grid" d="M${MARGIN.left} ${Y(y)}H${right}" />
              <text x=${MARGIN.left - 8} y=${Y(y) + 4} text-anchor="end">${number(y)}</text>`)}
            ${ticks(x0, x1, width / 80, square ? 0 : 1).map((x) => html`
              <text x=${X(x)} y=${bottom + 17} text-anchor="middle">${number(x)}</text>`)}
            <text x=${(MARGIN.left + right) / 2} y=${HEIGHT - 9} text-anchor="middle">
              ${xLabel}${cursor !== null && ` ${number(cursor)}`}
            </text>
            ${square && html`
              <text transform="translate(22 ${(MARGIN.top + bottom) / 2}) rotate(-90)" text-anchor="middle">${yLabel}</text>
              <path class="guide" d=${line([[0, 0], [1, 1]])} />`}
            ${cursor !== null && html`<path class="guide" d="M${X(cursor)} ${MARGIN.top}V${bottom}" />`}
            ${series.map(({ points }, index) => html`
              <g class="series series-${index % COLOURS}">
                <path d=${line(points)} />
                ${!square && points.length <= DOTS_MAX && points.map(([x, y]) => html`<circle cx=${X(x)} cy=${Y(y)} r="2.5" />`)}
              </g>`)}
          </svg>`}
      </div>
    <//>`;
}
