// gRPC's length-prefixed messages: a compression flag, a 32-bit length, the bytes.
import { fail } from '../core/errors.js';

const PREFIX_BYTES = 5;

/** What a compressed message will take is unknown until it has taken it. */
export const refuseCompressed: () => never = () => fail('INVALID_REQUEST', 'compressed messages are not accepted');

export function withPrefix(message: Buffer): Buffer {
  const framed = Buffer.allocUnsafe(PREFIX_BYTES + message.length);
  framed.writeUInt32BE(message.length, framed.writeUInt8(0));
  message.copy(framed, PREFIX_BYTES);
  return framed;
}

/** Returns a function that joins a stream's chunks into messages. `onLength` hears of each first, and may throw. */
export function splitMessages(
  onMessage: (message: Buffer) => void,
  onLength?: (bytes: number) => void,
): (chunk: Buffer) => void {
  let chunks: Buffer[] = [];
  let [buffered, needed] = [0, PREFIX_BYTES];
  return (chunk) => {
    chunks.push(chunk);
    if ((buffered += chunk.length) < needed) return;
    let rest = chunks.length === 1 ? chunk : Buffer.concat(chunks);
    for (;;) {
      needed = PREFIX_BYTES;
      if (rest.length < needed) break;
      if (rest[0] !== 0) refuseCompressed();
      needed += rest.readUInt32BE(1);
      onLength?.(needed - PREFIX_BYTES);
      if (rest.length < needed) break;
      onMessage(rest.subarray(PREFIX_BYTES, needed));
      rest = rest.subarray(needed);
    }
    [chunks, buffered] = [rest.length > 0 ? [rest] : [], rest.length];
  };
}
