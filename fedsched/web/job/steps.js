// A job's steps, each with its task at every seat.
import { groupBy } from "../lib/format.js";

// The first of these that any of a step's tasks has is the step's own status.
const PRECEDENCE = ["failed", "timeout", "running", "canceled", "waiting", "unrun", "success", "pass", "unknown"];

export const seatKey = (task) => `${task.role} ${task.party_id}`;

export function stepsOf(job) {
  const known = groupBy(job.tasks, (task) => task.step);
  const steps = job.steps.map((name) => {
    const { uses, roles, inputs, needs } = job.spec.steps[name];
    const sources = Object.values(inputs).flat().map((reference) => reference.split(".")[0]);
    const upstream = [...new Set([...sources, ...needs])].filter((source) => job.steps.includes(source));
    return { name, uses, roles, upstream };
  });
  // Only the initiator hears of others' tasks. But a step starts once those before it have succeeded
  // everywhere, which tells a member of those.
  const behind = new Set(job.status === "success" ? job.steps : []);
  for (const step of steps.toReversed()) {
    if (behind.has(step.name) || known.get(step.name)?.some((task) => task.started_at)) {
      step.upstream.forEach((source) => behind.add(source));
    }
  }
  return steps.map((step) => {
    const told = new Map((known.get(step.name) ?? []).map((task) => [seatKey(task), task]));
    const untold = behind.has(step.name) ? "success" : "unknown";
    const tasks = step.roles
      .flatMap((role) => job.parties[role].map((party_id) => ({ role, party_id, status: untold })))
      .map((seat) => told.get(seatKey(seat)) ?? seat)
      .map((task) => (task.status === "waiting" && job.ended_at ? { ...task, status: "unrun" } : task));
    return { ...step, tasks, status: PRECEDENCE.find((status) => tasks.some((task) => task.status === status)) };
  });
}
