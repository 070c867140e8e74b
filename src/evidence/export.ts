// The reader's side of an export, over the broker's evidence calls.
import type {
  EvidenceCursor,
  ExportEvidenceRequest,
  ExportEvidenceResponse,
  ReadEvidenceRequest,
  ReadEvidenceResponse,
  SealEvidenceRequest,
  SealEvidenceResponse,
} from '../gen/phaselock/v1/orchestrator.js';
import { peekSeal } from './checkpoint.js';
import { formatLine } from './lines.js';

export interface EvidenceSource {
  sealEvidence(request: SealEvidenceRequest): Promise<SealEvidenceResponse>;
  exportEvidence(request: ExportEvidenceRequest): Promise<ExportEvidenceResponse>;
  readEvidence(request: ReadEvidenceRequest): Promise<ReadEvidenceResponse>;
}

export interface ExportScope {
  readonly tenant: string;
  /** Only this task's chain. */
  readonly task?: string;
  /** Where an earlier export of the tenant stopped. */
  readonly after?: EvidenceCursor;
}

/** The pages of a tenant's evidence up to a checkpoint, with no seal. */
export async function* checkpointPages(
  source: Pick<EvidenceSource, 'exportEvidence'>,
  request: ExportEvidenceRequest,
): AsyncGenerator<ExportEvidenceResponse> {
  for (let { after } = request; ;) {
    const page = await source.exportEvidence({ ...request, after });
    if (page.lines.length > 0 || page.discontinuity) yield page;
    if (page.lines.length === 0) return;
    after = page.next;
  }
}

/** A complete export, page by page. The last page is the seal alone. */
export async function* exportPages(
  source: EvidenceSource,
  { tenant, task = '', after }: ExportScope,
): AsyncGenerator<Partial<ExportEvidenceResponse> & { lines: string[]; sealed?: true }> {
  const { seal: jws } = await source.sealEvidence({ tenant, task });
  const seal = peekSeal(jws);
  if ('chain' in seal) {
    for (let seq = 0; seq < seal.chain.seq; seq += 100) {
      const pageSize = Math.min(100, seal.chain.seq - seq);
      const { events } = await source.readEvidence({ tenant, task, after: seq, pageSize });
      yield { lines: events.map((event) => formatLine('event', event)) };
    }
  } else {
    yield* checkpointPages(source, { tenant, after, through: seal.checkpoint });
  }
  yield { lines: [formatLine('seal', jws)], sealed: true };
}

/** A complete export, line by line, as `verifyEvidence` takes it. */
export async function* exportEvidence(source: EvidenceSource, scope: ExportScope): AsyncGenerator<string> {
  for await (const { lines } of exportPages(source, scope)) yield* lines;
}
