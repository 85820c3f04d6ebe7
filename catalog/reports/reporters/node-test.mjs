// A node:test reporter that writes the run's results as JSON. Node's own `junit` leaves out why a file did not load.
import { resolve } from "node:path";
import { inspect } from "node:util";

const valid = (text) => Buffer.from(text).toString();

export default async function* (events) {
  const results = { passed: 0, skipped: 0, failures: [] };
  const printed = new Map();
  for await (const { type, data } of events) {
    if (type === "test:stderr") {
      const file = resolve(data.file);
      printed.set(file, ((printed.get(file) ?? "") + data.message).slice(-20000));
    }
    if (type !== "test:pass" && type !== "test:fail") continue;
    const { error, type: kind } = data.details;
    if (type === "test:pass" || data.skip || data.todo) {
      if (kind !== "suite") results[data.skip || data.todo ? "skipped" : "passed"]++;
    } else if (error?.failureType !== "subtestsFailed") {
      const cause = error?.cause ?? error;
      // A file that fails outside any test is reported under its own name.
      const said = printed.get(resolve(data.name)) ?? "";
      results.failures.push({
        name: valid(data.name),
        place: data.file ? valid([data.file, data.line].filter(Boolean).join(":")) : "",
        trace: valid(said + (typeof cause === "string" ? cause : inspect(cause))),
      });
    }
  }
  yield JSON.stringify(results);
}
