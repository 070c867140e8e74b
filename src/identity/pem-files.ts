import { createPrivateKey } from 'node:crypto';
import { messageOf } from '../core/errors.js';
import { followFiles, type Stoppable } from '../core/periodic.js';
import { parsePemCertificates } from './certificate.js';
import type { Material } from './credentials.js';
import { trustDomainOf } from './spiffe-id.js';
import { identify } from './svid.js';

export interface PemFiles {
  readonly cert: string;
  readonly key: string;
  readonly bundle: string;
  readonly federated?: Readonly<Record<string, string>>;
}

const POLL_MS = 500;

/** Delivers the files' contents now and whenever they change. `bundle` vouches for the SVID's own domain alone. */
export function followPemFiles(
  { cert, key, bundle, federated = {} }: PemFiles,
  deliver: (material: Material) => void,
  onError: (error: unknown) => void,
): Promise<Stoppable> {
  const paths = [cert, key, bundle, ...Object.values(federated)];
  const load = (contents: Buffer[]) => {
    function read<T>(path: string, what: string, parse: (pem: string) => T): T {
      try {
        return parse(String(contents[paths.indexOf(path)]));
      } catch (cause) {
        throw new Error(`${path} does not hold ${what}: ${messageOf(cause)}`);
      }
    }
    const chain = read(cert, 'an SVID', parsePemCertificates);
    const domains = Object.entries({ ...federated, [trustDomainOf(identify(chain[0]))]: bundle });
    deliver({
      chain,
      key: read(key, 'an unencrypted PEM private key', createPrivateKey),
      bundles: new Map(domains.map(([domain, path]) => [domain, read(path, 'a bundle', parsePemCertificates)])),
    });
  };
  return followFiles(paths, load, onError, POLL_MS);
}
