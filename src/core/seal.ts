// Values sealed to the gateway's public key, as compact JWE (RFC 7516): ECDH-ES on X25519 with A256GCM.
import { createPrivateKey, createPublicKey, diffieHellman, hash, type JsonWebKey, type KeyObject } from 'node:crypto';
import { decrypt, encrypt, NONCE_BYTES, TAG_BYTES } from './cipher.js';
import { fail } from './errors.js';
import { parseHeader } from './jws.js';
import { generateJwkPair } from './key-generation.js';
import type { KeyRing } from './keys.js';
import { Secret } from './secret.js';

// Concat KDF of RFC 7518 section 4.6.2: round 1, then algorithm id, empty party infos and a length of 256 bits.
const ROUND = Buffer.from([0, 0, 0, 1]);
const OTHER_INFO = Buffer.from('\0\0\0\x07A256GCM\0\0\0\0\0\0\0\0\0\0\x01\0', 'latin1');

const agree = (privateKey: KeyObject, publicKey: KeyObject): Buffer =>
  hash('sha256', Buffer.concat([ROUND, diffieHellman({ privateKey, publicKey }), OTHER_INFO]), 'buffer');

/** Returns a function that seals values for one session. They share one key agreement, made on first use. */
export function sealer(keys: KeyRing, session: string): (value: string) => string {
  let agreed: { header: string; key: Buffer } | undefined;
  const begin = () => {
    const recipient = keys.active('seal');
    const { privateKey, publicKey: epk } = generateJwkPair('X25519');
    const header = { alg: 'ECDH-ES', enc: 'A256GCM', kid: recipient.id, epk, session };
    return {
      header: Buffer.from(JSON.stringify(header)).toString('base64url'),
      key: agree(createPrivateKey({ key: privateKey, format: 'jwk' }), recipient.material),
    };
  };
  return (value) => {
    const { header, key } = (agreed ??= begin());
    const box = encrypt(key, value, header);
    const parts = [box.subarray(0, NONCE_BYTES), box.subarray(NONCE_BYTES, -TAG_BYTES), box.subarray(-TAG_BYTES)];
    return [header, '', ...parts.map((part) => part.toString('base64url'))].join('.');
  };
}

/** Opens a value that was sealed for this session. Needs the gateway's private keys. */
export function unseal(keys: KeyRing, session: string, sealed: string): Secret {
  const [header = '', , ...parts] = sealed.split('.');
  const claims = parseHeader(header);
  const recipient = keys.find('seal', String(claims['kid']));
  if (!recipient) fail('SECRET_MISSING', 'the value was sealed to a key that this gateway does not hold');
  if (claims['session'] !== session) fail('SECRET_MISSING', 'the value was sealed for another session');
  let key: Buffer;
  try {
    key = agree(recipient.material, createPublicKey({ key: claims['epk'] as JsonWebKey, format: 'jwk' }));
  } catch (cause) {
    fail('SECRET_MISSING', 'the sealed value is damaged', cause);
  }
  const value = decrypt(key, Buffer.concat(parts.map((part) => Buffer.from(part, 'base64url'))), header);
  return new Secret((value ?? fail('SECRET_MISSING', 'the sealed value is damaged')).toString());
}
