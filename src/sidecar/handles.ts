import { fail } from '../core/errors.js';
import { shortText } from '../core/request-fields.js';
import { sealer } from '../core/seal.js';
import type { MintRequest, MintResponse, PutRequest, PutResponse } from '../gen/phaselock/v1/sidecar.js';
import { checkHandles } from './exporting.js';
import { loadWorkable, retryingConflicts, type Loaded } from './loading.js';
import type { Work } from './parts.js';

const MAX_VALUE_BYTES = 64 * 1024;

const workable = (work: Work): Promise<Loaded> =>
  work.sessions.inTurn(work.authority.session, () => retryingConflicts(() => loadWorkable(work, false)));

export async function mint(work: Work, { grant, count }: MintRequest): Promise<MintResponse> {
  shortText('grant', grant);
  const { rules } = await workable(work);
  const { handles, receipt } = await work.authority.ask('mintHandles', { grant, count });
  const { event } = work.authority.receipt(receipt, 'handles.minted');
  checkHandles(event, handles, rules);
  return { handles, receipt, epoch: event.epoch, policyDigest: event.policy, policyVersion: event.policyVersion };
}

export async function put(work: Work, { grant, value }: PutRequest): Promise<PutResponse> {
  shortText('grant', grant);
  if (!value) fail('INVALID_REQUEST', 'the value is empty');
  if (Buffer.byteLength(value) > MAX_VALUE_BYTES)
    fail('LIMIT_EXCEEDED', `a value has at most ${MAX_VALUE_BYTES} bytes`);
  const { rules } = await workable(work);
  const sealed = sealer(work.trusted, work.authority.session)(value);
  const { handle, receipt } = await work.authority.ask('fillSlot', { grant, sealed });
  const { event } = work.authority.receipt(receipt, 'grant.filled', 'handles.minted');
  checkHandles(event, handle ? [handle] : [], rules);
  return { handle, receipt };
}
