// Times `phaselock evidence verify` on copies of a real task's history: `npx tsx test/evidence/speed.ts [EVENTS...]`.
import { execFileSync } from 'node:child_process';
import { appendFileSync, writeFileSync } from 'node:fs';
import { randomId } from '../../src/core/digest.js';
import { signCheckpoint, signSeal } from '../../src/evidence/checkpoint.js';
import { formatLine } from '../../src/evidence/lines.js';
import { scopeDigest } from '../../src/evidence/statements.js';
import { PHASELOCK } from '../support/stack.js';
import { forger } from './forge.js';
import { payloadOf, startStory } from './story.js';

/** Far less than the evidence, so memory that grew with it would end the run. */
const HEAP_CAP = '--max-old-space-size=48';
const REPORT_USAGE = 'data:text/javascript,process.on("exit",()=>console.log(JSON.stringify(process.resourceUsage())))';

const story = await startStory();
await story.wholeTask('model');
const history = (await story.exported('model')).slice(0, -1).map(payloadOf);
const { keys, chain } = await forger(story);
await story.stop();

function copy() {
  const [model] = history;
  const session = randomId();
  const text = JSON.stringify(history).replaceAll(model.session, session);
  return chain(JSON.parse(text.replaceAll(scopeDigest(model), scopeDigest({ ...model, session }))));
}

const file = story.installation.path('evidence.jsonl');
const common = { tenant: 'acme', time: Date.now(), restoredAt: 0 };
let [events, number, digest] = [0, 0, ''];
writeFileSync(file, '');
for (const wanted of process.argv.length > 2 ? process.argv.slice(2).map(Number) : [50_000, 500_000]) {
  for (; events < wanted; events += 20 * history.length) {
    const copies = Array.from({ length: 20 }, copy);
    const chains = copies.map(({ end }) => ({ ...end, from: 1 }));
    const signed = signCheckpoint(
      { schema: 'phaselock.checkpoint.v1', ...common, number: ++number, prev: digest, chains },
      keys,
    );
    digest = signed.digest;
    appendFileSync(
      file,
      [formatLine('checkpoint', signed.jws), ...copies.flatMap(({ lines }) => lines), ''].join('\n'),
    );
  }
  const seal = signSeal({ schema: 'phaselock.seal.v1', ...common, checkpoint: number, digest, archived: 0 }, keys);
  appendFileSync(file, `${formatLine('seal', seal)}\n`);

  const start = performance.now();
  const args = [HEAP_CAP, '--import', REPORT_USAGE, PHASELOCK, 'evidence', 'verify', file, '--trust', story.trust];
  const output = execFileSync(process.execPath, args, { encoding: 'utf8' });
  const perSecond = Math.round((1000 * events) / (performance.now() - start));
  const { userCPUTime, systemCPUTime, maxRSS } = JSON.parse(output.trim().split('\n').at(-1));
  const cpuMicrosEach = Math.round((userCPUTime + systemCPUTime) / events);
  console.log({ events, perSecond, cpuMicrosEach, peakMiB: Math.round(maxRSS / 1024) });
}
