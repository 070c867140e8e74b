import { z } from 'zod';

const MIB = 1024 * 1024;
const count = (fallback: number) =>
  z
    .int()
    .positive()
    .max(2 ** 31 - 1 - MIB)
    .default(fallback);

export const rpcLimits = z
  .strictObject({
    /** Of one request or response. */
    messageBytes: count(32 * MIB),
    connections: count(16_384),
    /** Streams, and calls in flight, on one connection. */
    streams: count(1024),
    /** In flight on all connections. */
    calls: count(4096),
    /** Of requests that are arriving or being served, and responses that are not yet sent. */
    bytesInFlight: count(128 * MIB),
    /** How long a connection may leave a request unfinished or a reply unread, with no other progress. */
    stallMs: count(30_000),
    /** How long shutdown waits for calls in flight. */
    drainMs: count(25_000),
  })
  .refine((limits) => limits.bytesInFlight >= limits.messageBytes, 'bytesInFlight must be at least messageBytes')
  .prefault({});
export type RpcLimits = z.infer<typeof rpcLimits>;
