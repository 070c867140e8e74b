import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';

/** `cut` breaks the connection where the reply would be; `hang` keeps it open and silent from then on. */
type Loss = 'cut' | 'hang';

/** A loopback TCP proxy that loses replies on demand. It sees only bytes, so TLS passes through. */
export async function startTcpProxy(targetPort: number) {
  const sockets = new Set<Socket>();
  let armed: { loss: Loss; marker: string; lost: () => void } | undefined;
  let roundTrips = 0;

  const server = createServer({ noDelay: true }, (client) => {
    const target = connect({ port: targetPort, host: '127.0.0.1', noDelay: true });
    let losing: typeof armed;
    let answered = true;
    client.on('data', (chunk) => {
      if (armed && chunk.includes(armed.marker)) [losing, armed] = [armed, undefined];
      if (answered) roundTrips++;
      answered = false;
      target.write(chunk);
    });
    target.on('data', (chunk) => {
      answered = true;
      if (!losing) return void client.write(chunk);
      if (losing.loss === 'cut') client.destroy();
      losing.lost();
    });
    for (const [socket, other] of [
      [client, target],
      [target, client],
    ]) {
      sockets.add(socket);
      socket.on('error', () => {});
      socket.on('close', () => {
        sockets.delete(socket);
        other.end();
      });
    }
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');

  const cutAll = () => sockets.forEach((socket) => socket.destroy());
  return {
    port: (server.address() as AddressInfo).port,
    /** How often clients have started to send after hearing from the server. */
    get roundTrips() {
      return roundTrips;
    },
    /** Delivers the next request that holds `marker` and loses its reply. Resolves once the server has answered. */
    loseReply: (loss: Loss = 'cut', marker = '') => new Promise<void>((lost) => (armed = { loss, marker, lost })),
    cutAll,
    async stop() {
      cutAll();
      await once(server.close(), 'close');
    },
  };
}
