import { readFile } from 'node:fs/promises';

/** The text that `phaselock policy init` prints. */
export const starterPolicy = (): Promise<string> =>
  readFile(new URL('../../templates/policy.yaml', import.meta.url), 'utf8');
