// Checks every signature, on the thread pool and ahead of the reader, and hands the lines on in their order.
import { z } from 'zod';
import { sha256 } from '../../core/digest.js';
import { PhaselockError } from '../../core/errors.js';
import { verifyJwsInPool } from '../../core/jws.js';
import type { KeyRing } from '../../core/keys.js';
import { CHECKPOINT, checkpointSchema, SEAL, sealSchema, type Checkpoint, type Seal } from '../checkpoint.js';
import type { Event } from '../events.js';
import { EXECUTION, type ExecutionStatement } from '../execution.js';
import { isTorn, type Line, type LineKind } from '../lines.js';
import { EVENT } from '../receipt.js';
import type { Place } from './report.js';
import type { SourceLine } from './sources.js';

const BATCH = { lines: 256, bytes: 2 ** 20 };

export interface SignedEvent {
  readonly kind: 'event';
  readonly event: Event;
  readonly digest: string;
  /** The gateway's statement, or why its receipt does not hold. Absent if the event has none. */
  readonly execution?: ExecutionStatement | string;
}

type Content =
  | SignedEvent
  | { readonly kind: 'checkpoint'; readonly checkpoint: Checkpoint; readonly digest: string }
  | { readonly kind: 'seal'; readonly seal: Seal }
  | { readonly kind: 'unsound'; readonly claimed: LineKind; readonly cause: string }
  | { readonly kind: 'torn' | 'foreign' };

export interface CheckedLine {
  readonly content: Content;
  readonly place: Place;
}

/** The rest of an event is read as it is replayed. */
const envelope = z.object({
  schema: z.literal('phaselock.event.v1'),
  tenant: z.string(),
  task: z.string(),
  session: z.string(),
  seq: z.int().positive(),
  prev: z.string(),
  time: z.int(),
  type: z.string(),
});

const causeOf = (error: unknown): string =>
  error instanceof PhaselockError ? error.message : 'it is signed, but not in a form that this release knows';

const openExecution = (jws: string, keys: KeyRing): Promise<ExecutionStatement | string> =>
  verifyJwsInPool(EXECUTION, jws, keys)
    .then(({ payload }) => JSON.parse(payload) as ExecutionStatement)
    .catch(causeOf);

async function open({ kind, jws }: Line, keys: KeyRing): Promise<Content> {
  try {
    const { payload } = await verifyJwsInPool({ event: EVENT, checkpoint: CHECKPOINT, seal: SEAL }[kind], jws, keys);
    const value: unknown = JSON.parse(payload);
    if (kind === 'seal') return { kind, seal: sealSchema.parse(value) };
    const digest = sha256(payload);
    if (kind === 'checkpoint') return { kind, checkpoint: checkpointSchema.parse(value), digest };
    envelope.parse(value);
    const event = value as Event;
    const receipt = 'execution' in event ? event.execution : undefined;
    return { kind, event, digest, execution: receipt === undefined ? undefined : await openExecution(receipt, keys) };
  } catch (error) {
    return { kind: 'unsound', claimed: kind, cause: causeOf(error) };
  }
}

async function check({ file, line, text, parsed, last }: SourceLine, keys: KeyRing): Promise<CheckedLine> {
  const content: Content = parsed ? await open(parsed, keys) : { kind: last && isTorn(text) ? 'torn' : 'foreign' };
  return { content, place: { file, line } };
}

export async function* checkSignatures(lines: AsyncIterable<SourceLine>, keys: KeyRing): AsyncGenerator<CheckedLine[]> {
  let [earlier, batch]: [Promise<CheckedLine>[], Promise<CheckedLine>[]] = [[], []];
  let bytes = 0;
  for await (const line of lines) {
    if (batch.push(check(line, keys)) < BATCH.lines && (bytes += line.text.length) < BATCH.bytes) continue;
    yield await Promise.all(earlier);
    [earlier, batch, bytes] = [batch, [], 0];
  }
  yield await Promise.all([...earlier, ...batch]);
}
