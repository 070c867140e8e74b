import { fail } from '../core/errors.js';
import type { Reader } from './database.js';

/** The database's clock, in Unix milliseconds. */
export async function readClock(reader: Reader): Promise<number> {
  const [row] = await reader.query<{ now: number }>('SELECT authority_ms() AS now');
  return row?.now ?? fail('INTERNAL', 'the database gave no time');
}
