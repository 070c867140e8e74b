import { randomId, sha256 } from '../core/digest.js';
import { fail, PhaselockError } from '../core/errors.js';
import { meanwhile } from '../core/meanwhile.js';
import { shortText } from '../core/request-fields.js';
import type { AppendRequest, AppendResponse, Entry } from '../gen/phaselock/v1/sidecar.js';
import { draftAhead, type Drafting } from './drafting.js';
import { planExport, recordExport } from './exporting.js';
import { loadWorkable, retryingConflicts } from './loading.js';
import type { Work } from './parts.js';
import { idsOf, recordWrite, write, type Written } from './writing.js';

const MAX_ENTRIES = 4096;

/** `content` is what a repeat must have in common with its first request. It may cite a later export. */
function measure(entries: readonly Entry[]): { content: string; length: number } {
  const plain = entries.map((entry) => {
    const { user, assistant, localResult } = entry;
    return {
      ...entry,
      user: user && { ...user, attachments: user.attachments.map((file) => ({ ...file, data: sha256(file.data) })) },
      assistant: assistant && { ...assistant, exportId: '' },
      localResult: localResult && { ...localResult, exportId: '' },
    };
  });
  // As large as the request, so it must not outlive this function. Its digest is kept only inside the encrypted items.
  const json = JSON.stringify(plain);
  const files = entries.flatMap(({ user }) => user?.attachments ?? []);
  return { content: sha256(json).slice(-32), length: files.reduce((sum, { data }) => sum + data.length, json.length) };
}

export async function append(work: Work, request: AppendRequest): Promise<AppendResponse> {
  const { entries } = request;
  if (entries.length === 0) fail('INVALID_REQUEST', 'there are no entries to append');
  if (entries.length > MAX_ENTRIES) fail('LIMIT_EXCEEDED', `one append takes at most ${MAX_ENTRIES} entries`);
  // The id is also how this call finds its own write after losing a race for the receipt.
  const requestId = shortText('request_id', request.requestId, { max: 128, optional: true }) || randomId();

  const { content, length } = measure(entries);

  const attempt = async (drafting: Drafting, tries: number): Promise<AppendResponse> => {
    const loaded = await loadWorkable(work, tries === 0);
    const { open } = loaded;
    const earlier = open.context.itemsOfRequest(requestId);
    if (earlier && earlier[0]?.item.request?.content !== content) {
      fail('CALL_CONFLICT', 'this request id was used for other entries');
    }
    // No compare-and-swap would check the cache against the store.
    if (earlier && tries === 0) return attempt(drafting, 1);
    const written = earlier
      ? undefined
      : await write(work, loaded, { request: { id: requestId, content } }, await drafting(loaded));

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
  return work.sessions.inTurn(work.authority.session, () => {
    const drafting = draftAhead(work, length, async (intake) => {
      for (const entry of entries) await intake.add(entry);
    });
    return retryingConflicts((tries) => attempt(drafting, tries));
  });
}

/** A refused export takes the write's receipt with it, but the store has the write. So it is recorded on its own. */
async function keepWrite(work: Work, written: Written | undefined, error: unknown): Promise<never> {
  if (written && error instanceof PhaselockError && error.isRefusal) {
    await recordWrite(work, written);
    error.message = `the entries were appended, but not exported: ${error.message}`;
  }
  throw error;
}
