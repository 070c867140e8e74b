import { randomUUID } from 'node:crypto';
import { freePort } from './ports.js';
import { programPath } from './programs.js';
import { scratchFolder, startServer, type ServerProcess } from './server-process.js';

export interface TestVault extends ServerProcess {
  url: string;
  rootToken: string;
}

/** Vault in dev mode, with KV v2 at `secret/`. Its data is in memory: a restart keeps only the address and the token. */
export async function startVault(): Promise<TestVault> {
  // Vault also takes the next port.
  const address = `127.0.0.1:${await freePort(2)}`;
  const rootToken = randomUUID();
  const server = await startServer(
    await programPath('vault'),
    ['server', '-dev', '-dev-no-store-token', `-dev-listen-address=${address}`, `-dev-root-token-id=${rootToken}`],
    { ready: /Development mode should NOT/, env: { PATH: process.env.PATH, HOME: scratchFolder('vault') } },
  );
  return { ...server, url: `http://${address}`, rootToken };
}
