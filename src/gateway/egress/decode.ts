// A reply's bytes as text. What cannot be read cannot be scrubbed, so it is withheld.
import { MIMEType, promisify } from 'node:util';
import { brotliDecompress, gunzip, inflate } from 'node:zlib';
import { headerOf, tooLarge, Withheld, type RawReply, type ReplyHead } from './exchange.js';

const DECOMPRESSORS = new Map<string, (data: Buffer, options: { maxOutputLength: number }) => Promise<Buffer>>([
  ['gzip', promisify(gunzip)],
  ['x-gzip', promisify(gunzip)],
  ['deflate', promisify(inflate)],
  ['br', promisify(brotliDecompress)],
]);

export const ACCEPT_ENCODING = 'gzip, br';

export const codingOf = (head: ReplyHead): string => headerOf(head, 'content-encoding')?.toLowerCase() || 'identity';

/** The limit counts the bytes that come out, and decompression stops when it is reached. */
async function decompress(reply: RawReply, maxBytes: number): Promise<Buffer | Withheld> {
  const { body } = reply;
  const coding = codingOf(reply);
  if (body instanceof Withheld || body.length === 0 || coding === 'identity') return body;
  const decompressor = DECOMPRESSORS.get(coding);
  if (!decompressor) return new Withheld('its content encoding is not gzip, deflate or br');
  try {
    return await decompressor(body, { maxOutputLength: maxBytes });
  } catch (error) {
    const overflowed = (error as NodeJS.ErrnoException).code === 'ERR_BUFFER_TOO_LARGE';
    return overflowed ? tooLarge(maxBytes) : new Withheld('it could not be decompressed');
  }
}

const UTF8 = new TextDecoder('utf-8', { fatal: true });

function decoderFor(head: ReplyHead): InstanceType<typeof TextDecoder> {
  const type = headerOf(head, 'content-type') ?? '';
  if (!/charset=(?!"?utf-8)/i.test(type)) return UTF8;
  return new TextDecoder(new MIMEType(type).params.get('charset') ?? 'utf-8', { fatal: true });
}

export interface Text {
  readonly text: string;
  /** If the reply names another charset: the same bytes read as UTF-8, which is how secrets were sent. */
  readonly asUtf8?: string;
}

export async function readText(reply: RawReply, maxBytes: number): Promise<Text | Withheld> {
  const bytes = await decompress(reply, maxBytes);
  if (bytes instanceof Withheld) return bytes;
  try {
    const decoder = decoderFor(reply);
    const text = decoder.decode(bytes);
    // Undeclared UTF-16 is valid UTF-8, with a NUL between the letters of a secret.
    if (text.includes('\0')) return new Withheld('it is not text');
    return decoder === UTF8 ? { text } : { text, asUtf8: bytes.toString() };
  } catch {
    return new Withheld('it is not text in UTF-8 or in a known charset that it declares');
  }
}
