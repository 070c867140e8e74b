import { Sha256 } from '@smithy/core/checksum';
import { SignatureV4 } from '@smithy/signature-v4';
import { z } from 'zod';
import { fail, quote } from '../../core/errors.js';
import type { Injection } from '../../policy/policy.js';
import { parseAs } from '../parse.js';
import type { Unsigned } from './unsigned.js';

const visible = z.string().regex(/^[!-~]+$/);
const awsCredentials = z.object({ accessKeyId: visible, secretAccessKey: visible, sessionToken: visible.optional() });

/** Returns the signed request's headers, and every part of the credential that a reply must not show. */
export async function signV4(
  { secret, region, service }: Extract<Injection, { as: 'sigv4' }>,
  value: string,
  url: URL,
  { method, path, query: pairs, headers: unsigned, body }: Unsigned,
): Promise<{ headers: Record<string, string>; hidden: string[] }> {
  const credentials =
    parseAs(awsCredentials, value) ??
    fail('SECRET_MISSING', `the secret ${quote(secret)} is not JSON with accessKeyId and secretAccessKey`);
  const query = new Map<string, string[]>();
  for (const [name, text] of pairs)
    query
      .set(name, query.get(name) ?? [])
      .get(name)
      ?.push(text);
  // S3 alone signs the path as it is sent; every other service escapes it a second time.
  const signer = new SignatureV4({ credentials, region, service, sha256: Sha256, uriEscapePath: service !== 's3' });
  const { headers } = await signer.sign({
    protocol: url.protocol,
    hostname: url.hostname,
    method,
    path,
    query: Object.fromEntries(query),
    headers: { ...unsigned, host: url.host },
    body,
  });
  const signature = headers['authorization']?.split('Signature=').slice(1) ?? [];
  return { headers, hidden: [...Object.values(credentials), ...signature] };
}
