// The conformance suite imports fs.globSync, which Node.js 20 lacks and which its server scenarios never call.
// Preloading this file gives the suite an `fs` with that name in it.
import fs from "node:fs";
import { register } from "node:module";
import { isMainThread } from "node:worker_threads";

const WITH_GLOB = `export * from "node:fs"; export function globSync() { throw new Error("needs Node.js 22"); }`;

export function resolve(specifier, context, next) {
  return specifier === "fs" && context.parentURL?.includes("/@modelcontextprotocol/conformance/")
    ? { url: `data:text/javascript,${encodeURIComponent(WITH_GLOB)}`, shortCircuit: true }
    : next(specifier, context);
}

if (isMainThread && !fs.globSync) register(import.meta.url);
