// A tenant's evidence in the order of an export: each checkpoint, then the events that it newly covers.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { fail } from '../../core/errors.js';
import type { Reader } from '../../database/database.js';
import { peekCheckpoint } from '../../evidence/checkpoint.js';
import { formatLine } from '../../evidence/lines.js';
import type {
  EvidenceCursor,
  ExportEvidenceRequest,
  ExportEvidenceResponse,
} from '../../gen/phaselock/v1/orchestrator.js';
import { positionOf } from './checkpoints.js';

const PAGE = { lines: 2000, bytes: 2 * 2 ** 20 };
const ROWS = 100;
const LINES_PER_TURN = 250;

const CHECKPOINTS = `SELECT number, digest, restored_at, jws FROM checkpoints
  WHERE tenant = ? AND number BETWEEN ? AND ? ORDER BY number LIMIT 10`;
const EVENTS = `SELECT seq, jws FROM evidence WHERE session = ? AND seq BETWEEN ? AND ? ORDER BY seq LIMIT ${ROWS}`;
const FIRST_SINCE_RESTORE = `SELECT number, restored_at FROM checkpoints
  WHERE tenant = ? AND number > ? AND restored_at > ? ORDER BY number LIMIT 1`;

interface Row {
  number: number;
  digest: string;
  restored_at: number;
  jws: string;
}

interface Start {
  readonly checkpoint: number;
  /** Set if the reader has this checkpoint's line already. */
  readonly held?: EvidenceCursor;
  readonly discontinuity?: string;
}

async function startOf(reader: Reader, { tenant, after }: ExportEvidenceRequest, archived: number): Promise<Start> {
  if (!after?.checkpoint) return { checkpoint: archived + 1 };
  const { checkpoint } = after;
  if (checkpoint < archived) {
    const discontinuity = `retention has archived the evidence up to checkpoint ${archived}; verify with its archives`;
    return { checkpoint: archived + 1, discontinuity };
  }
  const [same] = await reader.query<Row>(CHECKPOINTS, tenant, checkpoint, checkpoint);
  if (same?.digest === after.digest) return { checkpoint, held: after };
  const [restored] = await reader.query<Row>(FIRST_SINCE_RESTORE, tenant, archived, after.restoredAt);
  if (!restored) {
    const cause = 'if it was restored from a backup, stop the brokers and run `phaselock restore`';
    fail('EVIDENCE_FORKED', `the broker's database lacks checkpoint ${checkpoint} as it was exported: ${cause}`);
  }
  const time = new Date(restored.restored_at).toISOString();
  const discontinuity = `the evidence forks at checkpoint ${restored.number}: the database was restored at ${time}`;
  return { checkpoint: restored.number, discontinuity };
}

/** A row that is missing is passed over: naming it is the verifier's job. */
async function* linesFrom(reader: Reader, { tenant, through }: ExportEvidenceRequest, { checkpoint, held }: Start) {
  for (let rows: Row[]; (rows = await reader.query<Row>(CHECKPOINTS, tenant, checkpoint, through)).length > 0;) {
    for (const { number, digest, restored_at: restoredAt, jws } of rows) {
      const resumed = number === held?.checkpoint ? held : undefined;
      const place = resumed ?? { checkpoint: number, digest, restoredAt, session: '', seq: 0 };
      if (!resumed) yield { line: formatLine('checkpoint', jws), place };
      for (const { session, from, seq: last } of peekCheckpoint(jws).chains) {
        if (session < place.session) continue;
        for (let first = session === place.session ? place.seq + 1 : from; first <= last; first += ROWS) {
          const range = [first, Math.min(last, first + ROWS - 1)];
          for (const event of await reader.query<{ seq: number; jws: string }>(EVENTS, session, ...range)) {
            yield { line: formatLine('event', event.jws), place: { ...place, session, seq: event.seq } };
          }
        }
      }
      checkpoint = number + 1;
    }
  }
}

export async function readPage(reader: Reader, request: ExportEvidenceRequest): Promise<ExportEvidenceResponse> {
  const { archived } = await positionOf(reader, request.tenant);
  const start = await startOf(reader, request, archived);
  const page = { lines: [] as string[], next: request.after, discontinuity: start.discontinuity ?? '' };
  let bytes = 0;
  for await (const { line, place } of linesFrom(reader, request, start)) {
    page.next = place;
    if (page.lines.push(line) >= PAGE.lines || (bytes += line.length) >= PAGE.bytes) break;
    // SQLite answers without ever yielding to other requests.
    if (page.lines.length % LINES_PER_TURN === 0) await nextTurn();
  }
  // Retention moves this mark before it removes a row.
  return (await positionOf(reader, request.tenant)).archived === archived ? page : readPage(reader, request);
}
