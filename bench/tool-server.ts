// The HTTPS tool that every contender calls. It answers only to the right key.
import { readFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { text, type TextKind } from './texts.js';

const [port, cert, key, apiKey] = process.argv.slice(2);
let fetched = 0;
const documents = new Map<string, Buffer>();

/** Four of each take turns, which is more text than a tokenizer's cache holds. */
function documentOf(query: URLSearchParams): Buffer {
  const name = `${String(query)} ${++fetched % 4}`;
  const body = () => JSON.stringify({ text: text(Number(query.get('bytes')), query.get('kind') as TextKind) });
  if (!documents.has(name)) documents.set(name, Buffer.from(body()));
  return documents.get(name);
}

let served = 0;
const server = createServer(
  { cert: readFileSync(cert), key: readFileSync(key), keepAliveTimeout: 600_000 },
  (request, response) => {
    request.resume().on('end', () => {
      if (request.headers.authorization !== `Bearer ${apiKey}`) return void response.writeHead(401).end();
      const [path, query] = request.url.split('?');
      const charge = () => JSON.stringify({ id: `ch_${++served}`, status: 'succeeded', description: text(200) });
      response.setHeader('content-type', 'application/json');
      response.end(path === '/documents' ? documentOf(new URLSearchParams(query)) : charge());
    });
  },
);
server.listen(Number(port), '127.0.0.1', () => console.log('listening'));
