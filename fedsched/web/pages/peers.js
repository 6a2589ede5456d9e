// The page of peers and their grants.
import { post, v1 } from "../lib/api.js";
import { duration, plural } from "../lib/format.js";
import { html, useEffect } from "../lib/html.js";
import { useData } from "../lib/live.js";
import {
  Card, Empty, Loaded, Page, Prose, Status, Table, Trouble, When, useAction, useMay,
} from "../lib/parts.js";

function Health({ peer, check, checking }) {
  const problem = peer.problem ?? check?.problem ?? peer.note;
  if (problem) {
    return html`
      <${Status} status="failed" label="Unreachable" />
      <p class="soft minor"><${Prose} text="${problem} ${check?.remedy ?? ""}" /></p>`;
  }
  if (check?.note) {
    return html`<${Status} status="unknown" label="No link" /><p class="soft minor"><${Prose} text=${check.note} /></p>`;
  }
  if (!check) return html`<${Status} status="unknown" label=${checking ? "Checking…" : "No known trouble"} />`;
  return html`
    <${Status} status="success" label="Healthy" />
    <p class="soft minor">Both ways, ${duration(check.round_trip_ms)} round trip${check.via && `, through ${check.via}`}</p>`;
}

const Backlog = ({ peer }) =>
  peer.commands
    ? html`${plural(peer.commands, "command")}<p class="soft minor">Oldest: <${When} at=${peer.oldest_at} /></p>`
    : html`<span class="soft">None</span>`;

const Grants = ({ grants = [] }) =>
  grants.length
    ? grants.map((grant) => html`
      <p class="minor">
        <span class="soft">Runs</span> ${grant.components.join(", ") || "nothing"}
        <span class="soft"> on</span> ${grant.tables.join(", ") || "no table"}
        ${grant.show.length > 0 && html`<span class="soft">; sees</span> ${grant.show.join(", ")}`}
        ${grant.relay && html`<span class="soft">; is relayed for</span>`}
        ${grant.peer.startsWith("@") && html`<span class="soft">; as one of</span> ${grant.peer}`}
      </p>`)
    : html`<span class="soft">None: each job asks</span>`;

export function Peers() {
  const state = useData("ui/peers", { every: 3000 });
  const grants = useData(v1("grants")).data ?? [];
  const admin = useMay("admin");
  const [check, { busy, error, result = [] }] = useAction(() => post(v1("peers", "check")));
  useEffect(() => void (admin && check()), []);
  const columns = [
    ["Party", (peer) => html`
      <span class="strong">${peer.party_id}</span>
      <span class="soft clip minor" title="Key ${peer.fingerprint}">${peer.url ?? "No inbound port"}</span>`, "name"],
    ["Health", (peer) => html`
      <${Health} peer=${peer} checking=${busy} check=${result.find((each) => each.party_id === peer.party_id)} />`],
    ["Backlog", (peer) => html`<${Backlog} peer=${peer} />`, "medium"],
    ["Grants", (peer) => html`<${Grants} grants=${grants.filter((grant) => grant.parties.includes(peer.party_id))} />`],
  ];
  return html`
    <${Page} title="Peers" about="The parties that this one is paired with, and the commands that wait to reach them."
      actions=${admin && html`<button aria-busy=${busy} onClick=${check}>Check links</button>`}>
      <${Trouble} error=${error} />
      <${Loaded} state=${state}>${(peers) => html`
        <${Card}>
          <${Table} kind="fixed" rows=${peers} id=${(peer) => peer.party_id} columns=${columns} empty=${html`
            <${Empty} icon="peers" title="No peers yet" command="fedsched peer add card.json">
              Swap cards with a partner to run jobs together.
            <//>`} />
        <//>`}
      <//>
    <//>`;
}
