// The components and hooks that the pages share.
import { download } from "./api.js";
import { ago, plain } from "./format.js";
import { createContext, html, useContext, useEffect, useLayoutEffect, useRef, useState } from "./html.js";
import { Icon } from "./icons.js";
import { refreshAll } from "./live.js";
import { href } from "./route.js";

const ROLES = ["viewer", "submitter", "admin"];
const WORDS = { pass: "skipped", timeout: "timed out", unknown: "not told", unrun: "not run" };

export const Party = createContext();
export const useParty = () => useContext(Party);

export function useMay(role) {
  return ROLES.indexOf(useParty().role) >= ROLES.indexOf(role);
}

export function useTitle(title) {
  const { party_id } = useParty();
  useEffect(() => void (document.title = `${title} · ${party_id} · fedsched`), [title]);
}

// Draws again every second, for durations that are still growing.
export function useClock(ticking) {
  const [, tick] = useState();
  useEffect(() => {
    const timer = ticking && setInterval(() => document.hidden || tick({}), 1000);
    return () => clearInterval(timer);
  }, [ticking]);
}

export function Page({ title, about, actions, children }) {
  useTitle(title);
  return html`
    <header class="page-head">
      <div><h1>${title}</h1>${about && html`<p class="soft">${about}</p>`}</div>
      <div class="row">${actions}</div>
    </header>
    ${children}`;
}

export const Card = ({ title, note, actions, children }) => html`
  <section class="card">
    ${title && html`
      <header><h2>${title}</h2><span class="soft grow">${note}</span><div class="row">${actions}</div></header>`}
    ${children}
  </section>`;

export const statusWord = (status) => WORDS[status] ?? status;

export const Status = ({ status, label }) =>
  html`<span class="status ${status}"><${Icon} name=${status} />${label ?? statusWord(status)}</span>`;

export const Meter = ({ fraction, kind = "", label }) => html`
  <span class="meter ${kind}" role="progressbar" aria-label=${label} aria-valuenow=${Math.round(100 * fraction)}>
    <span style=${{ width: `${100 * Math.min(1, fraction)}%` }} />
  </span>`;

export const Stat = ({ label, value, note, children }) => html`
  <div class="stat"><span class="soft">${label}</span><p><b>${value}</b> <span class="soft">${note}</span></p>${children}</div>`;

export const When = ({ at }) =>
  at && html`<time datetime=${at} title=${new Date(at).toLocaleString()}>${ago(at)}</time>`;

export const JobLink = ({ id, name }) =>
  html`<a class=${name ? "strong clip" : "mono"} href=${href(`jobs/${id}`)} title=${name}>${name || id}</a>`;

export const Tags = ({ items }) =>
  html`<span class="tags">${items.map((item) => html`<span class="tag">${item}</span>`)}</span>`;

// The server's messages put commands in backticks.
export const Prose = ({ text }) =>
  (text ?? "").split(/`([^`]+)`/).map((part, index) => (index % 2 ? html`<code>${part}</code>` : part));

export const Empty = ({ icon, title, command, children }) => html`
  <div class="empty">
    ${icon && html`<${Icon} name=${icon} />`}
    <h3>${title}</h3>
    <p class="soft">${children}</p>
    ${command && html`<code>${command}</code>`}
  </div>`;

export function NeedsRole({ role, what }) {
  const party = useParty();
  return html`
    <${Card}><${Empty} icon="lock" title="${what} need the role ${role}">
      You are signed in as ${party.user}, with the role ${party.role}.
    <//><//>`;
}

export const Notice = ({ kind, text, hint, children }) => html`
  <div class="notice ${kind}" role=${kind === "failed" ? "alert" : "status"}>
    <${Icon} name=${kind} />
    <div>
      <p><${Prose} text=${text} /></p>
      ${hint && html`<p class="soft"><${Prose} text=${hint} /></p>`}
      ${children}
    </div>
  </div>`;

export const Trouble = ({ error }) =>
  error && html`<${Notice} kind="failed" text=${error.message} hint=${error.hint} />`;

// Shows what `useData` gave. An unreachable server is reported once, by the frame in app.js.
export function Loaded({ state: { data, error }, children }) {
  if (data !== undefined) return html`<${Trouble} error=${error?.status ? error : null} />${children(data)}`;
  return error ? html`<${Trouble} error=${error} />` : html`<p class="loading soft" role="status">Loading…</p>`;
}

// A column is [heading, cell, class].
export const Table = ({ rows, id, columns, empty, kind = "" }) =>
  !rows.length ? empty : html`
    <div class="scroll">
      <table class=${kind}>
        <thead><tr>${columns.map(([name, , style]) => html`<th scope="col" class=${style}>${name}</th>`)}</tr></thead>
        <tbody>
          ${rows.map((row, index) => html`
            <tr key=${id ? id(row) : index}>
              ${columns.map(([, cell, style]) => html`<td class=${style}>${cell(row)}</td>`)}
            </tr>`)}
        </tbody>
      </table>
    </div>`;

export const Facts = ({ items }) => html`
  <dl class="facts">
    ${items.filter(([, value]) => value).map(([name, value]) => html`<dt>${name}</dt><dd>${value}</dd>`)}
  </dl>`;

export function Values({ values }) {
  const entries = Object.entries(values ?? {});
  if (!entries.length) return html`<span class="soft">None</span>`;
  return html`<span class="tags">${entries.map(([name, value]) => html`
    <span class="tag mono"><span class="soft">${name}</span> ${plain(value)}</span>`)}</span>`;
}

export const Columns = ({ columns }) => html`
  <details>
    <summary>${columns.length} ${columns.length === 1 ? "column" : "columns"}</summary>
    <${Values} values=${Object.fromEntries(columns.map((column) => [column.name, column.type]))} />
  </details>`;

export const Select = ({ label, value, choices, onChange }) => html`
  <select aria-label=${label} value=${value ?? ""} onChange=${(event) => onChange(event.target.value)}>
    ${choices.map(([choice, text]) => html`<option key=${choice} value=${choice}>${text}</option>`)}
  </select>`;

export function useAction(act) {
  const [state, setState] = useState({});
  const run = async (...values) => {
    if (state.busy) return;
    setState({ busy: true });
    try {
      setState({ result: await act(...values) });
    } catch (error) {
      setState({ error });
    }
    refreshAll();
  };
  return [run, state];
}

// Asks before it acts, and stays open to show a refusal. `act` gets the values of the fields inside.
export function Dialog({ title, verb, kind = "primary", act, onClose, children }) {
  const ref = useRef();
  const [run, { busy, error }] = useAction(async (values) => {
    await act(values);
    ref.current?.close();
  });
  useLayoutEffect(() => ref.current.showModal(), []);
  const submit = (event) => {
    event.preventDefault();
    run(Object.fromEntries(new FormData(event.target)));
  };
  return html`
    <dialog ref=${ref} onClose=${onClose} aria-label=${title}>
      <form onSubmit=${submit}>
        <h2>${title}</h2>
        ${children}
        <${Trouble} error=${error} />
        <div class="row end">
          <button type="button" onClick=${() => ref.current.close()}>Cancel</button>
          <button class=${kind} aria-busy=${busy}>${verb}</button>
        </div>
      </form>
    </dialog>`;
}

export function Download({ path, name, label, act = () => download(path, name) }) {
  const [run, { busy, error }] = useAction(act);
  return useMay("submitter") && html`
    <button class="small" aria-busy=${busy} onClick=${run} aria-label="Download ${name}">
      <${Icon} name="download" />${label}
    </button>
    <${Trouble} error=${error} />`;
}
