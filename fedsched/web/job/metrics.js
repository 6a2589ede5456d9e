// The tab with a job's metrics and curves.
import { query, v1 } from "../lib/api.js";
import { groupBy, isLive, members, number } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useData } from "../lib/live.js";
import { Card, Empty, Loaded, Select, Stat, Table, useParty } from "../lib/parts.js";
import { setOptions } from "../lib/route.js";
import { Chart } from "./chart.js";

// Each question to a partner is an entry in its audit record, so those are asked seldom.
export function useResults(job, party) {
  const live = isLive(job.status);
  const path = (what) => v1("jobs", job.job_id, what) + query({ party });
  const version = party ? `${job.run} ${job.status} ${job.progress}` : job.revision;
  return {
    metrics: useData(path("metrics"), { version, every: live ? (party ? 30_000 : 1500) : 0 }),
    summaries: useData(path("summaries"), { version }),
  };
}

function iterated(metrics) {
  const points = metrics.filter((metric) => metric.iteration !== null && metric.value !== null);
  return [...groupBy(points, (metric) => `${metric.step} ${metric.name}`)].map(([key, group]) => ({
    key,
    title: group[0].name === "loss" ? "Loss" : group[0].name,
    note: group[0].step,
    xLabel: "Iteration",
    yLabel: group[0].name,
    series: [...groupBy(group, (metric) => metric.role)].map(([name, own]) => ({
      name,
      points: own.map((metric) => [metric.iteration, metric.value]).sort((one, other) => one[0] - other[0]),
    })),
  }));
}

// Any component may write a summary, so only what has the shape of a curve is drawn.
function roc({ step, role, summary }) {
  const numbers = (list) => Array.isArray(list) && list.length > 0 && list.every(Number.isFinite);
  const series = Object.entries(summary?.roc ?? {})
    .filter(([, curve]) => numbers(curve?.fpr) && numbers(curve.tpr) && curve.fpr.length === curve.tpr.length)
    .map(([name, { fpr, tpr }]) => {
      const auc = summary.metrics?.[name]?.auc;
      return { name: Number.isFinite(auc) ? `${name}, AUC ${auc.toFixed(3)}` : name, points: fpr.map((x, at) => [x, tpr[at]]) };
    });
  const axes = { square: true, xLabel: "False positive rate", yLabel: "True positive rate" };
  return series.length ? [{ key: `roc ${step} ${role}`, title: "ROC", note: step, series, ...axes }] : [];
}

export function Curves({ metrics, summaries, most }) {
  const charts = [...iterated(metrics), ...summaries.flatMap(roc)].slice(0, most);
  return charts.length > 0 && html`<div class="charts">${charts.map((chart) => html`<${Chart} ...${chart} />`)}</div>`;
}

function Figures({ metrics }) {
  const columns = [
    ["Step", ([{ step, role }]) => html`<span class="strong">${step}</span> <span class="soft">as ${role}</span>`, "name"],
    ["Metrics", (group) => html`
      <div class="figures">
        ${[...groupBy(group, (metric) => metric.name)].map(([name, values]) => html`
          <${Stat} label=${name} value=${number(values.at(-1).value)} />`)}
      </div>`],
  ];
  const rows = [...groupBy(metrics, (metric) => `${metric.step} ${metric.role}`).values()];
  return rows.length > 0 && html`<${Card}><${Table} kind="fixed" rows=${rows} columns=${columns} /><//>`;
}

export function Metrics({ job, options }) {
  const me = useParty().party_id;
  const party = options.party === me ? null : options.party;
  const { metrics, summaries } = useResults(job, party);
  return html`
    <div class="row">
      <${Select} label="Whose metrics" value=${party ?? me} onChange=${(value) => setOptions({ party: value })}
        choices=${members(job.parties).map((id) => [id, id === me ? `Party ${id} (here)` : `Party ${id}`])} />
      <span class="soft">A partner's metrics show if its grants allow it.</span>
    </div>
    <${Loaded} state=${metrics}>${(all) => html`
      <${Curves} metrics=${all} summaries=${summaries.data ?? []} />
      <${Figures} metrics=${all.filter((metric) => metric.iteration === null)} />
      ${!all.length && html`
        <${Card}><${Empty} icon="models" title="No metrics at party ${party ?? me}">
          What a component reports with <code>ctx.metric</code> appears here, as a curve if it has an iteration.
        <//><//>`}`}
    <//>`;
}
