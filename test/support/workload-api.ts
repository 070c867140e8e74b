// A SPIFFE Workload API server for tests. It encodes by field number, and shares no schema with the client.
import { createPrivateKey, X509Certificate } from 'node:crypto';
import { promisify } from 'node:util';
import { BinaryWriter, WireType } from '@bufbuild/protobuf/wire';
import { Server, ServerCredentials, status } from '@grpc/grpc-js';

export interface ServedSvid {
  id: string;
  cert: string;
  key: string;
  /** PEM, like `cert` and `key`. */
  bundle: string;
  hint?: string;
}

const toDer = (pem: string) =>
  Buffer.concat(pem.split(/(?=-----BEGIN)/).flatMap((block) => (block ? [new X509Certificate(block).raw] : [])));

function message(fields: [number, string | Uint8Array][]): Buffer {
  const writer = new BinaryWriter();
  for (const [number, value] of fields) writer.tag(number, WireType.LengthDelimited).bytes(Buffer.from(value));
  return Buffer.from(writer.finish());
}

const encodeSvid = ({ id, cert, key, bundle, hint = '' }: ServedSvid) =>
  message([
    [1, id],
    [2, toDer(cert)],
    [3, createPrivateKey(key).export({ format: 'der', type: 'pkcs8' })],
    [4, toDer(bundle)],
    [5, hint],
  ]);

/** Serves one workload. `listen` is `unix:///path` or `127.0.0.1:0`. It refuses callers until `publish` is called. */
export async function startWorkloadApi(listen: string) {
  const streams = new Set();
  let response: Buffer | undefined;
  let refusal = status.PERMISSION_DENIED;
  const refuse = (stream, code) => stream.emit('error', { code, details: 'no identity issued' });
  const update = (stream) => (response ? stream.write(response) : refuse(stream, refusal));

  function fetchX509Svid(stream) {
    if (stream.metadata.get('workload.spiffe.io')[0] !== 'true') return refuse(stream, status.INVALID_ARGUMENT);
    streams.add(stream.on('cancelled', () => streams.delete(stream)));
    update(stream);
  }
  const server = new Server();
  const asIs = (bytes) => bytes;
  server.register('/SpiffeWorkloadAPI/FetchX509SVID', fetchX509Svid, asIs, asIs, 'serverStream');
  const port = await promisify(server.bindAsync.bind(server))(listen, ServerCredentials.createInsecure());

  return {
    /** The value for SPIFFE_ENDPOINT_SOCKET. */
    socket: listen.startsWith('unix:') ? listen : `tcp://127.0.0.1:${port}`,
    /** Sends the complete state. `federated` maps a trust domain's name to its PEM bundle. */
    publish(svids: ServedSvid[], federated: Record<string, string> = {}) {
      const entry = ([domain, pem]) =>
        message([
          [1, `spiffe://${domain}`],
          [2, toDer(pem)],
        ]);
      response = message([
        ...svids.map((svid) => [1, encodeSvid(svid)]),
        ...Object.entries(federated).map((bundle) => [3, entry(bundle)]),
      ]);
      streams.forEach(update);
    },
    deny(code = status.PERMISSION_DENIED) {
      [response, refusal] = [undefined, code];
      streams.forEach(update);
    },
    close: () => server.forceShutdown(),
  };
}
