// What the Node.js drivers' scenarios share.

import { readFileSync } from "node:fs";

const WARM_UP = 8;

export const COPY_ROWS = 5000;
export const COPY_LINES = Array.from({ length: COPY_ROWS }, (_, id) => `${id}\tname ${id}\n`);

export const range = (length) => Array.from({ length }, (_, index) => index);

export function versionOf(name) {
  return JSON.parse(readFileSync(new URL(`node_modules/${name}/package.json`, import.meta.url))).version;
}

/** Repeats `step`, which returns its backend, until it has run on every backend after a warm-up. */
export async function tour(step) {
  const backends = new Set();
  for (let round = 1; backends.size !== Number(process.env.BACKENDS); round++) {
    const backend = await step(round);
    if (round > WARM_UP) backends.add(backend);
  }
}

export async function main(title, scenarios, withConnection) {
  const name = process.argv[2];
  if (name === undefined) console.log([title, ...Object.keys(scenarios)].join("\n"));
  else await withConnection({}, scenarios[name]);
}
