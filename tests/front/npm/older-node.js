// Preloaded, so that the conformance suite and the clients run on Debian 12's Node.js 18.
// The suite imports fs.globSync, which came with Node.js 22 and which its server scenarios never call.
import { File } from "node:buffer";
import { webcrypto } from "node:crypto";
import fs from "node:fs";
import { register } from "node:module";
import { isMainThread } from "node:worker_threads";

globalThis.File ??= File;
globalThis.crypto ??= webcrypto;
for (const [name, inPlace] of [["toReversed", "reverse"], ["toSorted", "sort"]]) {
  const value = function (...args) { return [...this][inPlace](...args); };
  if (!Array.prototype[name]) Object.defineProperty(Array.prototype, name, { value });
}

const WITH_GLOB = `export * from "node:fs"; export function globSync() { throw new Error("needs Node.js 22"); }`;

export function resolve(specifier, context, next) {
  return specifier === "fs" && context.parentURL?.includes("/@modelcontextprotocol/conformance/")
    ? { url: `data:text/javascript,${encodeURIComponent(WITH_GLOB)}`, shortCircuit: true }
    : next(specifier, context);
}

if (isMainThread && !fs.globSync) register(import.meta.url);
