// An outbox is a statement with a MAC under the context's key. So any sidecar can deliver it, and nobody with access to
// the store alone can make one.
import type { z } from 'zod';
import { keyFor } from '../core/cipher.js';
import { keyedDigest, sameDigest } from '../core/digest.js';
import { fail } from '../core/errors.js';
import type { CommitStatement, WriteStatement } from './statements.js';

const outboxKey = keyFor('outbox');
const mac = (contextKey: Buffer, json: string): string => keyedDigest(outboxKey(contextKey), json);

/** Shows the broker that a sidecar holds this key. */
export const keyProof = (contextKey: Buffer): string => mac(contextKey, 'key proof');

export function packOutbox(statement: WriteStatement | CommitStatement, contextKey: Buffer): string {
  const json = JSON.stringify(statement);
  return `${mac(contextKey, json)} ${json}`;
}

/** The statement, or undefined if the MAC is not this key's. */
export function openOutbox<Statement>(
  outbox: string,
  contextKey: Buffer,
  schema: z.ZodType<Statement>,
): Statement | undefined {
  const space = outbox.indexOf(' ');
  const json = outbox.slice(space + 1);
  return sameDigest(outbox.slice(0, space), mac(contextKey, json)) ? parseStatement(json, schema) : undefined;
}

export function parseStatement<Statement>(json: string, schema: z.ZodType<Statement>): Statement {
  try {
    return schema.parse(JSON.parse(json));
  } catch (cause) {
    return fail('INVALID_REQUEST', 'the statement does not have the expected shape', cause);
  }
}
