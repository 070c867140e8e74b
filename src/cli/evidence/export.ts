import { pipeline } from 'node:stream/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { PhaselockError, UsageError } from '../../core/errors.js';
import { exportPages, type EvidenceSource, type ExportScope } from '../../evidence/export.js';
import { withOrchestrator, type ConnectionFlags } from '../connection.js';
import { runUntilSignal } from '../daemons/signals.js';
import { progress } from './progress.js';
import { ShippedFile } from './shipped-file.js';

export interface ExportFlags extends ConnectionFlags {
  readonly task?: string;
  readonly out?: string;
  readonly follow?: boolean;
}

const POLL_MS = 2000;
/** While nothing happens, a follower still writes a seal this often, to show that the file is current. */
const HEARTBEAT_MS = 5 * 60_000;

/** Remembers how far it has come, so each `run` gives only what is new. */
class Exporter {
  lines = 0;
  readonly #progress = progress('lines');
  #sealedAt = -Infinity;
  #notice = '';

  constructor(
    private readonly source: EvidenceSource,
    private scope: ExportScope,
  ) {}

  async *run(): AsyncGenerator<string[]> {
    for await (const { lines, next, discontinuity, sealed } of exportPages(this.source, this.scope)) {
      if (discontinuity) this.notify(discontinuity);
      if (sealed && performance.now() - this.#sealedAt < HEARTBEAT_MS) return;
      if (lines.length === 0) continue;
      yield lines;
      this.scope = { ...this.scope, after: next ?? this.scope.after };
      this.#sealedAt = sealed ? performance.now() : -Infinity;
      this.#progress((this.lines += lines.length));
    }
  }

  notify(notice: string): void {
    if (notice !== this.#notice) console.error(`phaselock: ${(this.#notice = notice)}`);
  }
}

async function print(exporter: Exporter): Promise<void> {
  async function* text() {
    for await (const lines of exporter.run()) yield `${lines.join('\n')}\n`;
  }
  await pipeline(text, process.stdout, { end: false }).catch((error: NodeJS.ErrnoException) => {
    throw error.syscall ? new UsageError(`the export is incomplete: ${error.message}`) : error;
  });
}

/** Rides out outages. It stops at anything that waiting cannot mend, such as a fork that no restore explains. */
async function follow(exporter: Exporter, file: ShippedFile, signal: AbortSignal): Promise<void> {
  while (!signal.aborted) {
    try {
      for await (const lines of exporter.run()) {
        await file.append(lines);
        if (signal.aborted) return;
      }
    } catch (error) {
      if (!(error instanceof PhaselockError && error.retryable)) throw error;
      exporter.notify(`${error.reason}: ${error.message}; trying again`);
    }
    await sleep(POLL_MS, undefined, { signal }).catch(() => undefined);
  }
}

export async function exportCommand(flags: ExportFlags): Promise<void> {
  const { task, out } = flags;
  if (task === '' || out === '') throw new UsageError('--task and --out cannot be empty');
  if (flags.follow && (!out || task)) throw new UsageError('--follow needs --out, and ships a whole tenant');
  await withOrchestrator(flags, async (orchestrator) => {
    const scope = { tenant: orchestrator.tenant ?? '', task };
    const file = out ? await ShippedFile.open(out, scope) : undefined;
    const exporter = new Exporter(orchestrator, { ...scope, after: file?.cursor });
    if (!file) {
      await print(exporter);
    } else if (flags.follow) {
      const stopper = new AbortController();
      const following = follow(exporter, file, stopper.signal);
      await Promise.race([following, runUntilSignal(async () => ({ stop: () => (stopper.abort(), following) }))]);
    } else {
      for await (const lines of exporter.run()) await file.append(lines);
    }
    await file?.close();
    console.error(`exported ${exporter.lines} lines`);
  });
}
