// The page where an admin approves or rejects partners' jobs.
import { post, v1 } from "../lib/api.js";
import { html, useState } from "../lib/html.js";
import { useData } from "../lib/live.js";
import {
  Card, Dialog, Empty, Facts, JobLink, Loaded, Page, Table, Tags, Values, When, useMay, useParty,
} from "../lib/parts.js";

const TASKS = [
  ["Step", (task) => html`<span class="strong">${task.step}</span>`],
  ["Component", (task) => task.component],
  ["Role", (task) => task.role],
  ["Inputs", (task) => Object.values(task.inputs).flat().join(", ")],
  ["Parameters", (task) => html`<${Values} values=${task.parameters} />`],
];

function Footprint({ job, approval }) {
  const seats = Object.entries(job.parties).flatMap(([role, ids]) => ids.map((id) => `${id} as ${role}`));
  return html`
    <${Facts} items=${[
      ["Reads", approval.tables.length ? html`<${Tags} items=${approval.tables} />` : "No table"],
      ["Runs", approval.components.length ? html`<${Tags} items=${approval.components} />` : "Nothing here"],
      ["Parties", html`<${Tags} items=${seats} />`],
    ]} />
    ${approval.reveals.length > 0 && html`
      <ul aria-label="What it reveals">${approval.reveals.map(({ text }) => html`<li>${text}</li>`)}</ul>`}
    ${approval.sweep.length > 0 && html`
      <p>It is the first of a sweep. The approval covers one run with each of these ${approval.sweep.length} settings:</p>
      <ol aria-label="The sweep's settings">
        ${approval.sweep.map((values) => html`<li><${Values} values=${values} /></li>`)}</ol>`}`;
}

export function Approval({ job, title }) {
  // What was on the screen when the admin chose. The server refuses its digest if the job has changed since.
  const [approving, setApproving] = useState();
  const [rejecting, setRejecting] = useState();
  const actions = useMay("admin")
    ? html`
      <button onClick=${() => setRejecting(true)}>Reject</button>
      <button class="primary" onClick=${() => setApproving(job.approval)}>Approve</button>`
    : html`<span class="soft">An admin decides</span>`;
  return html`
    <${Card} title=${title ?? html`<${JobLink} id=${job.job_id} name=${job.name} />`} actions=${actions}
      note=${html`From ${job.user} at party ${job.initiator}, <${When} at=${job.created_at} />`}>
      <div class="body"><${Footprint} job=${job} approval=${job.approval} /></div>
      <${Table} rows=${job.approval.tasks} columns=${TASKS} />
    <//>
    ${approving && html`
      <${Dialog} title="Approve this job?" verb="Approve job" onClose=${() => setApproving(null)}
        act=${({ rows }) => post(v1("jobs", job.job_id, "approve"), { digest: approving.digest, allow: rows ? ["rows"] : [] })}>
        <p class="soft">It may then run here once, just as it is now. Other jobs still have to ask.</p>
        <${Footprint} job=${job} approval=${approving} />
        ${approving.needs.includes("rows") && html`
          <label class="row"><input type="checkbox" name="rows" required />Allow partners to learn values about single rows</label>`}
      <//>`}
    ${rejecting && html`
      <${Dialog} title="Reject this job?" verb="Reject job" kind="danger" onClose=${() => setRejecting(false)}
        act=${({ reason }) => post(v1("jobs", job.job_id, "reject"), { reason: reason.trim() || null })}>
        <p class="soft">It fails at every party, and each of them can read your reason.</p>
        <label>Reason<input name="reason" maxlength="1000" placeholder="Optional" /></label>
      <//>`}`;
}

export function Approvals() {
  const { awaiting_approval: waiting } = useParty();
  return html`
    <${Page} title="Approvals" about="Partners' jobs that no grant covers. Nothing of them runs here until an admin agrees.">
      <${Loaded} state=${useData("ui/approvals")}>${(jobs) => html`
        ${jobs.map((job) => html`<${Approval} key=${job.job_id} job=${job} />`)}
        ${jobs.length > 0 && waiting > jobs.length && html`
          <p class="soft">These are the oldest ${jobs.length} of ${waiting}.</p>`}
        ${!jobs.length && html`
          <${Card}><${Empty} icon="approvals" title="Nothing waits for approval">
            When a partner asks for more than its grants allow, you see here what the job would read and run.
          <//><//>`}`}
      <//>
    <//>`;
}
