// The page of recent events.
import { query, v1 } from "../lib/api.js";
import { plain } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useData } from "../lib/live.js";
import { Card, Empty, JobLink, Loaded, Page, Table, When, useMay } from "../lib/parts.js";
import { href } from "../lib/route.js";

const PAGE_SIZE = 100;

function Details({ details }) {
  const known = Object.entries(details).filter(([, value]) => !["null", "[]", "{}", ""].includes(plain(value)));
  const line = (entries) => entries.map(([name, value]) => html`
    <span class="pair"><span class="soft">${name}</span> ${plain(value)}</span>`);
  const brief = known.filter(([name]) => !name.includes("digest"));
  return html`
    <span class="clip minor" title=${known.map(([name, value]) => `${name}: ${plain(value)}`).join("\n")}>${line(brief)}</span>`;
}

const COLUMNS = [
  ["When", (event) => html`<${When} at=${event.at} />`, "narrow"],
  ["Event", (event) => html`<span class="strong">${event.action}</span>`, "medium"],
  ["By", (event) => html`<span class="clip">${event.actor}</span>`, "narrow"],
  ["Job", (event) => event.job_id && html`<${JobLink} id=${event.job_id} />`, "medium"],
  ["Details", (event) => html`<${Details} details=${event.details} />`],
];

// The audit record is for admins. Other users get events derived from the job list.
function ofJobs(jobs) {
  const events = jobs.flatMap(({ job_id, name, user, status, reason, created_at, started_at, ended_at }) => [
    { job_id, at: ended_at, action: "job.end", actor: "(server)", details: { name, status, reason } },
    { job_id, at: started_at, action: "job.start", actor: "(server)", details: { name } },
    { job_id, at: created_at, action: "job.submit", actor: user, details: { name } },
  ]);
  return events.filter((event) => event.at).sort((one, other) => other.at.localeCompare(one.at)).slice(0, PAGE_SIZE);
}

export function Events({ options: { before } }) {
  const admin = useMay("admin");
  const state = useData(admin ? v1("audit") + query({ before, max_size: PAGE_SIZE }) : v1("jobs"));
  const about = admin ? "Who did what at this party, from the audit record." : "What has happened to recent jobs.";
  return html`
    <${Page} title="Events" about=${about}>
      <${Loaded} state=${state}>${(rows) => html`
        <${Card}>
          <${Table} kind="fixed dense" rows=${admin ? rows : ofJobs(rows)} columns=${COLUMNS}
            id=${(event) => event.number ?? event.job_id + event.action}
            empty=${html`<${Empty} icon="events" title="Nothing has happened yet" />`} />
        <//>
        <div class="row end">
          ${before && html`<a class="button" href="#/events">Newest</a>`}
          ${rows.at(-1)?.number > 1 && html`
            <a class="button" href=${href("events", { before: rows.at(-1).number })} onClick=${() => scrollTo(0, 0)}>Older</a>`}
        </div>`}
      <//>
    <//>`;
}
