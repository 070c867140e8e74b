import type { Draft } from '../context/draft.js';
import type { Rules } from '../context/rules.js';
import { randomId, sha256 } from '../core/digest.js';
import { fail, PhaselockError } from '../core/errors.js';
import { meanwhile } from '../core/meanwhile.js';
import { shortText } from '../core/request-fields.js';
import type { AppendRequest, AppendResponse, Entry } from '../gen/phaselock/v1/sidecar.js';
import { planExport, recordExport } from './exporting.js';
import { loadWorkable, retryingConflicts } from './loading.js';
import type { Work } from './parts.js';
import type { OpenContext } from './sessions.js';
import { idsOf, intakeFor, recordWrite, write, type Written } from './writing.js';

const MAX_ENTRIES = 4096;

/** A repeat may cite a later export. The digest is kept only inside the encrypted items. */
function contentDigest(entries: readonly Entry[]): string {
  const plain = entries.map((entry) => {
    const { user, assistant, localResult } = entry;
    return {
      ...entry,
      user: user && { ...user, attachments: user.attachments.map((file) => ({ ...file, data: sha256(file.data) })) },
      assistant: assistant && { ...assistant, exportId: '' },
      localResult: localResult && { ...localResult, exportId: '' },
    };
  });
  return sha256(JSON.stringify(plain)).slice(-32);
}

export async function append(work: Work, request: AppendRequest): Promise<AppendResponse> {
  const { entries } = request;
  if (entries.length === 0) fail('INVALID_REQUEST', 'there are no entries to append');
  if (entries.length > MAX_ENTRIES) fail('LIMIT_EXCEEDED', `one append takes at most ${MAX_ENTRIES} entries`);
  // The id is also how this call finds its own write after losing a race for the receipt.
  const requestId = shortText('request_id', request.requestId, { max: 128, optional: true }) || randomId();

  const attempt = async (tries: number): Promise<AppendResponse> => {
    const { loaded, content, drafts } = await loadWhileDrafting(work, entries, tries === 0);
    const { open } = loaded;
    const earlier = open.context.itemsOfRequest(requestId);
    if (earlier && earlier[0]?.item.request?.content !== content) {
      fail('CALL_CONFLICT', 'this request id was used for other entries');
    }
    // No compare-and-swap would check the cache against the store.
    if (earlier && tries === 0) return attempt(1);
    const written = earlier
      ? undefined
      : await write(work, loaded, { request: { id: requestId, content } }, await drafts());

    const [, planned] = await meanwhile(written?.stored, () => request.export && planExport(loaded, request.export));
    const exported =
      planned &&
      (await recordExport(work, loaded, planned, written).catch((error: unknown) => keepWrite(work, written, error)));
    return {
      receipt: exported?.writeReceipt ?? (written ? await recordWrite(work, written) : ''),
      revision: open.header.revision,
      digest: open.digest,
      itemIds: idsOf(written?.entries ?? earlier ?? []),
      evictedItemIds: written?.evicted ?? [],
      export: exported?.response,
    };
  };
  return work.sessions.inTurn(work.authority.session, () => retryingConflicts(attempt));
}

/**
 * While the broker is asked for the task's standing, the entries are scanned and counted against the cached context. That
 * work, or its refusal, is used only if the answer is this very context and these very rules.
 */
async function loadWhileDrafting(work: Work, entries: readonly Entry[], trustCache: boolean) {
  async function draft(open: OpenContext, rules: Rules): Promise<Draft[]> {
    const intake = intakeFor(work, open, rules);
    for (const entry of entries) await intake.add(entry);
    return intake.drafts;
  }
  const cached = trustCache ? work.sessions.get(work.authority.session) : undefined;
  const { digest, rules } = cached ?? {};
  let early: Promise<Draft[]> | undefined;
  const [loaded, content] = await meanwhile(loadWorkable(work, trustCache), async () => {
    await (early = cached && rules && draft(cached, rules))?.catch(() => undefined);
    return contentDigest(entries);
  });
  const holds = loaded.open === cached && loaded.open.digest === digest && loaded.rules === rules;
  return { loaded, content, drafts: () => (holds && early) || draft(loaded.open, loaded.rules) };
}

/** A refused export takes the write's receipt with it, but the store has the write. So it is recorded on its own. */
async function keepWrite(work: Work, written: Written | undefined, error: unknown): Promise<never> {
  if (written && error instanceof PhaselockError && error.isRefusal) {
    await recordWrite(work, written);
    error.message = `the entries were appended, but not exported: ${error.message}`;
  }
  throw error;
}
