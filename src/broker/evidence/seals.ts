import type { KeyRing } from '../../core/keys.js';
import type { Database } from '../../database/database.js';
import { signSeal } from '../../evidence/checkpoint.js';
import type { Snapshot } from '../tasks/snapshot.js';
import { checkpointTenant, positionOf } from './checkpoints.js';

const schema = 'phaselock.seal.v1';

export async function sealTenant(database: Database, keys: KeyRing, tenant: string): Promise<string> {
  const { now: time } = await positionOf(database, tenant);
  await checkpointTenant(database, keys, tenant);
  const { number: checkpoint, digest, restored_at: restoredAt, archived } = await positionOf(database, tenant);
  return signSeal({ schema, tenant, time, checkpoint, digest, restoredAt, archived }, keys);
}

export const sealTask = ({ task: { tenant, task, session, chain }, now }: Snapshot, keys: KeyRing): string =>
  signSeal({ schema, tenant, time: now, chain: { task, session, ...chain } }, keys);
