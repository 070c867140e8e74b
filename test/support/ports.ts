import { randomInt } from 'node:crypto';
import { createServer } from 'node:net';

const given = new Set<number>();

const canListen = (port: number) =>
  new Promise<boolean>((resolve) => {
    const server = createServer().once('error', () => resolve(false));
    server.listen(port, '127.0.0.1', () => server.close(() => resolve(true)));
  });

/**
 * The first of `count` free loopback ports in a row. They lie below the range that the kernel hands out, so no outgoing
 * connection takes one while its server is starting or restarting.
 */
export async function freePort(count = 1): Promise<number> {
  for (;;) {
    const first = randomInt(12_000, 32_000);
    const ports = Array.from({ length: count }, (_, offset) => first + offset);
    if (ports.some((port) => given.has(port))) continue;
    for (const port of ports) given.add(port);
    if ((await Promise.all(ports.map(canListen))).every(Boolean)) return first;
  }
}
