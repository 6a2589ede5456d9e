// What the party stores: tables, models and tasks' objects.
import { v1 } from "../lib/api.js";
import { bytes, count, members } from "../lib/format.js";
import { html } from "../lib/html.js";
import { useData } from "../lib/live.js";
import {
  Card, Columns, Download, Empty, JobLink, Loaded, Page, Stat, Table, Tags, When,
} from "../lib/parts.js";

const TABLES = [
  ["Table", (table) => html`<span class="strong">${table.name}</span>`, "name"],
  ["Columns", (table) => html`<${Columns} columns=${table.columns} />`],
  ["Id column", (table) => table.id_column, "narrow"],
  ["Rows", (table) => count(table.rows), "number narrow"],
  ["Size", (table) => bytes(table.bytes), "number narrow"],
  ["Uploaded", (table) => html`<${When} at=${table.created_at} />`, "number narrow"],
  ["", (table) => html`
    <${Download} label="CSV" name="${table.name.replace("/", "_")}.csv"
      path=${v1("tables", ...table.name.split("/"), "data")} />`, "number narrow"],
];
const MODELS = [
  ["Model", (model) => html`
    <${JobLink} id=${model.job_id} name=${model.name} /><span class="soft mono minor">${model.model_version}</span>`, "name"],
  ["Fitted steps", (model) => html`<${Tags} items=${model.steps} />`],
  ["Parties", (model) => members(model.parties).join(", ")],
  ["Saved", (model) => html`<${When} at=${model.created_at} />`, "number narrow"],
  ["", (model) => html`
    <${Download} label="Export" name="${model.model_version}.zip" path=${v1("models", model.model_version, "archive")} />`,
    "number medium"],
];
const OBJECTS = [
  ["Object", (object) => html`<span class="mono">${object.name}</span>`],
  ["Kind", (object) => html`<span class="tag">${object.kind === "memory" ? "shared memory" : object.kind}</span>`, "medium"],
  ["Owner", (object) => html`
    ${object.step} <span class="soft">as ${object.role}${object.version ? `, attempt ${object.version}` : ""}</span>`],
  ["Job", (object) => html`<${JobLink} id=${object.job_id} name=${object.job_name} />`],
  ["User", (object) => object.user, "narrow"],
  ["Size", (object) => bytes(object.bytes), "number narrow"],
];
const MODELS_SHOWN = 200;

export const Tables = () => html`
  <${Page} title="Tables" about="The data stored at this party. Partners reach it only through grants and approvals.">
    <${Loaded} state=${useData(v1("tables"))}>${(tables) => html`
      <${Card}>
        <${Table} kind="fixed" rows=${tables} id=${(table) => table.name} columns=${TABLES} empty=${html`
          <${Empty} icon="tables" title="No tables yet" command="fedsched table upload people.csv demo/people">
            Upload a CSV, Parquet or Excel file for jobs to read.
          <//>`} />
      <//>`}
    <//>
  <//>`;

export const Models = () => html`
  <${Page} title="Models" about="This party's shares of what jobs have trained.">
    <${Loaded} state=${useData(v1("models"))}>${(models) => html`
      <${Card}>
        <${Table} kind="fixed" rows=${models.slice(0, MODELS_SHOWN)} id=${(model) => model.model_version}
          columns=${MODELS} empty=${html`
            <${Empty} icon="models" title="No models yet">A job that trains a model saves it here when it succeeds.<//>`} />
      <//>
      ${models.length > MODELS_SHOWN && html`
        <p class="soft">The newest ${MODELS_SHOWN} of ${count(models.length)}. <code>fedsched model list</code> has all.</p>`}`}
    <//>
  <//>`;

export const Objects = () => html`
  <${Page} title="Objects" about="What running and recent tasks keep in the store, largest first.">
    <${Loaded} state=${useData("ui/objects", { every: 2000, version: 0 })}>${(store) => html`
      <div class="stats">
        <${Stat} label="Objects" value=${count(store.count)}
          note=${store.count > store.objects.length && `the largest ${store.objects.length} are listed`} />
        <${Stat} label="In this node's memory" value=${bytes(store.memory_bytes)} />
        <${Stat} label="On disk" value=${bytes(store.disk_bytes)} />
      </div>
      <${Card}>
        <${Table} kind="fixed" rows=${store.objects} columns=${OBJECTS}
          id=${(each) => [each.job_id, each.step, each.role, each.version, each.kind, each.name].join()} empty=${html`
            <${Empty} icon="objects" title="The store is empty">
              Tasks' outputs appear here, and so does what they share with <code>ctx.put</code> while they run.
            <//>`} />
      <//>`}
    <//>
  <//>`;
