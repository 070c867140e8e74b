import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { programPath } from './programs.js';
import { scratchFolder } from './server-process.js';

/** A self-signed certificate for a database server, which is also its own root. */
export async function serverCertificate(names = 'IP:127.0.0.1', folder = scratchFolder('tls')) {
  const [cert, key] = [join(folder, 'server.crt'), join(folder, 'server.key')];
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=server'.split(' ');
  const output = ['-addext', `subjectAltName=${names}`, '-out', cert, '-keyout', key];
  execFileSync(await programPath('openssl'), [...request, ...output], { stdio: 'pipe' });
  return { cert, key };
}
