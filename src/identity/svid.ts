// The rules of the X509-SVID standard. TLS enforces none of them, and does not know which root belongs to which domain.
import { fail, messageOf } from '../core/errors.js';
import { KEY_USAGE, OID } from './asn1.js';
import type { Certificate } from './certificate.js';
import { parseSpiffeId, trustDomainOf, type SpiffeId } from './spiffe-id.js';

/** Roots by trust domain. */
export type Bundles = ReadonlyMap<string, readonly Certificate[]>;

declare const verified: unique symbol;
export interface VerifiedSvid {
  readonly id: SpiffeId;
  /** When the first certificate on its path expires. */
  readonly expiresAt: number;
  /** Leaf first, without the root. */
  readonly chain: readonly Certificate[];
  readonly root: Certificate;
  readonly [verified]: true;
}

export const MAX_CHAIN_LENGTH = 8;

function deny(message: string): never {
  fail('IDENTITY_DENIED', message);
}

/** The ID that a well-shaped leaf claims. */
export function identify(leaf: Certificate | undefined): SpiffeId {
  if (!leaf) deny('there is no certificate');
  const [uri, ...others] = leaf.uris;
  if (uri === undefined || others.length > 0) deny(`an SVID needs exactly one URI name, not ${leaf.uris.length}`);
  if (leaf.isCa) deny('a CA certificate is not an SVID');
  if (leaf.keyUsage & (KEY_USAGE.keyCertSign | KEY_USAGE.cRLSign)) deny('an SVID may not sign certificates or CRLs');
  if (!(leaf.keyUsage & KEY_USAGE.digitalSignature && leaf.keyUsageIsCritical)) {
    deny('an SVID needs a critical key usage with digitalSignature');
  }
  // Node's `keyUsage` is the extended key usage, and is undefined where the certificate has none.
  const purposes = leaf.x509.keyUsage as string[] | undefined;
  if (purposes && !(purposes.includes(OID.serverAuth) && purposes.includes(OID.clientAuth))) {
    deny("an SVID's extended key usage needs both serverAuth and clientAuth");
  }
  try {
    return parseSpiffeId(uri);
  } catch (error) {
    deny(messageOf(error));
  }
}

const isCurrent = ({ notBefore, notAfter }: Certificate, now: number) => notBefore <= now && now < notAfter;

const hasIssued = (issuer: Certificate, { x509 }: Certificate, casBelow: number) =>
  issuer.isCa &&
  (issuer.keyUsage & KEY_USAGE.keyCertSign) !== 0 &&
  issuer.pathLength >= casBelow &&
  x509.checkIssued(issuer.x509) &&
  x509.verify(issuer.x509.publicKey);

/**
 * Checks the leaf's shape, and each signature from it to a root of the trust domain that it names. Name constraints,
 * key strength and unknown critical extensions are left to the TLS handshake, which must have passed as well.
 */
export function verifySvid(chain: readonly Certificate[], bundles: Bundles, now = Date.now()): VerifiedSvid {
  const id = identify(chain[0]);
  const domain = trustDomainOf(id);
  const roots = bundles.get(domain) ?? deny(`there is no bundle for the trust domain of ${id}`);
  for (const [depth, certificate] of chain.slice(0, MAX_CHAIN_LENGTH).entries()) {
    if (!isCurrent(certificate, now)) {
      deny(`a certificate of ${id} is valid only from ${certificate.x509.validFrom} to ${certificate.x509.validTo}`);
    }
    const root = roots.find((candidate) => isCurrent(candidate, now) && hasIssued(candidate, certificate, depth));
    if (root) {
      const path: readonly Certificate[] = chain.slice(0, depth + 1);
      const expiresAt = Math.min(root.notAfter, ...path.map(({ notAfter }) => notAfter));
      return { id, expiresAt, chain: path, root } as VerifiedSvid;
    }
    const issuer = chain[depth + 1];
    if (!issuer || !hasIssued(issuer, certificate, depth)) break;
  }
  deny(`the bundle of ${domain} does not vouch for ${id}`);
}

/** Whether an SVID that was verified earlier still holds under these bundles. */
export const isStillTrusted = (svid: VerifiedSvid, bundles: Bundles): boolean =>
  bundles.get(trustDomainOf(svid.id))?.some(({ x509 }) => x509.raw.equals(svid.root.x509.raw)) ||
  verifies(svid, bundles);

/** The slow way, for a root that was reissued with the same key. */
function verifies({ chain }: VerifiedSvid, bundles: Bundles): boolean {
  try {
    verifySvid(chain, bundles);
    return true;
  } catch {
    return false;
  }
}
