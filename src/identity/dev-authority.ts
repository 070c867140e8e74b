import { generateKeyPairSync, hash, randomBytes, sign, X509Certificate, type KeyObject } from 'node:crypto';
import { asn1, KEY_USAGE, NAME_TAG, OID, type Asn1 } from './asn1.js';
import { parseSpiffeId, type SpiffeId } from './spiffe-id.js';

export interface IssueOptions {
  /** Counted from now; X.509 rounds it down to a second. The default is 30 days. */
  readonly lifetimeMs?: number;
  readonly notBefore?: number;
  /** Stock gRPC clients check this name instead of the SPIFFE ID. The default is `localhost`. */
  readonly dnsNames?: readonly string[];
  readonly uris?: readonly string[];
  readonly isCa?: boolean;
  readonly pathLength?: number;
  readonly keyUsage?: readonly (keyof typeof KEY_USAGE)[];
  readonly keyUsageIsCritical?: boolean;
  /** An empty list leaves the extension out. */
  readonly extKeyUsage?: readonly ('serverAuth' | 'clientAuth')[];
}

/** In PEM. `cert` holds the leaf, then any intermediates. */
export interface IssuedSvid {
  readonly id: SpiffeId;
  readonly cert: string;
  readonly key: string;
}

const DAY_MS = 86_400_000;

const { Class, Type } = asn1;
const node = (type: number, value: string | Asn1[], tagClass = Class.UNIVERSAL) =>
  asn1.create(tagClass, type, Array.isArray(value), value);
const sequence = (...children: Asn1[]) => node(Type.SEQUENCE, children);
const tagged = (tag: number, value: string | Asn1[]) => node(tag, value, Class.CONTEXT_SPECIFIC);
const oid = (name: keyof typeof OID) => node(Type.OID, asn1.oidToDer(OID[name]).getBytes());
const integer = (value: number) => node(Type.INTEGER, asn1.integerToDer(value).getBytes());
const flag = (set: boolean) => (set ? [node(Type.BOOLEAN, '\xff')] : []);
const time = (at: number) => node(Type.UTCTIME, asn1.dateToUtcTime(new Date(at)));
const toDer = (value: Asn1) => Buffer.from(asn1.toDer(value).getBytes(), 'latin1');
const extension = (name: keyof typeof OID, critical: boolean, value: Asn1) =>
  sequence(oid(name), ...flag(critical), node(Type.OCTETSTRING, toDer(value).toString('latin1')));

function keyUsageBits(usages: readonly (keyof typeof KEY_USAGE)[]): Asn1 {
  const bits = usages.reduce((sum, usage) => sum | KEY_USAGE[usage], 0);
  const unused = bits && Math.log2(bits & -bits);
  return node(Type.BITSTRING, String.fromCharCode(unused, bits));
}

interface Subject {
  readonly privateKey: KeyObject;
  readonly publicKeyInfo: Asn1;
  readonly keyId: string;
  readonly name: Asn1;
}

const toPem = ({ privateKey }: Subject): string => privateKey.export({ format: 'pem', type: 'pkcs8' }).toString();

function newSubject(): Subject {
  const { privateKey, publicKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const der = publicKey.export({ format: 'der', type: 'spki' });
  const keyId = hash('sha256', der).slice(0, 20);
  return {
    privateKey,
    publicKeyInfo: asn1.fromDer(der.toString('latin1'), { decodeBitStrings: false }),
    keyId,
    name: sequence(node(Type.SET, [sequence(oid('commonName'), node(Type.UTF8, `Phaselock dev ${keyId}`))])),
  };
}

function certify(subject: Subject, issuer: Subject, options: IssueOptions): string {
  const { lifetimeMs = 30 * DAY_MS, notBefore = Date.now() - 60_000, dnsNames = ['localhost'], uris = [] } = options;
  const { isCa = false, pathLength, keyUsage = ['digitalSignature'], keyUsageIsCritical = true } = options;
  const { extKeyUsage = ['serverAuth', 'clientAuth'] } = options;
  const names = [...uris.map((uri) => tagged(NAME_TAG.uri, uri)), ...dnsNames.map((dns) => tagged(NAME_TAG.dns, dns))];
  const extensions = sequence(
    extension(
      'basicConstraints',
      true,
      sequence(...flag(isCa), ...(pathLength === undefined ? [] : [integer(pathLength)])),
    ),
    extension('keyUsage', keyUsageIsCritical, keyUsageBits(keyUsage)),
    ...(extKeyUsage.length > 0 ? [extension('extKeyUsage', false, sequence(...extKeyUsage.map(oid)))] : []),
    extension('subjectKeyIdentifier', false, node(Type.OCTETSTRING, subject.keyId)),
    extension('authorityKeyIdentifier', false, sequence(tagged(0, issuer.keyId))),
    extension('subjectAltName', false, sequence(...names)),
  );
  const algorithm = sequence(oid('ecdsaWithSha256'));
  const body = sequence(
    tagged(0, [integer(2)]),
    node(Type.INTEGER, `\x01${randomBytes(15).toString('latin1')}`),
    algorithm,
    issuer.name,
    sequence(time(notBefore), time(Date.now() + lifetimeMs)),
    subject.name,
    subject.publicKeyInfo,
    tagged(3, [extensions]),
  );
  const signature = node(Type.BITSTRING, `\0${sign('sha256', toDer(body), issuer.privateKey).toString('latin1')}`);
  return new X509Certificate(toDer(sequence(body, algorithm, signature))).toString();
}

/** A throwaway CA for `phaselock dev` and tests. It signs whatever it is asked to. */
export class DevAuthority {
  /** The root certificate, in PEM. */
  readonly bundle: string;
  readonly #subject = newSubject();
  readonly #intermediates: string;

  /** With a `parent`, this is an intermediate CA. */
  constructor(
    readonly trustDomain: string,
    { parent, ...options }: IssueOptions & { readonly parent?: DevAuthority } = {},
  ) {
    const certificate = certify(this.#subject, (parent ?? this).#subject, {
      lifetimeMs: 365 * DAY_MS,
      uris: [`spiffe://${trustDomain}`],
      dnsNames: [],
      isCa: true,
      keyUsage: ['keyCertSign', 'cRLSign'],
      extKeyUsage: [],
      ...options,
    });
    this.bundle = parent?.bundle ?? certificate;
    this.#intermediates = parent ? certificate + parent.#intermediates : '';
  }

  /** Its private key, in PEM. */
  get key(): string {
    return toPem(this.#subject);
  }

  /** `path` may be given with or without its first slash. */
  issue(path: string, options: IssueOptions = {}): IssuedSvid {
    const id = parseSpiffeId(`spiffe://${this.trustDomain}/${path.replace(/^\//, '')}`);
    const subject = newSubject();
    return {
      id,
      cert: certify(subject, this.#subject, { uris: [id], ...options }) + this.#intermediates,
      key: toPem(subject),
    };
  }
}
