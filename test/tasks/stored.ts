// Puts a task's stored context into states that a healthy installation never makes.
import { extendDigest, NO_ITEMS } from '../../src/context/context.js';
import { toEntry } from '../../src/context/item.js';
import type { StoredContext } from '../../src/context/store/store.js';
import { Boxes } from '../../src/context/boxes.js';
import { storeKey, writeHeader } from '../../src/context/stored.js';
import { packOutbox } from '../../src/evidence/outbox.js';
import { scopeDigest } from '../../src/evidence/statements.js';
import { AuthorityServiceDefinition } from '../../src/gen/phaselock/v1/authority.js';
import type { Task } from './driver.js';
import { HOUR } from './policy.js';
import { idOf, type World } from './world.js';

export const keyOf = ({ name, session }: Task): string => storeKey(scopeDigest({ ...name, session }));

export const readStored = async ({ store }: World, task: Task): Promise<StoredContext> =>
  (await store.read(keyOf(task)))!;

export async function replaceStored({ store }: World, task: Task, { boxes, ...state }: StoredContext): Promise<void> {
  await store.remove(keyOf(task));
  await store.append(keyOf(task), { expected: undefined, state, boxes, emptied: [], lifetimeMs: HOUR });
}

/** Calls the broker as the task's sidecar does. */
export const asSidecar = (world: World, task: Task, method: string, request: object = {}) =>
  world
    .brokerAs(AuthorityServiceDefinition, 'sidecar')
    [method](
      { subject: { agent: idOf('agents/one'), session: task.session, store: world.store.id }, ...request },
      { ticket: task.ticket },
    );

export const contextKeyOf = async (world: World, task: Task): Promise<Buffer> =>
  (await asSidecar(world, task, 'check')).standing.contextKey;

export async function readItems(world: World, task: Task): Promise<any[]> {
  const entries = await new Boxes(await contextKeyOf(world, task)).unpack((await readStored(world, task)).boxes);
  return entries.map(({ item }) => item);
}

/** Rewrites the context as a faulty sidecar would: under the right key, and with a receipt from the broker. */
export async function miswrite(world: World, task: Task, edit: (items: any[], header: any) => unknown): Promise<void> {
  const [stored, key, items] = await Promise.all([
    readStored(world, task),
    contextKeyOf(world, task),
    readItems(world, task),
  ]);
  const header = { ...JSON.parse(stored.header), itemsDigest: '', revision: stored.revision + 1 };
  edit(items, header);
  const entries = items.map((item) => toEntry(item));
  header.itemsDigest ||= extendDigest(NO_ITEMS, entries);
  const state = { ...writeHeader(header), revision: header.revision };
  const last = JSON.parse(stored.outbox.slice(stored.outbox.indexOf(' ')));
  const outbox = packOutbox({ ...last, previous: stored.digest, digest: state.digest, revision: state.revision }, key);
  await replaceStored(world, task, { ...state, outbox, boxes: (await new Boxes(key).pack(entries)).boxes });
  await asSidecar(world, task, 'record', { outbox });
}
