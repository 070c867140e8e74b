import { createRequire } from 'node:module';
import type { asn1 as Asn1Module } from 'node-forge';

export type Asn1 = Asn1Module.Asn1;

/** forge's ASN.1 module alone. The rest is slow to load, and its certificate reader refuses EC keys. */
export const asn1 = createRequire(import.meta.url)('node-forge/lib/asn1.js') as Omit<typeof Asn1Module, 'fromDer'> & {
  fromDer(bytes: string, options: { decodeBitStrings: boolean }): Asn1;
};

export const OID = {
  commonName: '2.5.4.3',
  subjectKeyIdentifier: '2.5.29.14',
  keyUsage: '2.5.29.15',
  subjectAltName: '2.5.29.17',
  basicConstraints: '2.5.29.19',
  authorityKeyIdentifier: '2.5.29.35',
  extKeyUsage: '2.5.29.37',
  serverAuth: '1.3.6.1.5.5.7.3.1',
  clientAuth: '1.3.6.1.5.5.7.3.2',
  ecdsaWithSha256: '1.2.840.10045.4.3.2',
} as const;

/** Bits of the first byte of keyUsage (RFC 5280 section 4.2.1.3). */
export const KEY_USAGE = { digitalSignature: 0x80, keyAgreement: 0x08, keyCertSign: 0x04, cRLSign: 0x02 } as const;

/** Context tags of GeneralName (RFC 5280 section 4.2.1.6). */
export const NAME_TAG = { dns: 2, uri: 6 } as const;
