import { isUtf8 } from 'node:buffer';
import { BinaryReader, BinaryWriter } from '@bufbuild/protobuf/wire';
import { fail, PhaselockError } from '../core/errors.js';

/** What ts-proto generates for a message. */
export interface MessageType<T = unknown> {
  encode(message: T, writer?: BinaryWriter): BinaryWriter;
  decode(input: BinaryReader | Uint8Array): T;
}

/** A tiny field decodes to a far larger object, so a limit on bytes alone does not bound memory. */
const MAX_FIELDS = 500_000;
const REUSED_BYTES = 256 * 1024;

const asBuffer = (bytes: Uint8Array) => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);

function encoderWith(Writer: new () => BinaryWriter) {
  // Growing a new writer costs more than encoding a small message.
  let spare: BinaryWriter | undefined;
  return <T>(type: MessageType<T>, message: T): Buffer => {
    const writer = spare ?? new Writer();
    spare = undefined;
    const bytes = type.encode(message, writer).finish();
    if (bytes.length <= REUSED_BYTES) spare = writer;
    return asBuffer(bytes);
  };
}

/** Writes U+FFFD for half a surrogate pair: a call that has taken effect must still be answered. */
export const encode = encoderWith(BinaryWriter);

/** Throws rather than change the caller's text. */
export const encodeRequest = encoderWith(
  class extends BinaryWriter {
    override string(value: unknown): this {
      if (typeof value !== 'string') throw new Error(`a string field is ${typeof value}`);
      if (!value.isWellFormed()) throw new Error('a string field holds half a surrogate pair');
      return super.string(value);
    }
  },
);

/** The default would silently put U+FFFD in place of bad bytes. `bytes` is part of the Buffer that a reader got. */
function decodeText(bytes: Uint8Array): string {
  const text = (bytes as Buffer).toString();
  return text.includes('\uFFFD') && !isUtf8(bytes)
    ? fail('INVALID_REQUEST', 'a string field is not valid UTF-8')
    : text;
}

export const decode = <T>(type: MessageType<T>, bytes: Buffer): T => type.decode(new BinaryReader(bytes, decodeText));

/** Decodes what a caller sent. Every fault gets a reason. */
export function decodeRequest<T>(type: MessageType<T>, bytes: Buffer): T {
  const reader = new BinaryReader(bytes, decodeText);
  // Each field takes two varints: its tag, then its length or value.
  let varintsLeft = 2 * MAX_FIELDS;
  if (bytes.length > varintsLeft) {
    const read = reader.uint32.bind(reader);
    reader.uint32 = () =>
      varintsLeft-- > 0 ? read() : fail('LIMIT_EXCEEDED', `the request has more than ${MAX_FIELDS} fields`);
  }
  try {
    const message = type.decode(reader);
    // Generated code stops quietly at a zero tag or a stray end of group.
    if (reader.pos === reader.len) return message;
  } catch (error) {
    if (error instanceof PhaselockError) throw error;
  }
  fail('INVALID_REQUEST', 'the request is not a valid protobuf message of its type');
}
