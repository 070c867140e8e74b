// gRPC's length-prefixed messages: a compression flag, a 32-bit length, the bytes.
const PREFIX_BYTES = 5;

export function withPrefix(message: Buffer): Buffer {
  const framed = Buffer.allocUnsafe(PREFIX_BYTES + message.length);
  framed.writeUInt32BE(message.length, framed.writeUInt8(0));
  message.copy(framed, PREFIX_BYTES);
  return framed;
}

/** Returns a function that takes a stream's chunks and passes on each whole message. */
export function splitMessages(onMessage: (message: Buffer) => void): (chunk: Buffer) => void {
  let chunks: Buffer[] = [];
  let [buffered, needed] = [0, PREFIX_BYTES];
  return (chunk) => {
    chunks.push(chunk);
    if ((buffered += chunk.length) < needed) return;
    let rest = chunks.length === 1 ? chunk : Buffer.concat(chunks);
    for (;;) {
      needed = PREFIX_BYTES + (rest.length < PREFIX_BYTES ? 0 : rest.readUInt32BE(1));
      if (rest.length < needed) break;
      onMessage(rest.subarray(PREFIX_BYTES, needed));
      rest = rest.subarray(needed);
    }
    [chunks, buffered] = [rest.length > 0 ? [rest] : [], rest.length];
  };
}
