import { X509Certificate } from 'node:crypto';
import { fail } from '../core/errors.js';
import { asn1, NAME_TAG, OID, type Asn1 } from './asn1.js';

/** A certificate with the fields that Node does not expose, or exposes only as ambiguous text. Nothing is verified. */
export interface Certificate {
  readonly x509: X509Certificate;
  readonly notBefore: number;
  readonly notAfter: number;
  readonly uris: readonly string[];
  readonly isCa: boolean;
  /** How many CAs may stand below this one. */
  readonly pathLength: number;
  readonly keyUsage: number;
  readonly keyUsageIsCritical: boolean;
}

const decode = (bytes: string) => asn1.fromDer(bytes, { decodeBitStrings: false });
const childrenOf = (node?: Asn1) => (Array.isArray(node?.value) ? node.value : []);
const bytesOf = (node?: Asn1) => (typeof node?.value === 'string' ? node.value : '');
const isTagged = (tag: number) => (node: Asn1) => node.tagClass === asn1.Class.CONTEXT_SPECIFIC && node.type === tag;
const hasTrueFlag = (nodes: Asn1[]) => nodes.some((node) => node.type === asn1.Type.BOOLEAN && node.value !== '\0');

function readExtensions(x509: X509Certificate): Map<string, Asn1[]> {
  const [body] = childrenOf(decode(x509.raw.toString('latin1')));
  const list = childrenOf(childrenOf(childrenOf(body).find(isTagged(3)))[0]).map(childrenOf);
  const extensions = new Map(list.map((fields) => [asn1.derToOid(bytesOf(fields[0])), fields]));
  if (extensions.size < list.length) throw new Error('an extension appears twice');
  return extensions;
}

/** Reads the first certificate in DER or PEM. */
export function parseCertificate(encoded: Buffer | string): Certificate {
  try {
    const x509 = new X509Certificate(encoded);
    const extensions = readExtensions(x509);
    const valueOf = (oid: string) => (extensions.has(oid) ? decode(bytesOf(extensions.get(oid)?.at(-1))) : undefined);
    const constraints = childrenOf(valueOf(OID.basicConstraints));
    const pathLength = constraints.find((node) => node.type === asn1.Type.INTEGER);
    return {
      x509,
      notBefore: Date.parse(x509.validFrom),
      notAfter: Date.parse(x509.validTo),
      uris: childrenOf(valueOf(OID.subjectAltName)).filter(isTagged(NAME_TAG.uri)).map(bytesOf),
      isCa: hasTrueFlag(constraints),
      pathLength: pathLength ? asn1.derToInteger(bytesOf(pathLength)) : Infinity,
      // The first byte of a bit string counts its unused bits.
      keyUsage: bytesOf(valueOf(OID.keyUsage)).codePointAt(1) ?? 0,
      keyUsageIsCritical: hasTrueFlag(extensions.get(OID.keyUsage) ?? []),
    };
  } catch (cause) {
    fail('IDENTITY_DENIED', 'a certificate is malformed', cause);
  }
}

/** Reads DER certificates laid end to end, as the Workload API sends them. */
export function parseDerCertificates(der: Buffer): Certificate[] {
  const certificates: Certificate[] = [];
  for (let rest = der; rest.length > 0;) {
    const certificate = parseCertificate(rest);
    certificates.push(certificate);
    rest = rest.subarray(certificate.x509.raw.length);
  }
  return certificates;
}

/** Reads every certificate of a PEM file. A file with none, or one that is cut short, is refused. */
export function parsePemCertificates(pem: string): Certificate[] {
  const blocks = pem.match(/-----BEGIN CERTIFICATE-----[^-]*(-----END CERTIFICATE-----)?/g);
  return (blocks ?? fail('IDENTITY_DENIED', 'there is no PEM certificate')).map((block) => parseCertificate(block));
}
