import { createPrivateKey } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Client, credentials, Metadata, status, type ServiceError } from '@grpc/grpc-js';
import { fromJSON, type MessageTypeDefinition } from '@grpc/proto-loader';
import { quote } from '../core/errors.js';
import type { Stoppable } from '../core/periodic.js';
import { parseDerCertificates } from './certificate.js';
import type { Material } from './credentials.js';
import { parseSpiffeId, trustDomainOf } from './spiffe-id.js';

interface Svid {
  readonly id: string;
  readonly chain: Buffer;
  readonly key: Buffer;
  readonly bundle: Buffer;
  readonly hint: string;
}
interface Update {
  readonly svids: Svid[];
  readonly federated: Record<string, Buffer>;
}

// The fields that are read from X509SVIDResponse and X509SVID, under local names.
const field = (id: number, type: string, more = {}) => ({ id, type, ...more });
const Svid = {
  fields: {
    id: field(1, 'string'),
    chain: field(2, 'bytes'),
    key: field(3, 'bytes'),
    bundle: field(4, 'bytes'),
    hint: field(5, 'string'),
  },
};
const Update = {
  fields: { svids: field(1, 'Svid', { rule: 'repeated' }), federated: field(3, 'bytes', { keyType: 'string' }) },
};
const codec = fromJSON({ nested: { Svid, Update } }, { defaults: true })['Update'] as MessageTypeDefinition<
  never,
  Update
>;

const FIRST_SVID_WAIT_MS = 30_000;
const MAX_BACKOFF_MS = 5000;

export interface WorkloadApi {
  /** `unix:///path` or `tcp://IP:port`. */
  readonly socket: string;
  readonly hint?: string;
}

function toMaterial(svid: Svid, federated: Update['federated']): Material {
  if (!svid.chain.length || !svid.key.length || !svid.bundle.length) throw new Error('an SVID lacks a required field');
  const bundles = Object.entries({ ...federated, [trustDomainOf(parseSpiffeId(svid.id))]: svid.bundle });
  return {
    chain: parseDerCertificates(svid.chain),
    key: createPrivateKey({ key: svid.key, format: 'der', type: 'pkcs8' }),
    bundles: new Map(bundles.map(([domain, der]) => [domain.replace('spiffe://', ''), parseDerCertificates(der)])),
  };
}

/** One stream on a channel of its own, so that only one backoff applies. */
async function* fetchUpdates(socket: string, signal: AbortSignal): AsyncGenerator<Update> {
  const client = new Client(socket.replace('tcp://', ''), credentials.createInsecure(), {
    'grpc.enable_http_proxy': 0,
    'grpc.enable_channelz': 0,
    'grpc.use_local_subchannel_pool': 1,
  });
  const metadata = new Metadata();
  metadata.set('workload.spiffe.io', 'true');
  const path = '/SpiffeWorkloadAPI/FetchX509SVID';
  const stream = client.makeServerStreamRequest(path, () => Buffer.alloc(0), codec.deserialize, {}, metadata);
  const cancel = () => stream.cancel();
  signal.addEventListener('abort', cancel);
  try {
    yield* stream.on('error', () => {}) as AsyncIterable<Update>;
  } finally {
    signal.removeEventListener('abort', cancel);
    cancel();
    client.close();
  }
}

/**
 * Resolves once the first SVID has been delivered, and goes on delivering. Each update is the complete state, so an
 * SVID that is no longer listed, or a refusal, withdraws the identity.
 */
export function followWorkloadApi(
  { socket, hint }: WorkloadApi,
  deliver: (material: Material) => void,
  withdraw: () => void,
  onError: (error: unknown) => void,
): Promise<Stoppable> {
  const stopping = new AbortController();
  const { signal } = stopping;
  let chosen: string | undefined;
  let lastError: unknown = new Error('it sent nothing');

  function choose({ svids }: Update): Svid {
    if (svids.length === 0) throw new Error('an update lists no SVID');
    const svid = svids.find((each) => (chosen ? each.id === chosen : !hint || each.hint === hint));
    if (svid) return svid;
    withdraw();
    throw new Error(chosen ? `${chosen} is no longer listed` : `no SVID has the hint ${quote(hint ?? '')}`);
  }

  return new Promise((resolve, reject) => {
    const giveUp = () => {
      stopping.abort();
      reject(lastError as Error);
    };
    const patience = setTimeout(giveUp, FIRST_SVID_WAIT_MS);

    async function follow(): Promise<void> {
      for (let failures = 0; !signal.aborted; failures++) {
        try {
          for await (const update of fetchUpdates(socket, signal)) {
            const svid = choose(update);
            deliver(toMaterial(svid, update.federated));
            [chosen, failures] = [svid.id, 0];
            clearTimeout(patience);
            resolve({ stop });
          }
        } catch (error) {
          if (signal.aborted) break;
          if (failures === 0 || String(error) !== String(lastError)) onError(error);
          lastError = error;
          const { code } = error as Partial<ServiceError>;
          if (code === status.PERMISSION_DENIED) withdraw();
          if (code === status.INVALID_ARGUMENT || code === status.UNIMPLEMENTED) giveUp();
        }
        await sleep(Math.min(100 * 2 ** failures, MAX_BACKOFF_MS), undefined, { signal }).catch(() => {});
      }
      clearTimeout(patience);
    }
    const following = follow();
    function stop(): Promise<void> {
      stopping.abort();
      return following;
    }
  });
}
